//! Signed acknowledgements of deliveries.

use crate::Secret;
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The body of `POST /api/v2/webhook-receipts`: proof that a receiver received exactly these bytes.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Receipt {
    pub delivery_id: String,
    pub evt_id: String,
    pub endpoint_id: String,
    pub inner_event_hash: String,
    pub consumer_signature: String,
}

/// `sha256:` and the body's digest in hex.
pub fn content_hash(body: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(body)))
}

impl Receipt {
    /// Fills in `consumer_signature` from the other fields.
    #[must_use]
    pub fn signed(self, secret: &Secret) -> Self {
        let signature = self.compute_mac(secret).finalize().into_bytes();
        Self {
            consumer_signature: hex::encode(signature),
            ..self
        }
    }

    pub fn is_signed_by(&self, secret: &Secret) -> bool {
        hex::decode(&self.consumer_signature)
            .is_ok_and(|signature| self.compute_mac(secret).verify_slice(&signature).is_ok())
    }

    fn compute_mac(&self, secret: &Secret) -> Hmac<Sha256> {
        let signed_fields = [
            "dalp.whr.v1",
            &self.delivery_id,
            &self.endpoint_id,
            &self.evt_id,
            &self.inner_event_hash,
        ];
        secret.0.clone().chain_update(signed_fields.join("\n"))
    }
}
