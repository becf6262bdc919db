//! The state of each client's connection: its eviction, its idle timeout and its last login.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use gstreamer::glib::translate::from_glib_none;
use gstreamer::glib::{self, WeakRef};
use gstreamer_rtsp_server::gst_rtsp::{self, RTSPStatusCode};
use gstreamer_rtsp_server::prelude::*;
use gstreamer_rtsp_server::{RTSPClient, RTSPContext, RTSPServer, ffi, gio};

use crate::access::{ConnectionLimiter, ConnectionSlot};
use crate::thread::lock;

/// Each has a thread and four file descriptors.
const MAX_CONNECTIONS: usize = 64;
/// Accepting pauses while this many evicted connections are still open.
const MAX_CLOSING_CONNECTIONS: usize = 8;
const MAX_ACCEPT_PAUSE: Duration = Duration::from_secs(1);
/// A connection that has had no session for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The open connections of a server. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Connections(Arc<Mutex<Vec<Entry>>>);

#[derive(Clone)]
struct Entry {
    client: WeakRef<RTSPClient>,
    connection: Arc<Connection>,
}

pub(super) struct Connection {
    pub peer: IpAddr,
    pub slot: ConnectionSlot,
    /// Whether the last password on this connection was correct.
    pub is_authenticated: AtomicBool,
    /// Whether that was the administrator's.
    pub is_admin: AtomicBool,
    /// Disconnects at eviction.
    evicted: Receiver<Infallible>,
    socket: Arc<TcpStream>,
    idle_since: Mutex<Instant>,
}

impl Connections {
    /// Registers and limits every client that `server` accepts from now on.
    pub fn attach(server: &RTSPServer) -> Self {
        let (connections, limiter) = (Self::default(), ConnectionLimiter::new(MAX_CONNECTIONS));
        let registry = connections.clone();
        server.connect_client_connected(move |_, client| {
            limiter.wait_for_evictions(MAX_CLOSING_CONNECTIONS, MAX_ACCEPT_PAUSE);
            registry.register_client(client, &limiter);
        });
        connections
    }

    pub fn find_connection(&self, client: &RTSPClient) -> Option<Arc<Connection>> {
        let entries = self.lock_entries();
        let entry = entries.iter().find(|entry| entry.client == *client)?;
        Some(Arc::clone(&entry.connection))
    }

    /// Closes the connections that have reached [`IDLE_TIMEOUT`].
    pub fn close_idle_connections(&self) {
        // A copy, since finalizing a client takes the lock.
        let entries = self.lock_entries().clone();
        for Entry { client, connection } in entries {
            let Some(client) = client.upgrade() else { continue };
            let mut idle_since = lock(&connection.idle_since);
            if !client.session_filter(None).is_empty() {
                *idle_since = Instant::now();
            } else if idle_since.elapsed() > IDLE_TIMEOUT {
                close_socket(&connection.socket);
            }
        }
    }

    fn register_client(&self, client: &RTSPClient, limiter: &ConnectionLimiter) {
        let Some(socket) = get_socket(client) else { return };
        let duplicate = socket.as_fd().try_clone_to_owned().map(TcpStream::from);
        let Ok((peer, socket)) = duplicate.and_then(|it| Ok((it.peer_addr()?.ip(), Arc::new(it))))
        else {
            let _ = socket.shutdown(true, true);
            return;
        };
        let ((eviction_sender, evicted), evicted_socket) =
            (crossbeam_channel::bounded(0), Arc::clone(&socket));
        let slot = limiter.admit_connection(peer, move || {
            close_socket(&evicted_socket);
            drop(eviction_sender);
        });
        let ((is_authenticated, is_admin), idle_since) =
            (Default::default(), Mutex::new(Instant::now()));
        let connection = Arc::new(Connection {
            peer,
            slot,
            is_authenticated,
            is_admin,
            evicted,
            socket,
            idle_since,
        });
        let (registry, registered) = (self.clone(), Arc::clone(&connection));
        client.add_weak_ref_notify(move || {
            registry.lock_entries().retain(|entry| !Arc::ptr_eq(&entry.connection, &registered));
        });
        let registry = self.clone();
        client.connect_new_session(move |client, _| {
            if let Some(connection) = registry.find_connection(client) {
                connection.slot.set_protected(true);
            }
        });
        self.lock_entries().push(Entry { client: client.downgrade(), connection });
    }

    fn lock_entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        lock(&self.0)
    }
}

impl Connection {
    /// Sleeps for `duration`, and returns false at once if the connection is evicted or reset.
    /// GStreamer still handles every request that such a connection has buffered.
    pub fn sleep_while_open(&self, duration: Duration) -> bool {
        self.socket.peer_addr().is_ok()
            && self.evicted.recv_timeout(duration).is_err_and(|error| error.is_timeout())
    }
}

/// Rejects RTSP over HTTP. With no password, a web page could use it through DNS rebinding, and
/// GStreamer does not check the tunnel's `Host` header.
pub(super) fn reject_http_tunnels(server: &RTSPServer) {
    fn check_request(client: &RTSPClient, _: &RTSPContext) -> RTSPStatusCode {
        // SAFETY: a client owns its connection while it handles a request. The pointer is checked
        // for null.
        let is_direct = unsafe {
            let connection = ffi::gst_rtsp_client_get_connection(client.as_ptr());
            !connection.is_null()
                && gst_rtsp::ffi::gst_rtsp_connection_is_tunneled(connection) == glib::ffi::GFALSE
        };
        if is_direct { RTSPStatusCode::Ok } else { RTSPStatusCode::Forbidden }
    }
    server.connect_client_connected(|_, client| {
        client.connect_pre_describe_request(check_request);
        client.connect_pre_setup_request(check_request);
    });
}

/// Makes the client's own thread read the end of the stream, and so close the client.
/// `RTSPClient::close` would free the connection while that thread uses it.
fn close_socket(mut socket: &TcpStream) {
    // Buffered requests are discarded, since GStreamer would handle them all, at one system call for
    // each byte. After the shutdown, reads do not block and no more data is accepted.
    if socket.shutdown(Shutdown::Both).is_ok() {
        let _ = io::copy(&mut socket, &mut io::sink());
    }
}

/// Call it only from `client-connected`, before another thread can close the connection.
fn get_socket(client: &RTSPClient) -> Option<gio::Socket> {
    // SAFETY: the client owns its connection, and that its socket, of which this takes a new
    // reference. Both pointers are checked for null.
    unsafe {
        let connection = ffi::gst_rtsp_client_get_connection(client.as_ptr()).as_ref()?;
        from_glib_none(gst_rtsp::ffi::gst_rtsp_connection_get_read_socket(connection))
    }
}
