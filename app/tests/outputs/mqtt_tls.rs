//! `mqtts://`: certificate authorities, defective certificates and pinning.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection};

use crate::mqtt::{
    create_publisher_command, start_broker, start_subscriber, wait_for_latest_payload,
};
use crate::support::{ChildProcess, find_free_port, run_expecting_success};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const ISSUER: &str = "-CA authority.pem -CAkey authority.key";
const NOT_CA: &str = "-addext basicConstraints=CA:FALSE";

fn run_openssl(directory: &Path, arguments: &str) -> String {
    run_expecting_success(
        Command::new("openssl").args(arguments.split_whitespace()).current_dir(directory),
    )
}

/// Writes `NAME.pem` and `NAME.key`.
fn create_certificate(directory: &Path, name: &str, options: &str) {
    let files = format!("-subj /CN={name} -keyout {name}.key -out {name}.pem");
    run_openssl(directory, &format!("req -x509 {NEW_KEY} {files} {options}"));
}

fn read_fingerprint(directory: &Path, name: &str) -> String {
    let line = run_openssl(directory, &format!("x509 -in {name}.pem -noout -fingerprint -sha256"));
    line.trim().rsplit('=').next().unwrap().to_owned()
}

fn format_listener(name: &str, port: u16) -> String {
    format!("listener {port} 127.0.0.1\ncertfile {name}.pem\nkeyfile {name}.key\n")
}

fn start_client(directory: &Path, user: &str, port: u16, options: [&str; 2]) -> ChildProcess {
    ChildProcess::start(
        create_publisher_command(directory, &format!("mqtts://{user}@127.0.0.1:{port}"))
            .args(options),
    )
}

#[test]
fn tls_requires_a_trusted_certificate_and_a_valid_password() {
    let (directory, port, tls_port) =
        (tempfile::tempdir().unwrap(), find_free_port(), find_free_port());
    let directory = directory.path();
    create_certificate(directory, "authority", "");
    create_certificate(directory, "untrusted", "");
    let options = format!("{ISSUER} {NOT_CA} -addext subjectAltName=IP:127.0.0.1");
    create_certificate(directory, "broker", &options);
    let _broker = start_broker(directory, port, &format_listener("broker", tls_port));
    let listener = start_subscriber(port);
    let start = |user, ca_file| start_client(directory, user, tls_port, ["--mqtt-ca", ca_file]);

    start("camera", "untrusted.pem").wait_for_log("certificate: its issuer is not trusted", 1);
    start("nobody", "authority.pem").wait_for_log("rejected the credentials", 1);
    let mut run = start("camera", "authority.pem");
    wait_for_latest_payload(&listener, "availability", "online");
    run.stop();
    wait_for_latest_payload(&listener, "availability", "offline");
}

#[test]
fn defective_certificate_is_described_and_can_be_pinned() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    create_certificate(directory, "authority", "");
    create_certificate(directory, "self-signed", NOT_CA);
    create_certificate(directory, "unnamed", &format!("{ISSUER} {NOT_CA}"));
    // Version 1 before OpenSSL 3.2, and version 3 with no subjectAltName since.
    run_openssl(directory, &format!("req {NEW_KEY} -subj /CN=bare -keyout bare.key -out bare.csr"));
    run_openssl(directory, &format!("x509 -req -in bare.csr {ISSUER} -out bare.pem"));
    let cases = [
        ("authority", "it is self-signed and marked as a certificate authority"),
        ("self-signed", "it is self-signed;"),
        ("unnamed", "has no subjectAltName"),
        ("bare", "has no subjectAltName"),
    ];
    for (name, defect) in cases {
        let port = find_free_port();
        let _broker = start_broker(directory, find_free_port(), &format_listener(name, port));
        let start = |options| start_client(directory, "camera", port, options);
        let fingerprint = read_fingerprint(directory, name);
        let hint = format!("--mqtt-fingerprint {}", fingerprint.replace(':', "").to_lowercase());
        let mut rejected = start(["--mqtt-ca", "authority.pem"]);
        rejected.wait_for_log(&hint, 1);
        assert!(rejected.stderr().contains(defect), "{name}");
        drop(rejected);
        start(["--mqtt-fingerprint", &fingerprint]).wait_for_log("publishing to", 1);
        if name == "authority" {
            let other = read_fingerprint(directory, "unnamed");
            start_client(directory, "camera", port, ["--mqtt-fingerprint", &other])
                .wait_for_log("it is not the pinned certificate", 1);
        }
    }
}

/// mosquitto does not start with a key that does not match, so this server is rustls.
#[test]
fn pinned_certificate_requires_matching_private_key() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    std::fs::write(directory.join("secret"), "unused").unwrap();
    create_certificate(directory, "broker", "");
    create_certificate(directory, "other", "");
    let certificate = CertificateDer::from_pem_file(directory.join("broker.pem")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, pin) =
        (listener.local_addr().unwrap().port(), read_fingerprint(directory, "broker"));
    let _client = start_client(directory, "camera", port, ["--mqtt-fingerprint", &pin]);
    // The client reconnects after each case.
    for version in [&rustls::version::TLS12, &rustls::version::TLS13] {
        for (key_file, is_accepted) in [("other.key", false), ("broker.key", true)] {
            let builder = ServerConfig::builder_with_provider(crate::tls::create_crypto_provider());
            let builder = builder.with_protocol_versions(&[version]).unwrap();
            let key = PrivateKeyDer::from_pem_file(directory.join(key_file)).unwrap();
            let key = builder.crypto_provider().key_provider.load_private_key(key).unwrap();
            let resolver =
                SingleCertAndKey::from(CertifiedKey::new(vec![certificate.clone()], key));
            let config = builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver));
            let mut server = ServerConnection::new(Arc::new(config)).unwrap();
            let result = server.complete_io(&mut listener.accept().unwrap().0);
            assert_eq!(result.is_ok(), is_accepted, "{version:?} with {key_file}: {result:?}");
        }
    }
}
