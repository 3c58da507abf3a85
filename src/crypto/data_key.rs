//! A tenant's key, which encrypts and hashes its messages' content. It is stored encrypted by the
//! [`Keyring`], so a rotation of the secret key rewrites no payload.
//!
//! A ciphertext is an [`Encoding`] byte, a 24-byte nonce, and the output of XChaCha20-Poly1305.

use super::{
    CompressedBytes, Keyring,
    compression::{Encoding, decode_value},
};
use crate::{
    error::{Error, Result},
    model::{
        counters::ConfigVersion,
        id::{AttemptId, EndpointId, MessageId, SourceId},
        message::BodySlot,
        plugin::Digest,
    },
    platform::threads::run_cpu_bound,
};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use postern_cipher::{Nonce, Tag, encrypt_in_place, try_decrypt_in_place};
use sha2::Sha256;

const KEY_BYTES: usize = 32;
const NONCE_BYTES: usize = size_of::<Nonce>();
const TAG_BYTES: usize = size_of::<Tag>();

/// Where a ciphertext is stored. It is authenticated, so a ciphertext that was moved to another
/// row or column does not decrypt.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ValueLocation {
    Payload(MessageId),
    Details(MessageId),
    Body(MessageId, BodySlot),
    Snippet(AttemptId),
    Url(EndpointId, ConfigVersion),
    Refusal(SourceId),
}

impl ValueLocation {
    fn build_associated_data(self, encoding: Encoding) -> [u8; 26] {
        let (column, id, slot) = match self {
            Self::Payload(message) => (1, message.0, 0),
            Self::Details(message) => (2, message.0, 0),
            Self::Body(message, slot) => (3, message.0, slot.0),
            Self::Snippet(attempt) => (4, attempt.0, 0),
            Self::Url(endpoint, version) => (5, endpoint.0, version.0),
            Self::Refusal(source) => (6, source.0, 0),
        };
        let mut data = [0; 26];
        data[..2].copy_from_slice(&[encoding as u8, column]);
        data[2..18].copy_from_slice(&id.to_be_bytes());
        data[18..].copy_from_slice(&slot.to_be_bytes());
        data
    }
}

pub struct DataKey {
    cipher_key: [u8; KEY_BYTES],
    mac: Hmac<Sha256>,
}

impl DataKey {
    /// Returns a new key in the form in which it is stored.
    pub fn generate_wrapped(keyring: &Keyring) -> Vec<u8> {
        keyring.encrypt_bytes(&rand::random::<[u8; 2 * KEY_BYTES]>())
    }

    pub fn from_wrapped(keyring: &Keyring, wrapped: &[u8]) -> Result<Self> {
        Self::from_bytes(&keyring.decrypt_bytes(wrapped)?)
            .ok_or_else(|| Error::new_internal("a stored data key does not have 64 bytes"))
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (mac_key, cipher_key) = bytes.split_at_checked(KEY_BYTES)?;
        Some(Self {
            cipher_key: cipher_key.try_into().ok()?,
            mac: Hmac::new_from_slice(mac_key).ok()?,
        })
    }

    pub fn encrypt_value(&self, location: ValueLocation, value: &CompressedBytes) -> Vec<u8> {
        let nonce: Nonce = rand::random();
        let mut ciphertext = Vec::with_capacity(1 + NONCE_BYTES + value.encoded.len() + TAG_BYTES);
        ciphertext.push(value.encoding as u8);
        ciphertext.extend_from_slice(&nonce);
        ciphertext.extend_from_slice(&value.encoded);
        let associated_data = location.build_associated_data(value.encoding);
        let content = &mut ciphertext[1 + NONCE_BYTES..];
        let tag = run_cpu_bound(content.len(), || {
            encrypt_in_place(&self.cipher_key, &nonce, &associated_data, content)
        });
        ciphertext.extend_from_slice(&tag);
        ciphertext
    }

