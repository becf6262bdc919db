//! The web page and its API, on one thread that blocks while no client is connected.

mod error;
mod state;
mod time;

// Middleware and its resources.
mod assets;
mod connection;
mod digest;
mod disk;
mod host;

mod auth;

// Handlers.
mod arming;
mod clip;
mod counts;
mod detections;
mod events;
mod groups;
mod live;
mod login;
mod metrics;
mod regions;
mod status;
mod video;

mod routes;

use std::io;
use std::net::SocketAddr;

use anyhow::Result;
pub use counts::CountRow;
pub use host::AllowedHosts;
use pisight_pipeline::access::Credentials;
use pisight_pipeline::output::OutputError;
use pisight_pipeline::thread::ThreadHandle;
pub use state::{AppState, CameraState};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Builder;
use tokio::sync::oneshot;

/// With a full backlog the kernel drops new connections from every client.
const LISTEN_BACKLOG: u32 = 1024;
/// For the JPEGs of the live routes, and for writes to the state directory.
const WORKER_THREAD_COUNT: usize = 4;

/// Serves until it is dropped.
#[derive(Debug)]
pub struct WebServer {
    address: SocketAddr,
    _stop_sender: oneshot::Sender<()>,
}

impl WebServer {
    /// With no `credentials`, it serves every request whose `Host` is in `allowed_hosts`.
    pub fn start(
        address: SocketAddr,
        credentials: Option<&Credentials>,
        allowed_hosts: AllowedHosts,
        state: AppState,
    ) -> Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(disk::DISK_THREAD_COUNT)
            .thread_name("web disk")
            .build()?;
        // Only its blocking threads are used. `tokio::fs` always takes those of `runtime`.
        let worker_runtime = Builder::new_current_thread()
            .max_blocking_threads(WORKER_THREAD_COUNT)
            .thread_name("web worker")
            .build()?;
        let listener = runtime
            .block_on(async { bind_listener(address) })
            .map_err(|cause| OutputError::Listen { service: "the web page", address, cause })?;
        let authenticator = credentials.cloned().map(auth::Authenticator::new).transpose()?;
        let (stop_sender, stop_receiver) = oneshot::channel();
        let server = Self { address: listener.local_addr()?, _stop_sender: stop_sender };
        ThreadHandle::spawn("web", move || {
            runtime.block_on(async {
                let worker_pool = worker_runtime.handle().clone();
                let router = routes::build_router(state, authenticator, allowed_hosts, worker_pool);
                tokio::spawn(connection::accept_connections(listener, router));
                let _ = stop_receiver.await;
            });
            runtime.shutdown_background();
        });
        Ok(server)
    }

    /// The bound address. If port 0 was requested, it has the port that the kernel assigned.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

fn bind_listener(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}
