//! Verifies the broker's certificate, against certificate authorities or a pinned fingerprint.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pisight_pipeline::certificate::CertificateFingerprint;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore,
    SignatureScheme,
};

/// What makes a broker's certificate trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrustSource<'a> {
    SystemAuthorities,
    /// A PEM file of certificate authorities.
    AuthorityFile(&'a Path),
    /// Exactly this certificate, whatever its issuer, names and validity period.
    Fingerprint(CertificateFingerprint),
}

/// The reason for rejecting a certificate, its fingerprint and a hint.
#[derive(Debug, thiserror::Error)]
#[error("invalid peer certificate: {0}")]
struct RejectedCertificate(String);

#[derive(Debug)]
struct BrokerVerifier {
    policy: Policy,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
enum Policy {
    Authorities(Arc<WebPkiServerVerifier>),
    Fingerprint(CertificateFingerprint),
}

pub(super) fn build_tls_config(trust: TrustSource) -> Result<ClientConfig> {
    let policy = match trust {
        TrustSource::Fingerprint(fingerprint) => Policy::Fingerprint(fingerprint),
        TrustSource::SystemAuthorities => {
            build_authority_policy(rustls_native_certs::load_native_certs().certs)?
        }
        TrustSource::AuthorityFile(path) => build_authority_policy(
            CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .with_context(|| format!("cannot read the certificates in {}", path.display()))?,
        )?,
    };
    let provider = crate::system::tls::create_crypto_provider();
    let algorithms = provider.signature_verification_algorithms;
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(BrokerVerifier { policy, algorithms }))
        .with_no_client_auth())
}

/// Formats a handshake error. rustls would print a [`RejectedCertificate`] in its `Debug` form.
pub(super) fn describe_handshake_error(error: &std::io::Error) -> String {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::Other(cause))) => cause.to_string(),
        _ => format!("the TLS handshake failed: {error}"),
    }
}

fn build_authority_policy(certificates: Vec<CertificateDer>) -> Result<Policy> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(!roots.is_empty(), "there is no certificate to trust; give a PEM file with --mqtt-ca");
    let provider = crate::system::tls::create_crypto_provider();
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
    Ok(Policy::Authorities(verifier))
}

impl ServerCertVerifier for BrokerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let actual = CertificateFingerprint::from_der(certificate);
        let reason = match &self.policy {
            Policy::Fingerprint(expected) if actual == *expected => {
                return Ok(ServerCertVerified::assertion());
            }
            Policy::Fingerprint(expected) => format!("it is not the pinned certificate {expected}"),
            Policy::Authorities(verifier) => {
                let result = verifier.verify_server_cert(
                    certificate,
                    intermediates,
                    name,
                    ocsp_response,
                    now,
                );
                let Err(Error::InvalidCertificate(error)) = result else { return result };
                describe_certificate_error(certificate, &error)
            }
        };
        let message =
            format!("{reason}; if it is your broker's, pin it with --mqtt-fingerprint {actual}");
        Err(CertificateError::Other(OtherError(Arc::new(RejectedCertificate(message)))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // rustls has no raw-key verification for TLS 1.2, where a scheme has several algorithms.
        let public_key = extract_public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&public_key)
            .map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        schemes
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let public_key = extract_public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &public_key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Uses webpki's trust anchor parser, the only one that accepts X.509 version 1. `openssl x509 -req`
/// before OpenSSL 3.2 writes that version.
fn extract_public_key(
    certificate: &CertificateDer,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let anchor = webpki::anchor_from_trusted_cert(certificate);
    anchor.map(|anchor| webpki::spki_for_anchor(&anchor)).map_err(|_| CertificateError::BadEncoding)
}

fn describe_certificate_error(certificate: &CertificateDer, error: &CertificateError) -> String {
    let parsed = webpki::EndEntityCert::try_from(certificate);
    let is_self_signed = parsed.as_ref().is_ok_and(|parsed| parsed.issuer() == parsed.subject());
    match error {
        _ if matches!(parsed, Err(webpki::Error::UnsupportedCertVersion)) => {
            "it is an X.509 version 1 certificate, which has no subjectAltName".into()
        }
        CertificateError::NotValidForNameContext { expected, presented }
            if presented.is_empty() =>
        {
            format!("it has no subjectAltName, and needs one for {}", expected.to_str())
        }
        CertificateError::UnknownIssuer | CertificateError::BadSignature if is_self_signed => {
            "it is self-signed".into()
        }
        CertificateError::UnknownIssuer => {
            "its issuer is not trusted (--mqtt-ca names a certificate authority)".into()
        }
        CertificateError::Other(OtherError(cause))
            if matches!(cause.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
        {
            let origin = if is_self_signed { "self-signed and " } else { "" };
            format!("it is {origin}marked as a certificate authority (CA:TRUE)")
        }
        other => other.to_string(),
    }
}
