//! The secrets that all nodes share: the attestation signing key and the generated admin key.

use crate::{
    crypto::{Keyring, WRONG_SECRET_KEY},
    error::Result,
    model::{key::generate_key, secret::SecretText},
    store::WriteTransaction,
};
use anyhow::Context;
use serde::{Deserialize, Serialize};

/// Stored encrypted in the database.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub signing_key: [u8; 32],
    /// The generated key. `None` once `POSTERN_ADMIN_KEY` has retired it.
    pub(super) admin_key: Option<SecretText>,
}

impl Identity {
    /// Creates the identity of a new database. Retires the generated admin key if
    /// `has_configured_key`, and generates one if neither exists.
    pub async fn load_or_create(
        transaction: &mut WriteTransaction,
        keyring: &Keyring,
        has_configured_key: bool,
    ) -> anyhow::Result<Self> {
        let new_identity = Self {
            signing_key: rand::random(),
            admin_key: None,
        };
        let ciphertext = transaction
            .initialize_identity(&keyring.encrypt_json(&new_identity))
            .await?;
        let mut identity: Self = keyring
            .decrypt_json(&ciphertext)
            .ok()
            .context(WRONG_SECRET_KEY)?;
        if has_configured_key == identity.admin_key.is_some() {
            identity.admin_key = (!has_configured_key).then(generate_key);
            transaction
                .update_identity(&keyring.encrypt_replacement(&ciphertext, &identity))
                .await?;
        }
        Ok(identity)
    }

    /// Replaces the generated admin key in `transaction`, and returns the new one.
    pub(super) async fn rotate_admin_key(
        transaction: &mut WriteTransaction,
        keyring: &Keyring,
    ) -> Result<SecretText> {
        let ciphertext = transaction.lock_identity().await?;
        let admin_key = generate_key();
        let identity = Self {
            admin_key: Some(admin_key.clone()),
            ..keyring.decrypt_json(&ciphertext)?
        };
        transaction
            .update_identity(&keyring.encrypt_replacement(&ciphertext, &identity))
            .await?;
        Ok(admin_key)
    }
}
