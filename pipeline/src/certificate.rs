//! Pinning of a TLS certificate that no certificate authority has signed.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

/// The SHA-256 digest of a certificate's DER encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CertificateFingerprint([u8; 32]);

impl CertificateFingerprint {
    /// Computes the fingerprint of a DER-encoded certificate.
    pub fn from_der(certificate: &[u8]) -> Self {
        Self(Sha256::digest(certificate).into())
    }
}

impl FromStr for CertificateFingerprint {
    type Err = &'static str;

    /// Accepts 64 hexadecimal digits, also as `openssl x509 -fingerprint -sha256` prints them.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.rsplit('=').next().unwrap_or(text).trim().replace([':', ' '], "");
        let mut digest = [0; 32];
        hex::decode_to_slice(digits, &mut digest)
            .map(|()| Self(digest))
            .map_err(|_| "expected the 64 hexadecimal digits of a SHA-256 fingerprint")
    }
}

impl fmt::Display for CertificateFingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_own_and_openssl_formats() {
        let expected = CertificateFingerprint::from_der(b"abc");
        let pairs: Vec<_> = expected.0.iter().map(|byte| format!("{byte:02X}")).collect();
        assert_eq!(expected.to_string().parse(), Ok(expected));
        assert_eq!(format!("sha256 Fingerprint={}", pairs.join(":")).parse(), Ok(expected));
        assert!(pairs[..20].join(":").parse::<CertificateFingerprint>().is_err());
    }
}
