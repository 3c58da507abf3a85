//! Sessions of the console and the portal. A session is a row in the store, and an encrypted token
//! with its id and its key's hash. Deleting the row ends the session on every node, and so does
//! revoking the key.

use crate::{
    auth::{Authenticator, Consistency},
    crypto::Keyring,
    error::Result,
    model::key::{KeyHash, Scope},
    platform::clock::Clock,
    store::Store,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Session {
    id: [u8; 16],
    key_hash: [u8; 32],
}

/// A key that may start a session. It is not a principal, so that a session cannot prolong itself.
pub struct SessionKey(KeyHash);

pub struct SessionService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub keyring: Arc<Keyring>,
    pub authenticator: Arc<Authenticator>,
}

impl SessionService {
    pub async fn authenticate_key(&self, key: KeyHash) -> Result<SessionKey> {
        self.authenticator
            .authenticate_key(key, None, Consistency::Latest)
            .await?
            .require_scope(Scope::Read)?;
        Ok(SessionKey(key))
    }

    /// Returns the session's token. The session of `replaced_token` is deleted, since nothing could
    /// sign it out afterwards.
    pub async fn create_session(
        &self,
        SessionKey(key): SessionKey,
        replaced_token: Option<&str>,
    ) -> Result<String> {
        let session = Session {
            id: rand::random(),
            key_hash: key.0,
        };
        let mut transaction = self.store.begin_write().await?;
        if let Some(replaced) = replaced_token.and_then(|token| self.decrypt_token(token)) {
            transaction.delete_session(&replaced.id).await?;
        }
        transaction
            .insert_session(
                &session.id,
                self.clock.read_steady_time() + SESSION_LIFETIME,
            )
            .await?;
        transaction.commit_transaction().await?;
        Ok(URL_SAFE_NO_PAD.encode(self.keyring.encrypt_json(&session)))
    }

    /// `None` if the token is invalid, or its session has expired or was deleted.
    pub async fn find_session_key(&self, token: &str) -> Result<Option<KeyHash>> {
        let Some(session) = self.decrypt_token(token) else {
            return Ok(None);
        };
        let expires_at = self
            .store
            .acquire_reader()
            .await?
            .get_session_expiry(&session.id)
            .await?;
        let is_live =
            expires_at.is_some_and(|expires_at| expires_at > self.clock.read_steady_time());
        Ok(is_live.then_some(KeyHash(session.key_hash)))
    }

    pub async fn delete_session(&self, token: &str) -> Result<()> {
        let Some(session) = self.decrypt_token(token) else {
            return Ok(());
        };
        let mut transaction = self.store.begin_write().await?;
        transaction.delete_session(&session.id).await?;
        Ok(transaction.commit_transaction().await?)
    }

    fn decrypt_token(&self, token: &str) -> Option<Session> {
        self.keyring
            .decrypt_json(&URL_SAFE_NO_PAD.decode(token).ok()?)
            .ok()
    }
}
