//! Why a network camera delivers no video.

use std::time::Duration;

use gstreamer::glib;

use crate::certificate::CertificateFingerprint;
use crate::source::SourceError;

/// A cause and its fix. Of the server's text only an authentication scheme or algorithm is ever
/// quoted, since the rest may repeat the URL and its password.
#[derive(Debug, thiserror::Error)]
pub(super) enum NetworkError {
    #[error("the connection failed: {0}; check the address and the network")]
    Connect(glib::Error),
    #[error("the connection was lost: {0}")]
    Io(glib::Error),
    #[error("the camera closed the connection")]
    Closed,
    #[error("the camera accepted the connection but did not respond within {} s", .0.as_secs())]
    ResponseTimeout(Duration),
    #[error("the response is not valid {0}; check the scheme and the port in the URL")]
    Malformed(&'static str),
    #[error("the TLS handshake failed: {0}; check the scheme and the port in the URL")]
    Handshake(glib::Error),
    #[error("TLS support is missing; run `sudo apt install glib-networking`")]
    TlsUnavailable,
    #[error(
        "its TLS certificate {defects}; if it is your camera's, pin it with \
         --source-fingerprint {actual}"
    )]
    UntrustedCertificate { defects: String, actual: CertificateFingerprint },
    #[error(
        "its TLS certificate does not match --source-fingerprint; if you replaced the \
         certificate, the new fingerprint is {0}"
    )]
    FingerprintMismatch(CertificateFingerprint),
    #[error("--source-fingerprint requires TLS; use an rtsps:// or https:// URL")]
    FingerprintWithoutTls,
    #[error(
        "--source-fingerprint cannot cover the segments of an HLS or DASH playlist; use the \
         camera's rtsps:// URL, or add its certificate to the system's trust store"
    )]
    PinnedPlaylist,
    /// The reader reports it as [`SourceError::AccessDenied`].
    #[error("access was denied")]
    Unauthorized,
    #[error(
        "its authentication method is not supported ({0}); set the camera to Digest with MD5 or \
         SHA-256"
    )]
    UnsupportedAuthentication(String),
    #[error("no such stream; check the host and the path in the URL")]
    NotFound,
    #[error("the camera answered {method} with status {status}{}", describe_status(*.status))]
    Status { method: &'static str, status: u16 },
    #[error("it redirects in a loop or to an unusable address; check the URL")]
    Redirect,
    #[error(
        "it redirects to another host or to a URL without TLS, which asks for a password; use that \
         URL as the source"
    )]
    UntrustedRedirect,
    #[error("the URL returns text, such as a web page; use the URL of the video stream itself")]
    Text,
    #[error("the stream has no video track; check the path in the URL")]
    NoVideoTrack,
    #[error(
        "its keyframes are too far apart to record; set the camera's interval to a few seconds"
    )]
    NoKeyframe,
    #[error("cannot receive over UDP: {0}")]
    Udp(std::io::Error),
    #[error(transparent)]
    Source(#[from] SourceError),
}

impl NetworkError {
    /// The error for a response to `method` whose `status` is not a success.
    pub fn from_status(method: &'static str, status: u16) -> Self {
        match status {
            401 | 403 => Self::Unauthorized,
            404 => Self::NotFound,
            _ => Self::Status { method, status },
        }
    }
}

fn describe_status(status: u16) -> &'static str {
    match status {
        429 | 453 | 503 => "; it may have reached its limit of clients",
        461 => "; it accepts none of the offered RTP transports",
        400..500 => "; check the path in the URL",
        _ => "",
    }
}
