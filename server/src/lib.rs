//! The HTTP server of `sonde serve` and of the .NET sidecar, and the client that pushes profiles.
//!
//! It knows nothing of what is served. It decides who may ask, and bounds what asking can cost.

mod access;
mod download;
mod listener;
mod push;

pub use access::{Access, Trusted};
pub use download::Download;
pub use listener::Server;
pub use push::{PushCounts, Pusher};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and quick to build"
)]
fn cryptography() -> std::sync::Arc<tokio_rustls::rustls::crypto::CryptoProvider> {
    tokio_rustls::rustls::crypto::ring::default_provider().into()
}

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = cryptography().secure_random.fill(&mut bytes);
    filled.map_err(|_| anyhow::anyhow!("the kernel gives no random numbers"))?;
    Ok(bytes)
}
