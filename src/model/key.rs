//! API keys and what they may do.

use super::{
    id::{KeyId, TenantId},
    secret::SecretText,
    time::Time,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    ToSchema,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Publish,
    Receipts,
    Read,
    Manage,
    Consent,
    /// Reads `/metrics`, which covers every tenant. Only the admin key grants it.
    Metrics,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    pub id: KeyId,
    #[serde(skip)]
    pub tenant: TenantId,
    pub scopes: Vec<Scope>,
    pub consumer: Option<String>,
    pub description: Option<String>,
    pub expires_at: Option<Time>,
    pub created_at: Time,
}

impl Key {
    pub fn has_scope(&self, scope: Scope) -> bool {
        let is_listed = |scope| self.scopes.contains(&scope);
        match scope {
            Scope::Publish | Scope::Metrics => is_listed(scope) && self.consumer.is_none(),
            Scope::Read => is_listed(scope) || is_listed(Scope::Manage),
            Scope::Consent => {
                is_listed(scope) || is_listed(Scope::Manage) && self.consumer.is_none()
            }
            Scope::Receipts | Scope::Manage => is_listed(scope),
        }
    }
}

/// What is stored of a key. Keys are random, so a fast hash is enough.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash(pub [u8; 32]);

impl KeyHash {
    pub fn from_key(key: &str) -> Self {
        Self(Sha256::digest(key).into())
    }
}

pub fn generate_key() -> SecretText {
    format!("pk_{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())).into()
}
