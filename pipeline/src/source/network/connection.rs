//! A buffered TCP or TLS connection whose waits can be canceled from another thread.
//!
//! TLS is GIO's, as in GStreamer: cameras use cipher suites and certificates that rustls rejects.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use gio::prelude::*;
use gio::{Cancellable, IOErrorEnum, TlsCertificateFlags};
use gstreamer::glib;
use url::Url;

use super::error::NetworkError;
use crate::certificate::CertificateFingerprint;

/// Covers the TCP connection, each step of the TLS handshake, and each write.
const SOCKET_TIMEOUT_SECONDS: u32 = 10;
/// A camera may start its encoder before it responds.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
const READ_SIZE: usize = 16 * 1024;

/// What all connections to one source share.
pub(super) struct Connector {
    pub fingerprint: Option<CertificateFingerprint>,
    pub cancellable: Cancellable,
}

pub(super) struct Connection {
    socket: gio::Socket,
    stream: gio::IOStream,
    input: gio::PollableInputStream,
    cancellable: Cancellable,
    /// Received bytes that the caller has not drained yet.
    pub buffer: Vec<u8>,
}

/// Whether `url` is an `rtsps://` or `https://` URL.
pub(super) fn uses_tls(url: &Url) -> bool {
    matches!(url.scheme(), "rtsps" | "https")
}

impl Connector {
    /// Connects to the host of `url`. Its certificate is verified before anything is sent.
    pub fn connect(&self, url: &Url) -> Result<Connection, NetworkError> {
        if self.fingerprint.is_some() && !uses_tls(url) {
            return Err(NetworkError::FingerprintWithoutTls);
        }
        let port = url.port_or_known_default().unwrap_or(if uses_tls(url) { 322 } else { 554 });
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let (address, client) = (gio::NetworkAddress::new(host, port), gio::SocketClient::new());
        client.set_enable_proxy(false);
        client.set_timeout(SOCKET_TIMEOUT_SECONDS);
        let tcp = SocketClientExt::connect(&client, &address, Some(&self.cancellable))
            .map_err(NetworkError::Connect)?;
        let socket = tcp.socket();
        let stream = if uses_tls(url) { self.start_tls(&tcp, &address)? } else { tcp.upcast() };
        let input = stream.input_stream().dynamic_cast().expect("socket streams are pollable");
        let cancellable = self.cancellable.clone();
        Ok(Connection { socket, stream, input, cancellable, buffer: Vec::new() })
    }

    fn start_tls(
        &self,
        tcp: &gio::SocketConnection,
        address: &gio::NetworkAddress,
    ) -> Result<gio::IOStream, NetworkError> {
        let tls = gio::TlsClientConnection::new(tcp, Some(address))
            .map_err(|_| NetworkError::TlsUnavailable)?;
        tls.set_require_close_notify(false);
        // The decision follows the handshake, since this signal skips certificates that a
        // certificate authority signed, and a pinned fingerprint must reject those too.
        tls.connect_accept_certificate(|_, _, _| true);
        tls.handshake(Some(&self.cancellable)).map_err(NetworkError::Handshake)?;

        let certificate = tls.peer_certificate().ok_or(NetworkError::Malformed("TLS"))?;
        let der = certificate.certificate().ok_or(NetworkError::Malformed("TLS"))?;
        let (actual, flags) =
            (CertificateFingerprint::from_der(&der), tls.peer_certificate_errors());
        match self.fingerprint {
            Some(expected) if expected != actual => Err(NetworkError::FingerprintMismatch(actual)),
            None if !flags.is_empty() => {
                let defects = describe_defects(&certificate, flags);
                Err(NetworkError::UntrustedCertificate { defects, actual })
            }
            _ => Ok(tls.upcast()),
        }
    }
}

fn describe_defects(certificate: &gio::TlsCertificate, flags: TlsCertificateFlags) -> String {
    let get_name = |property| certificate.property::<Option<String>>(property);
    let is_self_signed = get_name("subject-name") == get_name("issuer-name");
    let defects = flags.iter().map(|flag| match flag {
        TlsCertificateFlags::UNKNOWN_CA if is_self_signed => "is self-signed",
        TlsCertificateFlags::UNKNOWN_CA => "is signed by an unknown certificate authority",
        TlsCertificateFlags::BAD_IDENTITY => "does not name this host",
        TlsCertificateFlags::NOT_ACTIVATED => "is not valid yet",
        TlsCertificateFlags::EXPIRED => "has expired",
        TlsCertificateFlags::REVOKED => "is revoked",
        TlsCertificateFlags::INSECURE => "uses an insecure algorithm",
        _ => "cannot be verified",
    });
    defects.collect::<Vec<_>>().join(" and ")
}

impl Connection {
    /// Appends to `buffer` what arrives within `timeout`, and returns whether anything did.
    /// The end of the stream is [`NetworkError::Closed`].
    pub fn fill_buffer(&mut self, timeout: Duration) -> Result<bool, NetworkError> {
        let (cancellable, mut chunk) = (Some(&self.cancellable), [0; READ_SIZE]);
        loop {
            self.cancellable.set_error_if_cancelled().map_err(NetworkError::Io)?;
            match self.input.read_nonblocking(&mut chunk, cancellable) {
                Ok(0) => return Err(NetworkError::Closed),
                Ok(length) => {
                    self.buffer.extend_from_slice(&chunk[..length as usize]);
                    return Ok(true);
                }
                Err(error) if error.matches(IOErrorEnum::WouldBlock) => {}
                Err(error) => return Err(NetworkError::Io(error)),
            }
            let timeout_us = timeout.as_micros() as i64;
            match self.socket.condition_timed_wait(glib::IOCondition::IN, timeout_us, cancellable) {
                Err(error) if error.matches(IOErrorEnum::TimedOut) => return Ok(false),
                result => result.map_err(NetworkError::Io)?,
            }
        }
    }

    /// Receives more of the response to a request that was sent at `start`.
    pub fn receive_response_data(&mut self, start: Instant) -> Result<(), NetworkError> {
        while let Some(remaining) = RESPONSE_TIMEOUT.checked_sub(start.elapsed()) {
            if self.fill_buffer(remaining)? {
                return Ok(());
            }
        }
        Err(NetworkError::ResponseTimeout(RESPONSE_TIMEOUT))
    }

    /// Also works after cancellation, so that an RTSP session can be torn down.
    pub fn write_all(&self, bytes: &[u8]) -> Result<(), NetworkError> {
        let result = self.stream.output_stream().write_all(bytes, Cancellable::NONE);
        result.and_then(|(_, error)| error.map_or(Ok(()), Err)).map_err(NetworkError::Io)
    }

    /// The local and the remote IP address.
    pub fn get_addresses(&self) -> Result<(IpAddr, IpAddr), NetworkError> {
        let to_ip = |address: Result<gio::SocketAddress, glib::Error>| {
            let address = address.map_err(NetworkError::Io)?.downcast::<gio::InetSocketAddress>();
            Ok::<_, NetworkError>(SocketAddr::from(address.expect("TCP runs over IP")).ip())
        };
        Ok((to_ip(self.socket.local_address())?, to_ip(self.socket.remote_address())?))
    }
}
