//! The admin key that this node accepts, and the file that tells it to the operator.

use super::Identity;
use crate::{
    config::Config,
    crypto::Keyring,
    error::{Error, Result},
    model::{key::KeyHash, secret::SecretText},
    platform::files,
    store::{Store, WriteTransaction},
};
use anyhow::Context;
use parking_lot::RwLock;
use std::{io, path::PathBuf, sync::Arc};

pub const ADMIN_KEY_FILE: &str = "admin.key";

pub struct AdminKey {
    store: Arc<Store>,
    keyring: Arc<Keyring>,
    file_path: PathBuf,
    /// It comes from `POSTERN_ADMIN_KEY`, and so never changes.
    is_configured: bool,
    /// `None` if another node has retired the generated key and this node has none configured.
    hash: RwLock<Option<KeyHash>>,
    /// Keeps a slow refresh from restoring a key that a later one has replaced.
    refresh_lock: tokio::sync::Mutex<()>,
}

fn hash_key(key: &SecretText) -> KeyHash {
    KeyHash::from_key(key.expose_secret())
}

impl AdminKey {
    pub fn new(
        store: Arc<Store>,
        keyring: Arc<Keyring>,
        identity: &Identity,
        config: &Config,
    ) -> anyhow::Result<Self> {
        let admin_key = Self {
            store,
            keyring,
            file_path: config.data_dir.join(ADMIN_KEY_FILE),
            is_configured: config.admin_key.is_some(),
            hash: RwLock::new(
                config
                    .admin_key
                    .as_ref()
                    .or(identity.admin_key.as_ref())
                    .map(hash_key),
            ),
            refresh_lock: tokio::sync::Mutex::default(),
        };
        admin_key.update_file(identity)?;
        Ok(admin_key)
    }

    pub fn is_configured(&self) -> bool {
        self.is_configured
    }

    pub fn matches_hash(&self, hash: KeyHash) -> bool {
        *self.hash.read() == Some(hash)
    }

    /// Returns the new key, which this node accepts after the commit and [`Self::refresh_key`].
    pub async fn rotate_key(&self, transaction: &mut WriteTransaction) -> Result<SecretText> {
        Identity::rotate_admin_key(transaction, &self.keyring).await
    }

    /// Reads the generated key again, which any node may have rotated or retired.
    pub async fn refresh_key(&self) -> Result<()> {
        if self.is_configured {
            return Ok(());
        }
        let mut reader = self.store.acquire_reader().await?;
        let _guard = self.refresh_lock.lock().await;
        let identity: Identity = self.keyring.decrypt_json(&reader.get_identity().await?)?;
        let new_hash = identity.admin_key.as_ref().map(hash_key);
        let old_hash = std::mem::replace(&mut *self.hash.write(), new_hash);
        if new_hash != old_hash {
            self.update_file(&identity)
                .map_err(|error| Error::new_internal(format!("{error:#}")))?;
        }
        Ok(())
    }

    /// Writes the generated key to the file, or deletes the file if that key is retired.
    fn update_file(&self, identity: &Identity) -> anyhow::Result<()> {
        let path = &self.file_path;
        let result = match identity.admin_key.as_ref().map(SecretText::expose_secret) {
            Some(key) if files::read_text(path).is_ok_and(|text| text.trim() == key) => Ok(()),
            Some(key) => files::write_private(path, format!("{key}\n").as_bytes()),
            None => match std::fs::remove_file(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                result => result,
            },
        };
        result.with_context(|| format!("cannot update {}", path.display()))
    }
}
