//! Signs and verifies attestations, each a compact JWS with EdDSA.

use crate::model::{json::to_text, plugin::Digest};
use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::Serialize;
use serde_json::{Value, json};

pub struct AttestationSigner(SigningKey);

impl AttestationSigner {
    pub fn new(secret_key: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(secret_key))
    }

    fn encode_public_key(&self) -> String {
        BASE64URL.encode(self.0.verifying_key())
    }

    /// The key's RFC 7638 thumbprint.
    fn compute_key_id(&self) -> String {
        let canonical_key = format!(
            r#"{{"crv":"Ed25519","kty":"OKP","x":"{}"}}"#,
            self.encode_public_key()
        );
        BASE64URL.encode(Digest::hash_bytes(canonical_key).0)
    }

    /// The public key as a JWK set.
    pub fn build_key_set(&self) -> Value {
        json!({"keys": [{
            "kty": "OKP",
            "crv": "Ed25519",
            "alg": "EdDSA",
            "use": "sig",
            "kid": self.compute_key_id(),
            "x": self.encode_public_key(),
        }]})
    }

    pub fn sign_claims(&self, claims: &impl Serialize) -> String {
        let header = json!({"alg": "EdDSA", "kid": self.compute_key_id()});
        let signed_text = format!(
            "{}.{}",
            BASE64URL.encode(to_text(&header)),
            BASE64URL.encode(to_text(claims))
        );
        let signature = self.0.sign(signed_text.as_bytes());
        format!("{signed_text}.{}", BASE64URL.encode(signature.to_bytes()))
    }
}

fn decode_part(part: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64URL.decode(part).ok()?).ok()
}

/// Returns the claims of `attestation`, if a key in `key_set` signed it.
pub fn verify_attestation(attestation: &str, key_set: &Value) -> Result<Value> {
    let [header, claims, signature] = attestation.split('.').collect::<Vec<_>>()[..] else {
        bail!("the attestation is not a compact JWS");
    };
    let key_id =
        decode_part(header).context("the attestation's header cannot be read")?["kid"].take();
    let mut keys = key_set["keys"].as_array().into_iter().flatten();
    let key = keys
        .find(|key| key["kid"] == key_id)
        .context("the key set has no key with the attestation's `kid`")?;
    let key = VerifyingKey::try_from(&*BASE64URL.decode(key["x"].as_str().unwrap_or_default())?)?;
    let signature = BASE64URL
        .decode(signature)
        .ok()
        .and_then(|bytes| Signature::from_slice(&bytes).ok());
    let signed_text = format!("{header}.{claims}");
    let is_valid = signature.is_some_and(|signature| {
        key.verify_strict(signed_text.as_bytes(), &signature)
            .is_ok()
    });
    ensure!(is_valid, "the attestation's signature does not verify");
    decode_part(claims).context("the attestation's claims cannot be read")
}
