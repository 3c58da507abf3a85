//! Signing secrets and the Standard Webhooks signature.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::{fmt, ops::RangeInclusive, str::FromStr};

const SECRET_PREFIXES: [&str; 2] = ["whsec_", "dalp_whsk_"];
const KEY_LENGTH_BYTES: RangeInclusive<usize> = 24..=64;

pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// An endpoint's signing secret. It can sign and verify, and cannot be printed or read back.
#[derive(Clone)]
pub struct Secret(pub(crate) Hmac<Sha256>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a secret is `whsec_` or `dalp_whsk_` followed by 24 to 64 bytes in base64")]
pub struct InvalidSecret;

impl FromStr for Secret {
    type Err = InvalidSecret;

    fn from_str(text: &str) -> Result<Self, InvalidSecret> {
        let encoded = SECRET_PREFIXES
            .iter()
            .find_map(|prefix| text.trim().strip_prefix(prefix))
            .ok_or(InvalidSecret)?;
        let key = BASE64.decode(encoded).map_err(|_| InvalidSecret)?;
        if !KEY_LENGTH_BYTES.contains(&key.len()) {
            return Err(InvalidSecret);
        }
        Hmac::new_from_slice(&key)
            .map(Self)
            .map_err(|_| InvalidSecret)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl Secret {
    /// One entry of the `webhook-signature` header, as Standard Webhooks defines it.
    pub fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> String {
        let digest = self
            .compute_mac(id, timestamp, body)
            .finalize()
            .into_bytes();
        let mut signature = String::from("v1,");
        BASE64.encode_string(digest, &mut signature);
        signature
    }

    pub(crate) fn compute_mac(&self, id: &str, timestamp: &str, body: &[u8]) -> Hmac<Sha256> {
        self.0
            .clone()
            .chain_update(id)
            .chain_update(".")
            .chain_update(timestamp)
            .chain_update(".")
            .chain_update(body)
    }
}
