//! Basic and Digest authentication for HTTP and RTSP requests.

use http_auth::{ChallengeParser, ParamValue, PasswordClient, PasswordParams};
use url::Url;

use super::connection::uses_tls;
use super::error::NetworkError;
use super::message::Head;
use crate::source::StreamUrl;

const DIGEST_ALGORITHMS: [&str; 3] = ["MD5", "SHA-256", "SHA-512-256"];

/// Answers the challenges of the host in the source's URL, and of no other.
pub(super) struct Authenticator {
    source_url: Url,
    user: String,
    /// The readings of the URL's password that have not been rejected, most likely first.
    passwords: Vec<String>,
    client: Option<PasswordClient>,
    /// Challenges since the last accepted request.
    challenge_count: usize,
    was_accepted: bool,
}

impl Authenticator {
    pub fn new(url: &StreamUrl) -> Self {
        let (user, passwords) = url.get_credentials();
        let source_url = url.with_secrets().clone();
        Self { source_url, user, passwords, client: None, challenge_count: 0, was_accepted: false }
    }

    /// Whether `url` may receive the credentials. A redirect may change the port, but not remove TLS.
    fn is_trusted(&self, url: &Url) -> bool {
        url.host_str() == self.source_url.host_str() && uses_tls(url) >= uses_tls(&self.source_url)
    }

    /// The `Authorization` header for a request of `target` at `url`, once there was a challenge.
    pub fn get_authorization(&mut self, url: &Url, method: &str, target: &str) -> Option<String> {
        let is_trusted = self.is_trusted(url);
        let client = self.client.as_mut().filter(|_| is_trusted)?;
        let (username, password) = (self.user.as_str(), self.passwords.first()?.as_str());
        let body = Some(&[][..]);
        client.respond(&PasswordParams { username, password, uri: target, method, body }).ok()
    }

    /// Takes the challenge of a 401 `response` from `url`. Fails if a retry cannot succeed.
    pub fn accept_challenge(&mut self, url: &Url, response: &Head) -> Result<(), NetworkError> {
        if !self.is_trusted(url) {
            return Err(NetworkError::UntrustedRedirect);
        }
        let was_rejected = self.client.is_some() && self.challenge_count > 0;
        let is_stale = response.header_contains("WWW-Authenticate", "stale=true");
        if was_rejected && !(is_stale && self.challenge_count == 1) {
            if self.was_accepted || self.passwords.len() < 2 {
                return Err(NetworkError::Unauthorized);
            }
            self.passwords.remove(0);
        }
        if self.passwords.is_empty() || response.get_header("WWW-Authenticate").is_none() {
            return Err(NetworkError::Unauthorized);
        }
        self.client = Some(create_client(response)?);
        self.challenge_count += 1;
        Ok(())
    }

    /// Notes a response other than 401, after which a challenge only renews the nonce.
    pub fn confirm_credentials(&mut self) {
        self.challenge_count = 0;
        self.was_accepted = self.client.is_some();
    }

    /// `url` with the accepted credentials, escaped so that they have only one reading.
    pub fn add_credentials(&self, mut url: Url) -> Url {
        if let Some(password) = self.passwords.first()
            && self.is_trusted(&url)
        {
            // Both fail only for a URL without a host.
            let _ = url.set_username(&self.user.replace('%', "%25"));
            let _ = url.set_password(Some(&password.replace('%', "%25")));
        }
        url
    }
}

/// Prefers Digest to Basic, and otherwise follows the server's order.
fn create_client(response: &Head) -> Result<PasswordClient, NetworkError> {
    let mut builder = PasswordClient::builder();
    for header in response.get_headers("WWW-Authenticate") {
        for mut challenge in ChallengeParser::new(header).map_while(Result::ok) {
            for (name, value) in &mut challenge.params {
                if name.eq_ignore_ascii_case("algorithm") {
                    normalize_algorithm(value);
                }
            }
            builder = builder.challenge(&challenge);
        }
        // Basic does not use its realm, which cameras omit or leave unquoted.
        if header.to_ascii_lowercase().starts_with("basic") {
            builder = builder.challenges("Basic realm=\"\"");
        }
    }
    builder.build().map_err(NetworkError::UnsupportedAuthentication)
}

/// Cameras also write `md5` and `SHA256`.
fn normalize_algorithm(value: &mut ParamValue<'_>) {
    let actual = value.as_escaped().replace('-', "");
    let is_same = |name: &&str| name.replace('-', "").eq_ignore_ascii_case(&actual);
    if let Some(name) = DIGEST_ALGORITHMS.into_iter().find(is_same) {
        *value = ParamValue::new(0, name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::SourceSpec;

    #[test]
    fn credentials_follow_a_redirect_only_to_the_same_host_with_tls() {
        let Ok(SourceSpec::Stream(source)) = SourceSpec::parse("https://me:x@cam/a".as_ref())
        else {
            panic!("the URL was rejected");
        };
        let (challenge, _) = Head::parse(b"HTTP/1.1 401\nWWW-Authenticate: Basic\n\n").unwrap();
        for (target, expected) in
            [("https://cam:8443/b", true), ("http://cam/b", false), ("https://other/b", false)]
        {
            let (mut authenticator, url) = (Authenticator::new(&source), target.parse().unwrap());
            authenticator.accept_challenge(source.with_secrets(), &challenge).unwrap();
            authenticator.confirm_credentials();
            assert_eq!(authenticator.get_authorization(&url, "GET", "/b").is_some(), expected);
            assert_eq!(authenticator.accept_challenge(&url, &challenge).is_ok(), expected);
            assert_eq!(authenticator.add_credentials(url).password().is_some(), expected);
        }
    }
}
