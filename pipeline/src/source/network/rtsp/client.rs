//! The RTSP control connection, which also carries interleaved RTP packets.

use std::time::Instant;

use url::Url;

use crate::source::network::auth::Authenticator;
use crate::source::network::connection::{Connection, Connector};
use crate::source::network::error::NetworkError;
use crate::source::network::message::{self, Head, MAX_HEAD_SIZE};

const MAX_BODY_SIZE: u64 = 1 << 20;

pub(super) struct Response {
    pub status: u16,
    pub head: Head,
    pub body: Vec<u8>,
}

pub(super) enum Message {
    Response(Response),
    Packet { channel: u8, data: Vec<u8> },
}

pub(super) struct RtspClient<'a> {
    pub connection: Connection,
    pub authenticator: &'a mut Authenticator,
    pub session_id: Option<String>,
    /// Interleaved packets that preceded a response.
    pub early_packets: Vec<Message>,
    connector: &'a Connector,
    pub url: Url,
    sequence: u32,
}

impl<'a> RtspClient<'a> {
    pub fn connect(
        url: &Url,
        connector: &'a Connector,
        authenticator: &'a mut Authenticator,
    ) -> Result<Self, NetworkError> {
        let (connection, url) = (connector.connect(url)?, url.clone());
        let (session_id, early_packets, sequence) = (None, Vec::new(), 0);
        Ok(Self { connection, authenticator, session_id, early_packets, connector, url, sequence })
    }

    /// Sends a request without waiting for its response.
    pub fn send_request(
        &mut self,
        method: &str,
        target: &str,
        header: Option<(&str, &str)>,
    ) -> Result<(), NetworkError> {
        self.sequence += 1;
        let sequence = self.sequence.to_string();
        let authorization = self.authenticator.get_authorization(&self.url, method, target);
        let (name, value) = header.unzip();
        let headers = [
            ("CSeq", Some(sequence.as_str())),
            ("Session", self.session_id.as_deref()),
            ("Authorization", authorization.as_deref()),
            (name.unwrap_or_default(), value),
        ];
        message::send_request(&self.connection, &format!("{method} {target} RTSP/1.0"), &headers)
    }

    /// Sends a request, again after each challenge, and returns the final response.
    pub fn execute_request(
        &mut self,
        method: &str,
        target: &str,
        header: Option<(&str, &str)>,
    ) -> Result<Response, NetworkError> {
        let mut may_reconnect = false;
        loop {
            match self.send_request(method, target, header).and_then(|()| self.receive_response()) {
                Ok(response) if response.status == 401 => {
                    self.authenticator.accept_challenge(&self.url, &response.head)?;
                    may_reconnect = true;
                }
                // Some cameras close the connection after a challenge.
                Err(NetworkError::Closed | NetworkError::Io(_)) if may_reconnect => {
                    self.connection = self.connector.connect(&self.url)?;
                    may_reconnect = false;
                }
                result => return result.inspect(|_| self.authenticator.confirm_credentials()),
            }
        }
    }

    fn receive_response(&mut self) -> Result<Response, NetworkError> {
        const MAX_EARLY_PACKETS: usize = 1024;
        let start = Instant::now();
        loop {
            match self.take_message()? {
                Some(Message::Response(response)) => return Ok(response),
                Some(packet) if self.early_packets.len() < MAX_EARLY_PACKETS => {
                    self.early_packets.push(packet);
                }
                Some(_) => {}
                None => self.connection.receive_response_data(start)?,
            }
        }
    }

    /// Removes the next complete message from the connection's buffer.
    pub fn take_message(&mut self) -> Result<Option<Message>, NetworkError> {
        let buffer = &mut self.connection.buffer;
        if self.session_id.is_none() && buffer.starts_with(b"HTTP/") {
            return Err(NetworkError::Malformed("RTSP"));
        }
        // This skips padding, requests from the server, and the rest of a truncated packet.
        let is_start =
            |rest: &[u8]| rest[0] == b'$' || b"RTSP/1.0 ".starts_with(&rest[..rest.len().min(9)]);
        let start = (0..buffer.len()).find(|&index| is_start(&buffer[index..]));
        buffer.drain(..start.unwrap_or(buffer.len()));
        if buffer.first() == Some(&b'$') {
            let &[_, channel, high, low, ..] = &buffer[..] else { return Ok(None) };
            let end = 4 + usize::from(u16::from_be_bytes([high, low]));
            let Some(data) = buffer.get(4..end).map(<[u8]>::to_vec) else { return Ok(None) };
            buffer.drain(..end);
            return Ok(Some(Message::Packet { channel, data }));
        }
        let Some((head, head_size)) = Head::parse(buffer) else {
            let is_valid = buffer.len() < MAX_HEAD_SIZE;
            return if is_valid { Ok(None) } else { Err(NetworkError::Malformed("RTSP")) };
        };
        let body_size = head.get_content_length().unwrap_or(0);
        let status = head.status.filter(|_| body_size <= MAX_BODY_SIZE);
        let status = status.ok_or(NetworkError::Malformed("RTSP"))?;
        let end = head_size + body_size as usize;
        let Some(body) = buffer.get(head_size..end).map(<[u8]>::to_vec) else { return Ok(None) };
        buffer.drain(..end);
        Ok(Some(Message::Response(Response { status, head, body })))
    }
}

impl Response {
    /// Fails unless this response to `method` is a success.
    pub fn require_success(self, method: &'static str) -> Result<Self, NetworkError> {
        match self.status {
            200..300 => Ok(self),
            status => Err(NetworkError::from_status(method, status)),
        }
    }
}