    /// `None` if `ciphertext` was changed, or made for another location or with another key.
    pub fn decrypt_value(&self, location: ValueLocation, ciphertext: &[u8]) -> Option<Bytes> {
        let (encoding, rest) = ciphertext.split_first()?;
        let encoding = Encoding::from_repr(*encoding)?;
        let (nonce, rest) = rest.split_first_chunk()?;
        let (encrypted, tag) = rest.split_last_chunk()?;
        let associated_data = location.build_associated_data(encoding);
        let mut encoded = encrypted.to_vec();
        let is_authentic = run_cpu_bound(encoded.len(), || {
            try_decrypt_in_place(&self.cipher_key, nonce, &associated_data, &mut encoded, tag)
        });
        if !is_authentic {
            return None;
        }
        decode_value(encoding, encoded).map(Bytes::from)
    }

    pub fn encrypt_text(&self, location: ValueLocation, text: String) -> Vec<u8> {
        self.encrypt_value(location, &CompressedBytes::new(text))
    }

    pub fn decrypt_text(&self, location: ValueLocation, ciphertext: &[u8]) -> Option<String> {
        String::from_utf8(self.decrypt_value(location, ciphertext)?.into()).ok()
    }

    /// A hash that cannot be tested against a guess without this key. `purpose` separates its uses.
    pub fn hash_value(&self, purpose: &str, value: &[u8]) -> Digest {
        let mac = self.mac.clone().chain_update(purpose).chain_update([0]);
        Digest(mac.chain_update(value).finalize().into_bytes().into())
    }

    /// `digest` is the plain hash of a correlation key, which is what format 1 stores.
    pub fn hash_correlation(&self, digest: Digest) -> Digest {
        self.hash_value("correlation", &digest.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const LOCATION: ValueLocation = ValueLocation::Body(MessageId(7), BodySlot(1));

    fn build_key(seed: u8) -> DataKey {
        DataKey::from_bytes(&[seed; 2 * KEY_BYTES]).unwrap()
    }

    #[test]
    fn a_value_decrypts_unchanged_and_no_changed_ciphertext_does() {
        let key = build_key(1);
        let mut rng = StdRng::seed_from_u64(14);
        for length in 0..600 {
            let max_byte = [1, 16, 255][length % 3];
            let value = Bytes::from_iter((0..length).map(|_| rng.random_range(0..=max_byte)));
            let mut ciphertext = key.encrypt_value(LOCATION, &CompressedBytes::new(value.clone()));
            assert!(ciphertext.len() <= length + 1 + NONCE_BYTES + TAG_BYTES);
            assert_eq!(key.decrypt_value(LOCATION, &ciphertext), Some(value));

            let index = rng.random_range(0..ciphertext.len());
            assert_eq!(key.decrypt_value(LOCATION, &ciphertext[..index]), None);
            ciphertext[index] ^= rng.random_range(1..=255);
            assert_eq!(key.decrypt_value(LOCATION, &ciphertext), None);
        }
    }

    #[test]
    fn a_ciphertext_decrypts_only_at_its_location_and_with_its_key() {
        let ciphertext = build_key(1).encrypt_value(LOCATION, &CompressedBytes::new("value"));
        for location in [
            ValueLocation::Body(MessageId(8), BodySlot(1)),
            ValueLocation::Body(MessageId(7), BodySlot(2)),
            ValueLocation::Payload(MessageId(7)),
        ] {
            assert_eq!(build_key(1).decrypt_value(location, &ciphertext), None);
        }
        assert_eq!(build_key(2).decrypt_value(LOCATION, &ciphertext), None);
    }

    #[test]
    fn a_repetitive_value_is_stored_compressed() {
        let value = CompressedBytes::new("value".repeat(1000));
        assert!(build_key(1).encrypt_value(LOCATION, &value).len() < 100);
    }

    #[test]
    fn a_hash_depends_on_its_key_and_purpose() {
        let hash = build_key(1).hash_value("a", b"b");
        assert_eq!(hash, build_key(1).hash_value("a", b"b"));
        assert_ne!(hash, build_key(2).hash_value("a", b"b"));
        assert_ne!(hash, build_key(1).hash_value("ab", b""));
    }
}
