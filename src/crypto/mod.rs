//! Encryption of stored secrets and payloads, signed attestations, and the TLS provider.

pub mod attestation;
mod compression;
mod data_key;
mod keyring;

pub use compression::CompressedBytes;
pub use data_key::{DataKey, ValueLocation};
pub use keyring::{Keyring, SECRET_KEY_FILE, WRONG_SECRET_KEY};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds wherever Rust and a C compiler do"
)]
pub fn get_tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Call it before building an HTTP client. A second call does nothing.
pub fn install_tls_provider() {
    _ = get_tls_provider().install_default();
}
