//! Reads stored ciphertexts without the gateway's code, so that a test of erasure can see them.

use base64::{Engine, engine::general_purpose::STANDARD};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, aead::Aead};

const IDENTITY_ENCODING: u8 = 1;
const ZSTD_ENCODING: u8 = 2;
const NONCE_BYTES: usize = 24;
const TAG_BYTES: usize = 16;

pub struct DataKey(XChaCha20Poly1305);

impl DataKey {
    pub fn from_wrapped(secret_key: &str, wrapped: &[u8]) -> Self {
        let secret_key = STANDARD.decode(secret_key).unwrap();
        let (nonce, encrypted) = wrapped.split_first_chunk::<NONCE_BYTES>().unwrap();
        let cipher = XChaCha20Poly1305::new_from_slice(&secret_key).unwrap();
        let key = cipher.decrypt(&(*nonce).into(), encrypted).unwrap();
        Self(XChaCha20Poly1305::new_from_slice(&key[32..]).unwrap())
    }

    /// Does not authenticate `cell`, so the result is arbitrary unless this key encrypted it.
    pub fn decrypt_unauthenticated(&self, cell: &[u8]) -> Option<Vec<u8>> {
        let (encoding, rest) = cell.split_first()?;
        let (nonce, encrypted) = rest.split_first_chunk::<NONCE_BYTES>()?;
        let length = encrypted.len().checked_sub(TAG_BYTES)?;
        // Encrypting again with the same nonce removes the key stream.
        let encoded = self.0.encrypt(&(*nonce).into(), encrypted).unwrap();
        match *encoding {
            IDENTITY_ENCODING => Some(encoded[..length].to_vec()),
            ZSTD_ENCODING => zstd::decode_all(&encoded[..length]).ok(),
            _ => None,
        }
    }
}
