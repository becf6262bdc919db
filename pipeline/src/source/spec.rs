//! Parses the value of `--source`.

use std::ffi::OsStr;
use std::fmt;
use std::net::Ipv4Addr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::SourceError;

/// Identifies a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceSpec {
    /// The first result of [`list_cameras`](super::list_cameras).
    FirstCamera,
    /// A device node, or a link to one.
    V4l2(PathBuf),
    /// A CSI camera, selected by index or by a substring of its id. `None` selects the first.
    Libcamera(Option<String>),
    /// An RTSP or HTTP stream.
    Stream(StreamUrl),
    /// A video or image file, or a directory of them.
    File(PathBuf),
    /// The built-in scene.
    Test,
}

impl SourceSpec {
    /// Returns a string that identifies this source. It may contain a password: do not display it.
    pub fn get_identity(&self) -> String {
        match self {
            Self::Stream(StreamUrl { url, .. }) => url[Position::BeforeHost..].to_owned(),
            other => other.to_string(),
        }
    }

    /// Whatever is not a keyword, a URL or a device is a file.
    pub fn parse(text: &OsStr) -> Result<Self, SourceError> {
        let lossy = text.to_string_lossy();
        let path = Path::new(text);
        let has_scheme = |(scheme, _): (&str, &str)| !scheme.contains('/');
        Ok(match lossy.trim() {
            "test" => Self::Test,
            "libcamera" | "libcamera:" => Self::Libcamera(None),
            text => match text.strip_prefix("libcamera:") {
                Some(name) => Self::Libcamera(Some(name.to_owned())),
                None if text.split_once("://").is_some_and(has_scheme) => Self::parse_url(text)?,
                // OpenCV's way to name a camera.
                None if text.parse::<u8>().is_ok() && !path.exists() => {
                    Self::V4l2(format!("/dev/video{text}").into())
                }
                None if is_device(path) => Self::V4l2(path.to_owned()),
                None => Self::File(path.to_owned()),
            },
        })
    }

    fn parse_url(text: &str) -> Result<Self, SourceError> {
        let create_error = |reason: &str| SourceError::InvalidUrl(reason.to_owned());
        let syntax_hint = "is not valid; check the host and port, and in a password write \
                           # as %23, / as %2F, ? as %3F and @ as %40";
        let url = Url::parse(text).map_err(|_| create_error(syntax_hint))?;
        match url.scheme() {
            "file" => {
                url.to_file_path().map(Self::File).or(Err(create_error("is not a local file")))
            }
            _ if has_split_password(text) || !url.has_host() => Err(create_error(syntax_hint)),
            "rtsp" | "rtsps" | "http" | "https" => Ok(Self::Stream(StreamUrl::new(url, text))),
            _ => Err(create_error("must start with rtsp://, rtsps://, http:// or https://")),
        }
    }
}

/// Returns the user information of the URL `text` as it was entered, and its host and port.
fn split_authority(text: &str) -> (&str, &str) {
    let authority = text.split(['/', '?', '#']).nth(2).unwrap_or_default();
    authority.rsplit_once('@').unwrap_or(("", authority))
}

/// Whether an unescaped `#`, `/` or `?` in a password ends the authority early. Part of the password
/// then parses as the port of `rtsp://me:12#34@camera`, or the host of `rtsp://me:p@ss#1@camera`.
fn has_split_password(text: &str) -> bool {
    let (user_info, address) = split_authority(text);
    let host = address.split(':').next().unwrap_or_default();
    let is_suspect = match user_info {
        "" => address.contains(':') && host.parse::<Ipv4Addr>().is_err(),
        _ => !host.contains('.'),
    };
    let has_later_at_sign =
        text.splitn(4, ['/', '?', '#']).nth(3).is_some_and(|it| it.contains('@'));
    is_suspect && has_later_at_sign && !host.starts_with('[')
}

/// A disconnected camera has no device node, so its path alone must identify it.
fn is_device(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    name.starts_with(b"/dev/video")
        || name.starts_with(b"/dev/v4l/")
        || match path.metadata() {
            Ok(metadata) => metadata.file_type().is_char_device(),
            Err(_) => path.parent() == Some(Path::new("/dev")),
        }
}

impl fmt::Display for SourceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FirstCamera => f.write_str("the first camera"),
            Self::V4l2(path) | Self::File(path) => path.display().fmt(f),
            Self::Libcamera(None) => f.write_str("libcamera"),
            Self::Libcamera(Some(name)) => write!(f, "libcamera:{name}"),
            Self::Stream(url) => url.fmt(f),
            Self::Test => f.write_str("test"),
        }
    }
}

/// A URL that prints as its scheme, host and port alone: cameras put passwords in the user part,
/// in the query and even in the path.
#[derive(Clone, PartialEq, Eq)]
pub struct StreamUrl {
    url: Url,
    /// The password as it was entered, before the parser escaped any character.
    literal_password: String,
}

impl StreamUrl {
    fn new(url: Url, text: &str) -> Self {
        let (_, password) = split_authority(text).0.split_once(':').unwrap_or_default();
        Self { url, literal_password: password.to_owned() }
    }

