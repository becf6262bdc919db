//! A receiver of webhooks on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

/// An HTTP server that stores each request.
pub struct MockServer {
    /// `http://HOST:PORT`.
    pub url: String,
    requests: Arc<Mutex<Vec<MockRequest>>>,
}

#[derive(Clone, Debug)]
pub struct MockRequest {
    /// The request line and the headers, in lowercase.
    pub head: String,
    pub body: Vec<u8>,
}

impl MockServer {
    /// Its first responses have `statuses`, and all later ones 200.
    pub fn start(statuses: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let stored_requests = Arc::clone(&requests);
        std::thread::spawn(move || {
            let mut statuses = statuses.iter();
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read_request(&stream) else { continue };
                stored_requests.lock().unwrap().push(request);
                let status = statuses.next().unwrap_or(&200);
                let headers = "Connection: close\r\nContent-Length: 0";
                let _ = write!(stream, "HTTP/1.1 {status} Mock\r\n{headers}\r\n\r\n");
            }
        });
        Self { url, requests }
    }

    pub fn list_requests(&self) -> Vec<MockRequest> {
        self.requests.lock().unwrap().clone()
    }

    pub fn list_json_bodies(&self) -> Vec<Value> {
        self.list_requests().iter().map(|it| serde_json::from_slice(&it.body).unwrap()).collect()
    }
}

fn read_request(stream: &TcpStream) -> Option<MockRequest> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = Vec::from_iter(lines).join("\n").to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length?];
    reader.read_exact(&mut body).ok()?;
    Some(MockRequest { head, body })
}
