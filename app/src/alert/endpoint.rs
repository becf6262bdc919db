//! The URL and credentials of one ntfy topic or webhook, and one request to it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::Agent;
use ureq::http::{StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use url::Url;

use crate::config::{AlertConfig, EndpointConfig};
use crate::state::read_password;
use crate::system::tls::create_crypto_provider;

/// For a whole request, from name resolution to the response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A response is read only so that its connection can be reused.
const MAX_RESPONSE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Ntfy,
    Webhook,
}

/// `Display` gives only the host and port, since a topic or a webhook's path is a secret.
pub struct Endpoint {
    pub(super) protocol: Protocol,
    url: Url,
    authorization: Option<String>,
    agent: Agent,
}

/// The headers and body of a POST request.
#[derive(Debug)]
pub(super) struct Request {
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// The same notification without its image, for a server that rejects attachments.
    pub fallback: Option<Box<Request>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot send an alert to {endpoint}: {cause}")]
pub(super) struct SendError {
    endpoint: String,
    cause: String,
    /// `None` if there was no response.
    pub status: Option<StatusCode>,
}

impl Request {
    pub fn from_json(body: Vec<u8>) -> Self {
        Self { headers: vec![("Content-Type", "application/json".into())], body, fallback: None }
    }
}

impl Protocol {
    fn get_flag(self) -> &'static str {
        match self {
            Self::Ntfy => "--ntfy",
            Self::Webhook => "--webhook",
        }
    }
}

impl Endpoint {
    /// Validates every URL, and reads the tokens.
    pub fn from_config(config: &AlertConfig) -> Result<Vec<Self>> {
        let mut endpoints = Self::build_endpoints(Protocol::Ntfy, &config.ntfy)?;
        endpoints.extend(Self::build_endpoints(Protocol::Webhook, &config.webhook)?);
        Ok(endpoints)
    }

    /// A URL with no credentials of its own takes those of an earlier URL on the same server.
    fn build_endpoints(protocol: Protocol, config: &EndpointConfig) -> Result<Vec<Self>> {
        let (flag, mut endpoints) = (protocol.get_flag(), Vec::<Self>::new());
        if let Some(extra) = config.list_token_files().get(config.urls.len()) {
            let message = format!("each {flag}-token-file needs its own {flag} URL");
            return Err(extra.origin.create_error(message).into());
        }
        for (index, text) in config.urls.iter().enumerate() {
            let mut url =
                parse_url(protocol, &text.value).map_err(|it| text.origin.create_error(it))?;
            let basic_credentials = take_basic_credentials(&mut url);
            let token = config.list_token_files().get(index).map(|file| {
                let path = file.value.display();
                read_token(&file.value).with_context(|| format!("cannot read the token in {path}"))
            });
            let authorization = token.transpose()?.or(basic_credentials).or_else(|| {
                endpoints.iter().find(|it| it.url.origin() == url.origin())?.authorization.clone()
            });
            endpoints.push(Self { protocol, agent: create_agent(&url), url, authorization });
        }
        Ok(endpoints)
    }

    /// Returns false if the server accepted only the request's fallback.
    pub(super) fn send_request(&self, request: &Request) -> Result<bool, SendError> {
        match (self.post_request(request), &request.fallback) {
            // ntfy's statuses for disabled attachments, and for their size and bandwidth limits.
            // Its 429 limits messages of any kind.
            (Err(SendError { status: Some(status), .. }), Some(fallback))
                if matches!(status.as_u16(), 400 | 413) =>
            {
                self.post_request(fallback).map(|()| false)
            }
            (result, _) => result.map(|()| true),
        }
    }

    fn post_request(&self, Request { headers, body, .. }: &Request) -> Result<(), SendError> {
        let create_error = |status, cause| SendError { endpoint: self.to_string(), cause, status };
        let mut builder = self.agent.post(self.url.as_str());
        let headers = headers.iter().map(|(name, value)| (*name, value));
        for (name, value) in
            headers.chain(self.authorization.iter().map(|it| ("Authorization", it)))
        {
            builder = builder.header(name, value);
        }
        let mut response = builder.send(body).map_err(|error| match error {
            ureq::Error::Io(cause)
                if cause.get_ref().is_some_and(|it| it.is::<rustls::Error>()) =>
            {
                let hint =
                    "check the URL's scheme, and that the system trusts the server's authority";
                create_error(None, format!("{cause}; {hint}"))
            }
            ureq::Error::Io(cause) => create_error(None, cause.to_string()),
            other => create_error(None, other.to_string()),
        })?;
        let _ = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        let (status, flag) = (response.status(), self.protocol.get_flag());
        let hint = match status.as_u16() {
            200..=299 => return Ok(()),
            300..=399 => format!("; redirects are not followed, so give {flag} the final URL"),
            401 | 403 => format!("; check {flag}-token-file"),
            404 | 405 => format!("; check the URL in {flag}"),
            429 => "; a longer --alert-cooldown sends fewer".to_owned(),
            _ => String::new(),
        };
        Err(create_error(Some(status), format!("it responded with {status}{hint}")))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.protocol == Protocol::Ntfy { "ntfy" } else { "the webhook" };
        let (host, port) = (self.url.host_str(), self.url.port_or_known_default());
        write!(f, "{kind} at {}:{}", host.unwrap_or_default(), port.unwrap_or_default())
    }
}

/// The error omits `text`, which is a secret.
fn parse_url(protocol: Protocol, text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.filter(|url| url.as_str().parse::<Uri>().is_ok());
    let has_topic = |url: &Url| {
        let topic = url.path().rsplit('/').next().unwrap_or_default();
        let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=64).contains(&topic.len()) && topic.bytes().all(is_valid)
    };
    match protocol {
        Protocol::Ntfy => url.filter(has_topic).ok_or(
            "--ntfy takes https://HOST/TOPIC, where TOPIC has up to 64 ASCII letters, digits, - and _",
        ),
        Protocol::Webhook => url.ok_or("--webhook takes a URL that begins with http:// or https://"),
    }
}

/// Removes the user and the password from `url`, and returns them as an `Authorization` value.
fn take_basic_credentials(url: &mut Url) -> Option<String> {
    let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).ok()?;
    let decoded = Vec::from_iter(percent_encoding::percent_decode_str(&credentials));
    (credentials != ":").then(|| format!("Basic {}", BASE64_STANDARD.encode(decoded)))
}

/// Returns an `Authorization` value.
fn read_token(path: &std::path::Path) -> Result<String> {
    let text = read_password(path)?;
    let token = text.trim();
    let is_valid = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_valid, "it must hold only the token: one word of ASCII characters");
    Ok(format!("Bearer {token}"))
}

/// It trusts the system's authorities, which may include that of a server on the local network.
fn create_agent(url: &Url) -> Agent {
    let is_secure = url.scheme() == "https";
    let roots = is_secure.then(|| rustls_native_certs::load_native_certs().certs);
    let roots = roots.iter().flatten().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(create_crypto_provider())
        .root_certs(RootCerts::from(roots));
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(REQUEST_TIMEOUT))
        .user_agent(concat!("pisight/", env!("CARGO_PKG_VERSION")))
        .build()
        .new_agent()
}
