//! Errors of sources.

use std::io;
use std::time::Duration;

use crate::codec::CodecError;
use crate::geometry::CropOutOfBoundsError;

/// One line with the source, the cause and a hint. It never contains a URL's credentials.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum SourceError {
    #[error(
        "no camera found; plug one in (`pisight cameras` lists them), or try --source test \
         or --source FILE"
    )]
    NoCamera,
    #[error("{0}: no such camera; check its cable, and see `pisight cameras` for those present")]
    CameraMissing(String),
    #[error("{0}: permission denied; run `sudo usermod -aG video $USER` and log in again")]
    CameraForbidden(String),
    #[error("{0}: the camera is in use; stop the other program (`fuser -v /dev/video*` names it)")]
    CameraBusy(String),
    #[error("{name}: the camera failed: {cause}; check its cable and the power supply")]
    CameraFailed { name: String, cause: String },
    #[error("{0} is the raw sensor node of a CSI camera; use --source libcamera")]
    RawSensor(String),
    #[error("{name} is not a camera: {reason}; `pisight cameras` lists the cameras")]
    NotACamera { name: String, reason: String },
    #[error("{name}: cannot set the control `{control}`: {reason}")]
    Control { name: String, control: String, reason: String },
    #[error("{name}: no frame for {} s; check its cable and the power supply", .timeout.as_secs())]
    Stalled { name: String, timeout: Duration },
    #[error("the source URL {0}")]
    InvalidUrl(String),
    #[error("{0}: access was denied; check the user and password in the URL")]
    AccessDenied(String),
    #[error("{name}: {cause}")]
    Network { name: String, cause: String },
    #[error("{name}: {cause}")]
    Stream { name: String, cause: &'static str },
    #[error("{name}: cannot read it: {cause}; check the path and its permissions")]
    Unreadable { name: String, cause: io::Error },
    #[error("{name}: cannot decode it: {cause}; check that it is a complete image or video")]
    Undecodable { name: String, cause: String },
    #[error("{name}: {cause}")]
    Crop { name: String, cause: CropOutOfBoundsError },
    #[error("{0}: it is not a JPEG, PNG, WebP or BMP image; convert it to one of those")]
    UnsupportedImageFormat(String),
    #[error("{0} contains no images or videos; pass a directory that does, or the files")]
    EmptyDirectory(String),
    #[error("{name}: {width}x{height} exceeds the limit of {limit}; scale it down first")]
    TooLarge { name: String, width: u32, height: u32, limit: &'static str },
    #[error("{name}: {cause}")]
    InsufficientMemory { name: String, cause: String },
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error("interrupted before the source delivered a frame")]
    Interrupted,
}

impl SourceError {
    pub(super) fn from_camera_error(name: impl ToString, cause: &io::Error) -> Self {
        use rustix::io::Errno;

        let name = name.to_string();
        match Errno::from_io_error(cause) {
            Some(Errno::NOENT | Errno::NODEV | Errno::NXIO) => Self::CameraMissing(name),
            Some(Errno::ACCESS | Errno::PERM) => Self::CameraForbidden(name),
            Some(Errno::BUSY) => Self::CameraBusy(name),
            _ => Self::CameraFailed { name, cause: cause.to_string() },
        }
    }

    pub(crate) fn undecodable(name: impl ToString, cause: impl ToString) -> Self {
        let cause = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Self::Undecodable { name: name.to_string(), cause: cause.trim_end_matches('.').to_owned() }
    }
}
