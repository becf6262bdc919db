//! HTTP GET requests, with authentication, redirects and a streamed body.

use std::time::{Duration, Instant};

use url::{Position, Url};

use super::auth::Authenticator;
use super::connection::{Connection, Connector};
use super::error::NetworkError;
use super::message::{self, Head, MAX_HEAD_SIZE, MAX_REDIRECTS};

/// A successful response whose body has not been read.
pub(super) struct Response {
    /// After any redirects.
    pub url: Url,
    pub head: Head,
    connection: Connection,
    is_chunked: bool,
    /// The bytes left in the current chunk, or else in the body.
    remaining: u64,
}

/// Requests `url` on a new connection.
pub(super) fn get_response(
    url: &Url,
    connector: &Connector,
    authenticator: &mut Authenticator,
) -> Result<Response, NetworkError> {
    let (mut url, mut redirect_count) = (url.clone(), 0);
    loop {
        let mut connection = connector.connect(&url)?;
        let target = &url[Position::BeforePath..Position::AfterQuery];
        let authorization = authenticator.get_authorization(&url, "GET", target);
        let headers = [
            ("Host", Some(&url[Position::BeforeHost..Position::AfterPort])),
            ("Accept", Some("*/*")),
            ("Connection", Some("close")),
            ("Authorization", authorization.as_deref()),
        ];
        message::send_request(&connection, &format!("GET {target} HTTP/1.1"), &headers)?;
        let head = receive_head(&mut connection)?;
        match head.status.ok_or(NetworkError::Malformed("HTTP"))? {
            200..=299 => {
                authenticator.confirm_credentials();
                let is_chunked = head.header_contains("Transfer-Encoding", "chunked");
                let mut response = Response { url, head, connection, is_chunked, remaining: 0 };
                if !is_chunked {
                    response.remaining = response.get_length().unwrap_or(u64::MAX);
                }
                return Ok(response);
            }
            300..=399 if redirect_count == MAX_REDIRECTS => return Err(NetworkError::Redirect),
            300..=399 => {
                authenticator.confirm_credentials();
                (url, redirect_count) = (head.get_redirect(&url)?, redirect_count + 1);
            }
            401 => authenticator.accept_challenge(&url, &head)?,
            status => return Err(NetworkError::from_status("GET", status)),
        }
    }
}

fn receive_head(connection: &mut Connection) -> Result<Head, NetworkError> {
    let start = Instant::now();
    while connection.buffer.len() < MAX_HEAD_SIZE {
        connection.receive_response_data(start)?;
        if let Some((head, size)) = Head::parse(&connection.buffer) {
            connection.buffer.drain(..size);
            return Ok(head);
        }
    }
    Err(NetworkError::Malformed("HTTP"))
}

impl Response {
    pub fn is_multipart(&self) -> bool {
        self.head.header_contains("Content-Type", "multipart/")
    }

    /// The size of the body. A multipart stream is endless, whatever it declares.
    pub fn get_length(&self) -> Option<u64> {
        self.head.get_content_length().filter(|_| !self.is_multipart())
    }

    /// Waits for more of the body and appends it to `output`. Returns false at its end.
    /// The reader of the frames enforces the timeout, by canceling the connection.
    pub fn read_body(&mut self, output: &mut Vec<u8>) -> Result<bool, NetworkError> {
        loop {
            if self.remaining == 0 && self.is_chunked {
                self.parse_chunk_size()?;
            }
            if self.remaining == 0 && !self.is_chunked {
                return Ok(false);
            }
            let size = self.remaining.min(self.connection.buffer.len() as u64);
            if size > 0 {
                output.extend(self.connection.buffer.drain(..size as usize));
                self.remaining -= size;
                return Ok(true);
            }
            match self.connection.fill_buffer(Duration::from_secs(1)) {
                Err(NetworkError::Closed) => return Ok(false),
                result => result?,
            };
        }
    }

    /// Consumes the next chunk's size line, if all of it has arrived.
    fn parse_chunk_size(&mut self) -> Result<(), NetworkError> {
        let buffer = &mut self.connection.buffer;
        buffer.drain(..buffer.len() - buffer.trim_ascii_start().len());
        let Some(end) = memchr::memchr(b'\n', buffer) else {
            let is_valid = buffer.len() < MAX_HEAD_SIZE;
            return if is_valid { Ok(()) } else { Err(NetworkError::Malformed("HTTP")) };
        };
        let line = String::from_utf8_lossy(&buffer[..end]);
        let size = u64::from_str_radix(line.split(';').next().unwrap_or_default().trim(), 16);
        self.remaining = size.map_err(|_| NetworkError::Malformed("HTTP"))?;
        self.is_chunked = self.remaining > 0;
        buffer.drain(..=end);
        Ok(())
    }
}
