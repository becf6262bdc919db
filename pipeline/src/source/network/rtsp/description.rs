//! The video track in a DESCRIBE response.

use gstreamer as gst;
use gstreamer_sdp::{SDPMediaRef, SDPMessage};
use url::Url;

use super::client::Response;
use crate::source::network::error::NetworkError;

pub(super) struct VideoTrack {
    /// The target of SETUP.
    pub track_url: String,
    /// The target of PLAY, keep-alives and TEARDOWN.
    pub session_url: String,
    pub caps: gst::Caps,
}

impl VideoTrack {
    /// Selects the first video track in the `response` to a DESCRIBE of `url`.
    pub fn from_response(response: &Response, url: &Url) -> Result<Self, NetworkError> {
        // The parser logs a failed assertion for an empty buffer.
        if response.body.is_empty() {
            return Err(NetworkError::NoVideoTrack);
        }
        let sdp = SDPMessage::parse_buffer(&response.body);
        let sdp = sdp.map_err(|_| NetworkError::Malformed("SDP"))?;
        let mut videos = sdp.medias().filter(|media| media.media() == Some("video"));
        let video = videos.find_map(|media| Some((media, create_caps(media)?)));
        let (media, caps) = video.ok_or(NetworkError::NoVideoTrack)?;

        let get_header = |name| response.head.get_header(name);
        let base = get_header("Content-Base").or(get_header("Content-Location"));
        let base = base.map_or(url.to_string(), |base| resolve_control(url.as_str(), Some(base)));
        let session_control = sdp.attribute_val("control").filter(|it| it.contains("://"));
        Ok(Self {
            track_url: resolve_control(&base, media.attribute_val("control")),
            session_url: resolve_control(&base, session_control),
            caps,
        })
    }
}

fn create_caps(media: &SDPMediaRef) -> Option<gst::Caps> {
    let mut caps = media.caps_from_media(media.format(0)?.parse().ok()?)?;
    // Attributes hold the frame rate, and the size of JPEG frames past 2040 pixels.
    media.attributes_to_caps(caps.make_mut()).ok()?;
    caps.make_mut().structure_mut(0)?.set_name("application/x-rtp");
    Some(caps)
}

/// Cameras expect a relative `control` to be appended, even after a query, unlike RFC 3986.
fn resolve_control(base: &str, control: Option<&str>) -> String {
    let control = control.unwrap_or_default().trim();
    match control {
        "" | "*" => base.to_owned(),
        _ if control.contains("://") => control.to_owned(),
        _ if control.starts_with('?') => format!("{base}{control}"),
        _ => format!("{}/{}", base.trim_end_matches('/'), control.trim_start_matches('/')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appends_relative_controls() {
        for (base, control, expected) in [
            ("rtsp://a/live/", "track1", "rtsp://a/live/track1"),
            ("rtsp://a/live?channel=1", "trackID=0", "rtsp://a/live?channel=1/trackID=0"),
            ("rtsp://a/live", "rtsp://b/video", "rtsp://b/video"),
            ("rtsp://a/live", "*", "rtsp://a/live"),
        ] {
            assert_eq!(resolve_control(base, Some(control)), expected);
        }
    }
}
