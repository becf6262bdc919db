//! Maps GStreamer errors to a [`SourceError`] for each kind of source.

use gstreamer as gst;

use crate::source::SourceError;

/// The kind of the pipeline's source element.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::source) enum SourceKind {
    File,
    Network,
    Libcamera,
}

impl SourceKind {
    /// GStreamer's message is omitted for a network source, since it may contain the URL.
    pub fn map_error(self, name: &str, error: &gst::glib::Error) -> SourceError {
        use gst::ResourceError::{Busy, NoSpaceLeft, NotAuthorized, NotFound};
        use gst::{CoreError, ResourceError, StreamError};

        let (name, cause) = (name.to_owned(), error.to_string());
        let lacks_decoder =
            error.matches(CoreError::MissingPlugin) || error.matches(StreamError::CodecNotFound);
        let cause = match (self, error.kind::<ResourceError>()) {
            (Self::Libcamera, Some(Busy)) => return SourceError::CameraBusy(name),
            (Self::Libcamera, Some(NotFound)) => return SourceError::CameraMissing(name),
            (Self::Libcamera, _) => return SourceError::CameraFailed { name, cause },
            (_, Some(NoSpaceLeft)) => return SourceError::InsufficientMemory { name, cause },
            _ if lacks_decoder => {
                "it contains no video that GStreamer can decode; if it does play elsewhere, \
                 run `sudo apt install gstreamer1.0-libav gstreamer1.0-plugins-bad`"
            }
            (Self::File, _) => return SourceError::undecodable(name, error),
            (_, Some(NotAuthorized)) => return SourceError::AccessDenied(name),
            (_, Some(NotFound)) => "no such stream; check the host and the path in the URL",
            (_, Some(_)) => "the connection failed; check the address and the network",
            (_, None) => "it sent no video that can be decoded; check the URL",
        };
        SourceError::Stream { name, cause }
    }
}
