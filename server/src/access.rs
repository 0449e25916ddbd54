//! Who may ask: the address, the token and TLS.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

const TOKEN_VARIABLE: &str = "SONDE_TOKEN";
const SHORTEST_TOKEN: usize = 16;

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Access {
    /// A file with the token that clients must send [default: the variable SONDE_TOKEN]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// In place of the file and the variable.
    #[arg(skip)]
    pub token: Option<String>,
}

pub(crate) struct Guard {
    pub token: Option<String>,
    is_loopback: bool,
}

impl Access {
    pub(crate) fn guard(&self, address: SocketAddr) -> Result<Arc<Guard>> {
        let token = match &self.token_file {
            _ if self.token.is_some() => self.token.clone(),
            Some(path) => Some(
                std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read the token in {}", path.display()))?,
            ),
            None => std::env::var(TOKEN_VARIABLE).ok(),
        };
        let token = token.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned());
        ensure!(
            token.as_ref().is_none_or(|it| it.len() >= SHORTEST_TOKEN),
            "the token must have at least {SHORTEST_TOKEN} characters"
        );
        let is_loopback = address.ip().to_canonical().is_loopback();
        ensure!(
            is_loopback || token.is_some(),
            "other machines can reach {address}, so it needs a token: give --token-file or set \
             {TOKEN_VARIABLE}"
        );
        Ok(Arc::new(Guard { token, is_loopback }))
    }

    pub(crate) fn tls(&self) -> Result<Option<TlsAcceptor>> {
        let Some((chain_file, key_file)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else {
            return Ok(None);
        };
        let chain = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("cannot read {}", chain_file.display()))?;
        let key = PrivateKeyDer::from_pem_file(key_file)
            .with_context(|| format!("cannot read a key from {}", key_file.display()))?;
        let config = ServerConfig::builder_with_provider(crate::cryptography());
        let config = config
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let config = config
            .with_single_cert(chain, key)
            .context("cannot use the certificate")?;
        Ok(Some(Arc::new(config).into()))
    }
}

/// A handler that takes this needs the token on loopback too.
#[derive(Debug, Clone, Copy)]
pub struct Trusted(());

impl<S: Sync> FromRequestParts<S> for Trusted {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Response> {
        request.extensions.get().copied().ok_or_else(needs_token)
    }
}

pub(crate) async fn check(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Response {
    let tokens = guard.token.as_ref().zip(offered_token(request.headers()));
    if tokens.is_some_and(|(ours, theirs)| ours.as_bytes().ct_eq(&theirs).into()) {
        request.extensions_mut().insert(Trusted(()));
    } else if !guard.is_loopback || !names_this_machine(request.headers()) {
        return needs_token();
    }
    next.run(request).await
}

/// As a bearer token, or as the password that a browser asks for.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, rest) = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(rest.trim()).ok()?;
        return pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from);
    }
    scheme
        .eq_ignore_ascii_case("bearer")
        .then(|| rest.trim().into())
}

/// A web page can make its own host's name resolve to loopback, and then read what is there.
fn names_this_machine(headers: &HeaderMap) -> bool {
    headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
        })
    })
}

fn needs_token() -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"sonde\"")];
    let text =
        "This needs the token that sonde was started with, as `Authorization: Bearer TOKEN`.\n";
    (StatusCode::UNAUTHORIZED, challenge, text).into_response()
}
