//! TLS, for the model's download, MQTT and alerts.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but AWS-LC takes minutes more to build on a Pi"
)]
pub fn create_crypto_provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}
