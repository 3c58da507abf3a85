//! Verifies signatures and tokens for a source plugin, which cannot read the secrets itself.

use super::HostState;
use crate::{
    model::{plugin::Digest, secret::SecretText},
    sandbox::{
        OUTPUT_LIMIT,
        bindings::secrets::{self, Algorithm, KeyFormat, Part},
    },
};
use base64::{Engine as _, engine::general_purpose::STANDARD_NO_PAD};
use ed25519_dalek::{Signature, VerifyingKey};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::Sha256;
use subtle::{Choice, ConstantTimeEq};

/// The prefix of an Ed25519 public key. It is not confidential, so it is never used as an HMAC key
/// or a token.
const PUBLIC_KEY_PREFIX: &str = "whpk_";
const BASE64_SECRET_PREFIX: &str = "whsec_";
const MAX_ED25519_SIGNATURES: usize = 16;

/// Fails with the reason if a source's `secret` could never verify a request.
pub fn check_secret(secret: &str, uses_base64_keys: bool) -> Result<(), &'static str> {
    if secret.starts_with(PUBLIC_KEY_PREFIX) {
        if decode_public_key(secret).is_none() {
            return Err("`whpk_` must be followed by an Ed25519 public key in base64");
        }
    } else if uses_base64_keys && decode_base64_key(secret).is_none() {
        return Err(
            "this plugin needs the secret in base64, with or without `whsec_`: \
             copy it again from the provider",
        );
    }
    Ok(())
}

impl secrets::Host for HostState {
    fn verify_hmac(
        &mut self,
        algorithm: Algorithm,
        key_format: KeyFormat,
        content: Vec<Part>,
        signatures: Vec<Vec<u8>>,
    ) -> wasmtime::Result<bool> {
        self.uses_base64_keys |= matches!(key_format, KeyFormat::Base64);
        let mut has_match = Choice::from(0);
        for secret in self.iter_shared_secrets() {
            let key = match key_format {
                KeyFormat::Text => Some(secret.as_bytes().to_vec()),
                KeyFormat::Base64 => decode_base64_key(secret),
            };
            let Some(key) = key else { continue };
            for body in &self.request_bodies {
                let expected = match algorithm {
                    Algorithm::Sha1 => self.compute_mac::<Hmac<Sha1>>(&key, &content, body)?,
                    Algorithm::Sha256 => self.compute_mac::<Hmac<Sha256>>(&key, &content, body)?,
                };
                for signature in &signatures {
                    has_match |= signature.ct_eq(&expected);
                }
            }
        }
        Ok(has_match.into())
    }

    fn verify_ed25519(
        &mut self,
        content: Vec<Part>,
        signatures: Vec<Vec<u8>>,
    ) -> wasmtime::Result<bool> {
        let keys: Vec<_> = self
            .secrets
            .iter()
            .filter_map(|secret| decode_public_key(secret.expose_secret()))
            .collect();
        if keys.is_empty() {
            return Ok(false);
        }
        let signatures: Vec<_> = signatures
            .iter()
            .take(MAX_ED25519_SIGNATURES)
            .filter_map(|bytes| Signature::from_slice(bytes).ok())
            .collect();
        for body in &self.request_bodies {
            let signed_content = concatenate_parts(&content, body)?;
            for signature in &signatures {
                for key in &keys {
                    self.check_deadline()?;
                    if key.verify_strict(&signed_content, signature).is_ok() {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    fn verify_token(&mut self, token: String) -> wasmtime::Result<bool> {
        // Comparing digests keeps the comparison's duration independent of a secret's length.
        let token_digest = Digest::hash_bytes(&token);
        let mut has_match = Choice::from(0);
        for secret in self.iter_shared_secrets() {
            has_match |= Digest::hash_bytes(secret).0.ct_eq(&token_digest.0);
        }
        Ok(has_match.into())
    }
}

impl HostState {
    fn iter_shared_secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets
            .iter()
            .map(SecretText::expose_secret)
            .filter(|secret| !secret.starts_with(PUBLIC_KEY_PREFIX))
    }

    fn compute_mac<M: Mac + KeyInit>(
        &self,
        key: &[u8],
        content: &[Part],
        body: &[u8],
    ) -> wasmtime::Result<Vec<u8>> {
        let mut mac = M::new_from_slice(key)?;
        for part in content {
            // An epoch change does not interrupt host code, and `content` can repeat the body any
            // number of times.
            self.check_deadline()?;
            mac.update(resolve_part(part, body));
        }
        Ok(mac.finalize().into_bytes().to_vec())
    }
}

fn resolve_part<'a>(part: &'a Part, body: &'a [u8]) -> &'a [u8] {
    match part {
        Part::Bytes(bytes) => bytes,
        Part::Body => body,
    }
}

fn concatenate_parts(parts: &[Part], body: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let mut content = Vec::new();
    for part in parts {
        content.extend_from_slice(resolve_part(part, body));
        wasmtime::ensure!(
            content.len() <= OUTPUT_LIMIT,
            "the signed content is over {} MiB",
            OUTPUT_LIMIT >> 20
        );
    }
    Ok(content)
}

/// Accepts `text` with or without padding.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

fn decode_base64_key(secret: &str) -> Option<Vec<u8>> {
    let encoded = secret.strip_prefix(BASE64_SECRET_PREFIX).unwrap_or(secret);
    decode_base64(encoded).filter(|key| !key.is_empty())
}

fn decode_public_key(secret: &str) -> Option<VerifyingKey> {
    let bytes = decode_base64(secret.strip_prefix(PUBLIC_KEY_PREFIX)?)?;
    VerifyingKey::try_from(&bytes[..]).ok()
}
