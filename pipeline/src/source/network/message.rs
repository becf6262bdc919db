//! The message syntax that HTTP and RTSP share, parsed as leniently as cameras require.

use url::Url;

use super::connection::Connection;
use super::error::NetworkError;

pub(super) const MAX_REDIRECTS: usize = 5;
pub(super) const MAX_HEAD_SIZE: usize = 64 * 1024;

/// The first line and the headers of a message.
pub(super) struct Head {
    /// None if the first line is not a status line.
    pub status: Option<u16>,
    headers: Vec<(String, String)>,
}

impl Head {
    /// Returns the head at the start of `bytes` and its size, or `None` while it is incomplete.
    pub fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let (mut head, mut size) = (None::<Self>, 0);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            size += line.len();
            let line = String::from_utf8_lossy(line.strip_suffix(b"\n")?);
            match (&mut head, line.trim()) {
                (None, "") => {}
                (None, line) => {
                    let status = line.split_whitespace().nth(1).and_then(|code| code.parse().ok());
                    head = Some(Self { status, headers: Vec::new() });
                }
                (Some(_), "") => return Some((head?, size)),
                (Some(head), line) if let Some((name, value)) = line.split_once(':') => {
                    head.headers.push((name.trim().to_owned(), value.trim().to_owned()))
                }
                _ => {}
            }
        }
        None
    }

    pub fn get_headers(&self, name: &str) -> impl Iterator<Item = &str> {
        let matching = self.headers.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name));
        matching.map(|(_, value)| value.as_str())
    }

    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.get_headers(name).next()
    }

    /// Whether the header `name` contains the lowercase `text`, in any case.
    pub fn header_contains(&self, name: &str, text: &str) -> bool {
        self.get_headers(name).any(|value| value.to_ascii_lowercase().contains(text))
    }

    /// The value of `key` in a header of the form `first;key=value;other`.
    pub fn get_parameter(&self, name: &str, key: &str) -> Option<&str> {
        let mut parameters = self.get_header(name)?.split(';').filter_map(|it| it.split_once('='));
        parameters.find(|(it, _)| it.trim().eq_ignore_ascii_case(key)).map(|(_, it)| it.trim())
    }

    pub fn get_content_length(&self) -> Option<u64> {
        self.get_header("Content-Length")?.parse().ok()
    }

    /// The target of a redirect from `url`, which stays within HTTP or within RTSP.
    pub fn get_redirect(&self, url: &Url) -> Result<Url, NetworkError> {
        let get_protocol = |url: &Url| url.scheme().trim_end_matches('s').to_owned();
        let target = self.get_header("Location").and_then(|location| url.join(location).ok());
        let target = target.filter(|it| it.has_host() && get_protocol(it) == get_protocol(url));
        target.ok_or(NetworkError::Redirect)
    }
}

/// Sends a request without a body. Headers whose value is `None` are omitted.
pub(super) fn send_request(
    connection: &Connection,
    request_line: &str,
    headers: &[(&str, Option<&str>)],
) -> Result<(), NetworkError> {
    let mut request = format!("{request_line}\r\n");
    let user_agent = ("User-Agent", Some(concat!("pisight/", env!("CARGO_PKG_VERSION"))));
    for (name, value) in headers.iter().chain([&user_agent]) {
        if let Some(value) = value {
            request += &format!("{name}: {value}\r\n");
        }
    }
    connection.write_all((request + "\r\n").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_bare_newlines_and_missing_spaces() {
        let text = b"\r\nRTSP/1.0 200\nsession:ab; Timeout = 5\r\nno colon\n\nbody";
        let (head, size) = Head::parse(text).unwrap();
        assert_eq!((head.status, &text[size..]), (Some(200), &b"body"[..]));
        assert_eq!(head.get_parameter("Session", "timeout"), Some("5"));
        assert!((0..size).all(|length| Head::parse(&text[..length]).is_none()));
    }
}
