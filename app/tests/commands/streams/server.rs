//! Code shared by the mock cameras: the listener, TLS, requests and authentication.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::Md5;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256};

use crate::support::run_expecting_success;

pub const USER: &str = "admin";
const NONCE: &str = "0a4f113b";

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Client {
    stream: BufReader<Box<dyn Stream>>,
    pub socket: TcpStream,
}

pub struct Request {
    pub method: String,
    pub target: String,
    headers: HashMap<String, String>,
}

/// Calls `serve` on a thread for each connection to a free port of loopback.
pub fn start_server(
    certificate: Option<Certificate>,
    serve: impl Fn(Client) -> io::Result<()> + Send + Sync + 'static,
) -> SocketAddr {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            socket.set_nodelay(true).unwrap();
            let plain = socket.try_clone().unwrap();
            let stream: Box<dyn Stream> = match &certificate {
                None => Box::new(plain),
                Some(Certificate { config, .. }) => {
                    let tls = rustls::ServerConnection::new(Arc::clone(config)).unwrap();
                    Box::new(rustls::StreamOwned::new(tls, plain))
                }
            };
            let serve = Arc::clone(&serve);
            thread::spawn(move || serve(Client { stream: BufReader::new(stream), socket }));
        }
    });
    address
}

impl Client {
    /// Skips interleaved RTCP packets.
    pub fn read_request(&mut self) -> io::Result<Request> {
        while self.stream.fill_buf()?.first() == Some(&b'$') {
            let mut header = [0; 4];
            self.stream.read_exact(&mut header)?;
            self.stream
                .read_exact(&mut vec![0; u16::from_be_bytes([header[2], header[3]]).into()])?;
        }
        let mut lines = (&mut self.stream).lines();
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let mut tokens = first.split(' ').map(str::to_owned);
        let (method, target) =
            (tokens.next().unwrap_or_default(), tokens.next().unwrap_or_default());
        let headers = lines.map_while(|line| {
            let line = line.ok()?;
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        });
        Ok(Request { method, target, headers: headers.collect() })
    }

    pub fn send_bytes(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }
}

impl Request {
    pub fn get_header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

#[derive(Clone, Copy)]
pub struct Credentials {
    /// `Basic`, or the algorithm for Digest.
    pub method: &'static str,
    pub password: &'static str,
}

impl Credentials {
    /// The header for a 401 response, unless `request` has valid credentials.
    pub fn get_challenge(self, request: &Request) -> Option<String> {
        let (Self { method, password }, actual) = (self, request.get_header("authorization"));
        if method == "Basic" {
            let expected =
                format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{password}")));
            return (actual != expected)
                .then(|| "WWW-Authenticate: Basic realm=\"cam\"\r\n".into());
        }
        let fields =
            actual.trim_start_matches("Digest").split(',').filter_map(|it| it.split_once('='));
        let fields: HashMap<_, _> =
            fields.map(|(name, it)| (name.trim(), it.trim_matches('"'))).collect();
        let get_field = |name| fields.get(name).copied().unwrap_or_default();
        let hash = |parts: &[&str]| match method {
            "MD5" => hex::encode(Md5::digest(parts.join(":"))),
            _ => hex::encode(Sha256::digest(parts.join(":"))),
        };
        let (secret, target) =
            (hash(&[USER, "cam", password]), hash(&[&request.method, &request.target]));
        let expected =
            hash(&[&secret, NONCE, get_field("nc"), get_field("cnonce"), "auth", &target]);
        let parameters =
            format!("realm=\"cam\", nonce=\"{NONCE}\", qop=\"auth\", algorithm={method}");
        (get_field("response") != expected)
            .then(|| format!("WWW-Authenticate: Digest {parameters}\r\n"))
    }
}

/// A self-signed certificate for another host name, as cameras have.
#[derive(Clone)]
pub struct Certificate {
    config: Arc<rustls::ServerConfig>,
    pub fingerprint: String,
}

impl Certificate {
    pub fn generate() -> Self {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=camera";
        let pem = run_expecting_success(Command::new("openssl").args(arguments.split(' ')));
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap();
        let fingerprint = hex::encode(Sha256::digest(&certificate));
        #[expect(deprecated, reason = "ring is the provider that the program is built with")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = rustls::ServerConfig::builder_with_provider(provider.into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Self {
            config: builder.with_single_cert(vec![certificate], key).unwrap().into(),
            fingerprint,
        }
    }
}

/// What a mock camera has sent and received.
#[derive(Default)]
pub struct Counters {
    pub plays: AtomicU32,
    pub frames: AtomicU32,
    pub teardowns: AtomicU32,
}

/// When a mock camera sends its frames.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub interval: Duration,
    /// The camera then closes the connection.
    pub frame_count: u32,
    /// These frames are delayed, and sent in a burst with the next frame.
    pub stalled_frames: core::range::Range<u32>,
    /// How long the connection stays open after the last frame.
    pub close_delay: Duration,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            interval: Duration::from_millis(100),
            frame_count: u32::MAX,
            stalled_frames: (0..0).into(),
            close_delay: Duration::ZERO,
        }
    }
}

impl Schedule {
    /// Yields the index of each frame when it is due.
    pub fn pace_frames(self) -> impl Iterator<Item = u32> {
        let start = Instant::now();
        let delay_close = std::iter::from_fn(move || {
            thread::sleep(self.close_delay);
            None
        });
        (0..self.frame_count).chain(delay_close).inspect(move |&index| {
            let due =
                if self.stalled_frames.contains(&index) { self.stalled_frames.end } else { index };
            thread::sleep((self.interval * due).saturating_sub(start.elapsed()));
        })
    }
}
