//! Accepts connections, within limits that no client can stretch.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{self, Runtime};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::access::{self, Access};

/// Further clients wait in the kernel's queue.
const MOST_CONNECTIONS: usize = 64;
/// The handlers that may block at once.
const MOST_THREADS: usize = 16;
const LARGEST_HEAD: usize = 16 << 10;
const LARGEST_BODY: usize = 64 << 10;
/// For a handshake or a request's head, and for an idle connection.
const TIME_TO_ASK: Duration = Duration::from_secs(10);
/// A client that takes no byte for this long is dropped by the kernel.
const TIME_TO_READ: Duration = Duration::from_secs(30);

/// Serves on a thread of its own, from [`Server::start`] until the process ends.
pub struct Server {
    listener: TcpListener,
    guard: std::sync::Arc<access::Guard>,
    tls: Option<TlsAcceptor>,
    runtime: Runtime,
}

impl Server {
    /// `address` is `HOST:PORT`, or a port on loopback.
    pub fn bind(address: &str, access: &Access) -> Result<Self> {
        let resolved = match address.trim_start_matches(':').parse::<u16>() {
            Ok(port) => Some(SocketAddr::from(([127, 0, 0, 1], port))),
            Err(_) => address
                .to_socket_addrs()
                .ok()
                .and_then(|mut all| all.next()),
        };
        let address =
            resolved.with_context(|| format!("'{address}' is not HOST:PORT or a port"))?;
        let (guard, tls) = (access.guard(address)?, access.tls()?);
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        listener.set_nonblocking(true)?;
        let mut runtime = runtime::Builder::new_current_thread();
        Ok(Self {
            listener,
            guard,
            tls,
            runtime: runtime
                .enable_all()
                .max_blocking_threads(MOST_THREADS)
                .build()?,
        })
    }

    pub fn has_token(&self) -> bool {
        self.guard.token.is_some()
    }

    pub fn url(&self) -> Result<String> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Ok(format!("{scheme}://{}", self.listener.local_addr()?))
    }

    /// For tasks that run beside the routes.
    pub fn runtime(&self) -> &runtime::Handle {
        self.runtime.handle()
    }

    pub fn start(self, routes: Router) -> Result<()> {
        let routes = routes.layer(DefaultBodyLimit::max(LARGEST_BODY)).layer(
            axum::middleware::from_fn_with_state(self.guard, access::check),
        );
        // After the layers, since an orchestrator's probe has no token.
        let routes = routes.route("/healthz", axum::routing::get(async || "ok\n"));
        let listener = {
            let _inside = self.runtime.enter();
            tokio::net::TcpListener::from_std(self.listener)?
        };
        let serve = move || self.runtime.block_on(accept(listener, self.tls, routes));
        std::thread::Builder::new()
            .name("sonde-http".into())
            .spawn(serve)?;
        Ok(())
    }
}

async fn accept(listener: tokio::net::TcpListener, tls: Option<TlsAcceptor>, routes: Router) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => _ = connections.spawn(greet(stream, tls.clone(), routes.clone())),
            // There may be no descriptor left.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, routes: Router) {
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, TIME_TO_READ.as_millis() as u32);
    let Some(tls) = tls else {
        return answer(stream, routes).await;
    };
    if let Ok(Ok(stream)) = tokio::time::timeout(TIME_TO_ASK, tls.accept(stream)).await {
        answer(stream, routes).await;
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .max_buf_size(LARGEST_HEAD);
    let _ = http
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}
