//! HTTP Digest authentication (RFC 7616) with MD5, the one algorithm that every browser supports.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use md5::Md5;
use pisight_pipeline::access::{Account, Credentials};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Bounds the time in which a captured request can be replayed.
const NONCE_LIFETIME: Duration = Duration::from_secs(300);

/// Issues stateless nonces, each of which contains its signed timestamp.
pub(super) struct NonceIssuer {
    key: [u8; 32],
    start: Instant,
}

impl NonceIssuer {
    pub fn new() -> std::io::Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(std::io::Error::other)?;
        Ok(Self { key, start: Instant::now() })
    }

    pub fn issue_nonce(&self) -> String {
        self.sign_timestamp(self.start.elapsed().as_secs())
    }

    pub fn is_fresh(&self, nonce: &str) -> bool {
        nonce.split_once('-').and_then(|(seconds, _)| seconds.parse().ok()).is_some_and(|seconds| {
            let age = self.start.elapsed().saturating_sub(Duration::from_secs(seconds));
            age < NONCE_LIFETIME && is_equal_in_constant_time(nonce, &self.sign_timestamp(seconds))
        })
    }

    fn sign_timestamp(&self, seconds: u64) -> String {
        let signature = Sha256::new().chain_update(self.key).chain_update(seconds.to_le_bytes());
        format!("{seconds}-{}", hex::encode(&signature.finalize()[..16]))
    }
}

/// Returns the nonce in `parameters` if their `response` is valid for `method` and `uri`.
pub(super) fn verify_response<'a>(
    Account { user, password, .. }: Account,
    method: &str,
    uri: &str,
    parameters: &'a str,
) -> Option<&'a str> {
    let fields = parse_parameters(parameters)?;
    let get_field = |name: &str| fields.get(name).copied();
    let hash_parts = |parts: &[&str]| hex::encode(Md5::digest(parts.join(":")));
    let secret = hash_parts(&[user, Credentials::REALM, password]);
    let request = hash_parts(&[method, uri]);
    let (nonce, count, cnonce) = (get_field("nonce")?, get_field("nc")?, get_field("cnonce")?);
    let expected = hash_parts(&[&secret, nonce, count, cnonce, "auth", &request]);
    is_equal_in_constant_time(get_field("response")?, &expected).then_some(nonce)
}

/// Hashes both values first, so that the timing does not reveal a length mismatch either.
pub(super) fn is_equal_in_constant_time(actual: impl AsRef<[u8]>, expected: &str) -> bool {
    Sha256::digest(actual).as_slice().ct_eq(Sha256::digest(expected).as_slice()).into()
}

/// Parses `name=value, name="value"`. No value that is verified can contain a quote.
fn parse_parameters(mut text: &str) -> Option<HashMap<&str, &str>> {
    let mut fields = HashMap::new();
    while let Some((name, rest)) = text.split_once('=') {
        let value;
        (value, text) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        fields.insert(name.trim_matches([',', ' ', '\t']), value.trim());
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_expired_and_forged_nonces() {
        let mut issuer = NonceIssuer::new().unwrap();
        let nonce = issuer.issue_nonce();
        assert!(issuer.is_fresh(&nonce));
        assert!(!NonceIssuer::new().unwrap().is_fresh(&nonce));
        issuer.start -= NONCE_LIFETIME;
        assert!(!issuer.is_fresh(&nonce));
        assert!(!issuer.is_fresh(&nonce.replacen("0-", "300-", 1)));
        assert!(issuer.is_fresh(&issuer.issue_nonce()));
    }
}
