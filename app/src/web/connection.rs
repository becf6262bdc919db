//! Accepts connections and limits their number, their buffers and their idle time.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Router};
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use pisight_pipeline::access::{ConnectionLimiter, ConnectionSlot};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

/// Forty browsers, each with its six connections.
const MAX_CONNECTIONS: usize = 256;
/// Bounds a request's head, and what is queued for a slow client.
const BUFFER_BYTES: usize = 32 * 1024;
/// How long a connection may take to send a request's head, or be idle between requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long sent data may remain unacknowledged.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// The connection on which a request arrived. Every request has it as an extension, in an [`Arc`].
pub(super) struct Connection {
    pub peer: IpAddr,
    pub local_port: u16,
    /// Whether the last password on this connection was the administrator's.
    pub is_admin: AtomicBool,
    slot: ConnectionSlot,
}

/// Protects a connection from eviction until it is dropped.
struct EvictionGuard(Arc<Connection>);

pub(super) async fn accept_connections(listener: TcpListener, router: Router) {
    let limiter = ConnectionLimiter::new(MAX_CONNECTIONS);
    let local_port = listener.local_addr().map_or(0, |address| address.port());
    loop {
        let Ok((stream, address)) = listener.accept().await else {
            // The likely cause is EMFILE, for which an immediate retry would busy-loop.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (peer, (eviction_sender, eviction_receiver)) = (address.ip(), oneshot::channel::<()>());
        let slot = limiter.admit_connection(peer, move || drop(eviction_sender));
        let connection = Connection { peer, local_port, is_admin: AtomicBool::new(false), slot };
        let connection_future = serve_connection(stream, router.clone(), Arc::new(connection));
        tokio::spawn(async move {
            tokio::select! {
                _ = eviction_receiver => tracing::debug!("web client {address}: evicted"),
                result = connection_future => if let Err(error) = result {
                    tracing::debug!("web client {address}: {error}");
                },
            }
        });
        // Lets the evicted connection close, and the others read, before the next eviction.
        tokio::task::yield_now().await;
    }
}

/// Middleware for authorized requests: protects the connection until the response is sent.
pub(super) async fn protect_from_eviction(
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
    next: Next,
) -> Response {
    connection.slot.set_protected(true);
    let guard = EvictionGuard(connection);
    next.run(request).await.map(|body| {
        // The closure owns the guard, so that it lives as long as the body.
        Body::new(body.map_err(move |error| {
            let _ = &guard;
            error
        }))
    })
}

impl Drop for EvictionGuard {
    fn drop(&mut self) {
        self.0.slot.set_protected(false);
    }
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    connection: Arc<Connection>,
) -> Result<()> {
    let socket = socket2::SockRef::from(&stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(WRITE_TIMEOUT))?;
    // Otherwise a slow link would receive seconds of stale frames from the socket's buffer.
    socket.set_tcp_notsent_lowat(BUFFER_BYTES as u32)?;
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(Arc::clone(&connection));
        router.call(request)
    });
    let connection_future = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    Ok(connection_future.await?)
}