    /// The user, and the passwords to try. A `%` may start an escape or be part of the password,
    /// so there are two if those readings differ. There are none without credentials.
    pub(super) fn get_credentials(&self) -> (String, Vec<String>) {
        let user = percent_decode_str(self.url.username()).decode_utf8_lossy().into_owned();
        if user.is_empty() && self.literal_password.is_empty() {
            return (user, Vec::new());
        }
        let decoded = percent_decode_str(&self.literal_password).decode_utf8().ok();
        let mut passwords: Vec<_> = decoded.map(String::from).into_iter().collect();
        passwords.push(self.literal_password.clone());
        passwords.dedup();
        (user, passwords)
    }

    /// Whether the scheme is `rtsp` or `rtsps`.
    pub fn is_rtsp(&self) -> bool {
        self.url.scheme().starts_with("rtsp")
    }

    pub(super) fn with_secrets(&self) -> &Url {
        &self.url
    }
}

impl fmt::Display for StreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.url.scheme(), self.url.host_str().unwrap_or_default())?;
        self.url.port().map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Debug for StreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;
    use crate::geometry::Crop;
    use crate::source::{Control, Resolution};

    fn parse(text: &str) -> Result<SourceSpec, SourceError> {
        SourceSpec::parse(OsStr::new(text))
    }

    #[test]
    fn identity_includes_query_and_excludes_credentials() {
        let identity = |text| parse(text).unwrap().get_identity();
        assert_ne!(identity("rtsp://nvr/live?channel=1"), identity("rtsp://nvr/live?channel=2"));
        assert_eq!(identity("rtsp://a:b@nvr/live"), identity("rtsp://a:c@nvr/live"));
    }

    #[test]
    fn parses_each_source_kind() {
        let file = |path: &str| SourceSpec::File(path.into());
        for (text, expected) in [
            ("test", SourceSpec::Test),
            ("./test", file("./test")),
            ("libcamera", SourceSpec::Libcamera(None)),
            ("libcamera:imx708", SourceSpec::Libcamera(Some("imx708".into()))),
            ("/dev/video99", SourceSpec::V4l2("/dev/video99".into())),
            ("/dev/v4l/by-id/usb-x", SourceSpec::V4l2("/dev/v4l/by-id/usb-x".into())),
            ("2", SourceSpec::V4l2("/dev/video2".into())),
            ("a ! b.mp4", file("a ! b.mp4")),
            ("file:///a%20b.mp4", file("/a b.mp4")),
        ] {
            assert_eq!(parse(text).unwrap(), expected);
        }
    }

    #[test]
    fn at_sign_is_accepted_in_a_password_path_or_query() {
        for (text, expected) in [
            ("RTSP://me:p@ss@cam:554/a", "rtsp://cam:554"),
            ("rtsp://10.0.0.2:554/user=me&password=p@ss", "rtsp://10.0.0.2:554"),
            ("http://[::1]:88/video?password=p@ss", "http://[::1]:88"),
            ("http://me:x@cam.local/video?owner=a@b", "http://cam.local"),
            ("http://cam/video?password=p@ss", "http://cam"),
        ] {
            assert_eq!(parse(text).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn percent_sign_in_password_is_read_both_ways() {
        for (user_info, expected) in [
            ("", &[][..]),
            ("admin@", &[""]),
            ("admin:50%off@", &["50%off"]),
            ("admin:a%23b@", &["a#b", "a%23b"]),
            ("admin:p@s:%ab;@", &["p@s:%ab;"]),
        ] {
            let Ok(SourceSpec::Stream(url)) = parse(&format!("rtsp://{user_info}cam/live")) else {
                panic!("{user_info} was rejected");
            };
            assert_eq!(url.get_credentials().1, expected);
        }
    }

    #[test]
    fn debug_output_omits_passwords() {
        for text in [
            "rtsp://admin:4711@cam/live",
            "rtsp://admin:4711#x@cam/live",
            "rtsp://admin:4711/x@cam/live",
            "rtsp://admin:x?4711@cam/live",
            "rtsp://admin:x@4711#@10.0.0.2/live",
            "rtsp://admin:x@y4711/z@cam/live",
            "http://cam/video?user=admin&password=4711",
            "rtsp://cam/user=admin_password=4711_channel=1",
            "rstp://admin:4711@cam/live",
            " rtsp://admin:4711@cam/live",
        ] {
            let printed = format!("{:?}", parse(text));
            assert!(!printed.contains("4711"), "{printed}");
        }
    }

    #[test]
    fn random_input_does_not_panic_parsers() {
        let pieces: Vec<&[u8]> = b"rtsp|http|file|libcamera|test|/dev/video|://|:|@|/|?|#|%|%00|\
            [|]|::1|x|,|=|.|-|0|1|0.5|1e39|NaN|640|99999999999999999999| |\n|\0|\xff|\xc3\x97"
            .split(|&byte| byte == b'|')
            .collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let tokens = (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]);
            let bytes = tokens.collect::<Vec<_>>().concat();
            if let Ok(SourceSpec::Stream(url)) = SourceSpec::parse(OsStr::from_bytes(&bytes)) {
                assert!(!url.to_string().contains(['@', '?', '#']), "{url}");
            }
            let text = String::from_utf8_lossy(&bytes);
            let _ = (text.parse::<Resolution>(), text.parse::<Control>());
            if let Some(region) =
                text.parse::<Crop>().ok().and_then(|crop| crop.compute_region(641, 99))
            {
                assert!(region.left + region.width <= 641 && region.top + region.height <= 99);
            }
        }
    }
}
