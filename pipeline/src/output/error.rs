//! Errors of the outputs.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::codec::CodecError;

/// Each message names the cause. The program adds the hints for a display, which name a flag.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum OutputError {
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error("cannot serve {service} on {address}: {cause}; {}", get_listen_hint(.cause))]
    Listen { service: &'static str, address: SocketAddr, cause: io::Error },
    #[error("cannot use the display {}: {cause}", .path.display())]
    Framebuffer { path: PathBuf, cause: io::Error },
    #[error("cannot open a window: {0}")]
    Window(String),
    #[error("cannot write {}: {cause}; choose another path, or free disk space", .path.display())]
    Write { path: PathBuf, cause: String },
    #[error("unknown output format of {}; use the extension {extensions}", .path.display())]
    UnknownFormat { path: PathBuf, extensions: &'static str },
}

impl OutputError {
    pub(super) fn gstreamer(cause: impl ToString) -> Self {
        CodecError::gstreamer(cause).into()
    }

    pub(super) fn write(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::Write { path: path.into(), cause: cause.to_string() }
    }
}

fn get_listen_hint(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "stop the program that uses the port, or give another port",
        io::ErrorKind::PermissionDenied => "give a port above 1023",
        _ => "give one of this machine's addresses, or only a port",
    }
}
