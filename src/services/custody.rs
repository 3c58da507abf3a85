//! The chain of custody: what was sent for an event, signed so that anyone can verify it offline.

use super::events::get_accessible_event;
use crate::{
    auth::{Authorized, ManageEndpoints},
    crypto::{
        Keyring,
        attestation::{AttestationSigner, verify_attestation},
    },
    error::Result,
    model::{
        attempt::{Attempt, StoredReceipt},
        counters::CatalogueVersion,
        event::Event,
        id::{EndpointId, EventId},
        plugin::Digest,
        time::Time,
    },
    store::{IdRange, ReceiptFilter, Store},
};
use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::Value;
use std::sync::Arc;
use utoipa::ToSchema;

const PLATFORM_SIGNATURE_PREFIX: &str = "dalp-platform:";
const MAX_RECEIPTS: usize = 1 << 20;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hop {
    stage: &'static str,
    content_hash: Digest,
    signed_by: EndpointId,
    /// The URL that was called, without credentials or query. Absent in attempts made by 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    recorded_at: Time,
}

/// What the attestation covers.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Attested)]
pub struct AttestedClaims {
    evt_id: EventId,
    endpoint_id: EndpointId,
    hops: Vec<Hop>,
    merkle_root: String,
    receipts: Vec<StoredReceipt>,
    #[schema(value_type = Option<i64>)]
    catalogue_version: Option<CatalogueVersion>,
    /// Of the family and the transform that shaped the body.
    plugin_digests: Vec<Digest>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChainOfCustody {
    #[serde(flatten)]
    claims: AttestedClaims,
    /// A label, not a signature: the attestation is the proof.
    platform_signature: String,
    /// A compact JWS (EdDSA) over the other members. Its key is at `/.well-known/jwks.json`.
    attestation: String,
}

impl AttestedClaims {
    /// `attempts` are the successful ones. They and `receipts` have the oldest first.
    fn new(event: &Event, attempts: &[Attempt], mut receipts: Vec<StoredReceipt>) -> Self {
        receipts.retain(|receipt| {
            attempts
                .iter()
                .any(|attempt| attempt.id == receipt.delivery_id)
        });
        let build_hop = |attempt: &Attempt| {
            Some(Hop {
                stage: "dispatch-attempt",
                content_hash: attempt.content_hash?,
                signed_by: event.endpoint,
                url: attempt.url.clone(),
                recorded_at: attempt.completed_at?,
            })
        };
        let hops: Vec<_> = attempts.iter().filter_map(build_hop).collect();
        let hashes: Vec<_> = hops
            .iter()
            .map(|hop| hop.content_hash.to_string())
            .collect();
        let family = event.shape.as_ref().and_then(|shape| shape.family);
        Self {
            evt_id: event.id,
            endpoint_id: event.endpoint,
            hops,
            merkle_root: hex::encode(Digest::hash_bytes(hashes.join(":")).0),
            receipts,
            catalogue_version: event.shape.as_ref().map(|shape| shape.catalogue_version),
            plugin_digests: family
                .into_iter()
                .chain(event.get_transform().map(|transform| transform.plugin))
                .collect(),
        }
    }
}

pub struct CustodyService {
    pub store: Arc<Store>,
    pub keyring: Arc<Keyring>,
    pub signer: Arc<AttestationSigner>,
}

impl CustodyService {
    pub async fn get_chain_of_custody(
        &self,
        principal: &Authorized<ManageEndpoints>,
        id: EventId,
    ) -> Result<ChainOfCustody> {
        let mut reader = self.store.acquire_reader().await?;
        let (event, _) = get_accessible_event(&mut reader, &self.keyring, principal, id).await?;
        let attempts = reader.list_successful_attempts(id).await?;
        let filter = ReceiptFilter {
            event: Some(id),
            ..ReceiptFilter::default()
        };
        let mut receipts = reader
            .list_receipts(
                event.tenant,
                &filter,
                IdRange {
                    low: 0,
                    high: u128::MAX,
                    limit: MAX_RECEIPTS,
                },
            )
            .await?;
        receipts.reverse();
        let claims = AttestedClaims::new(&event, &attempts, receipts);
        Ok(ChainOfCustody {
            platform_signature: format!("{PLATFORM_SIGNATURE_PREFIX}{}", claims.merkle_root),
            attestation: self.signer.sign_claims(&claims),
            claims,
        })
    }

    /// The public keys that verify attestations, as a JWK set.
    pub fn get_key_set(&self) -> Value {
        self.signer.build_key_set()
    }
}

/// Verifies a [`ChainOfCustody`] document against a key set, and returns its claims.
pub fn verify_chain_of_custody(document: &Value, key_set: &Value) -> anyhow::Result<Value> {
    let attestation = document["attestation"]
        .as_str()
        .context("the document has no `attestation`")?;
    let claims = verify_attestation(attestation, key_set)?;
    for (name, value) in claims.as_object().into_iter().flatten() {
        ensure!(
            document[name] == *value,
            "`{name}` differs from what was attested"
        );
    }
    let label = format!(
        "{PLATFORM_SIGNATURE_PREFIX}{}",
        claims["merkleRoot"].as_str().unwrap_or_default()
    );
    ensure!(
        document["platformSignature"] == label,
        "`platformSignature` differs from what was attested"
    );
    Ok(claims)
}
