//! Tenants' data keys. A key never changes, so it is read once.

use crate::{
    crypto::{DataKey, Keyring, ValueLocation},
    model::id::TenantId,
    store::{
        ReadConnection,
        error::{Result, StoreError},
        sql::sql,
    },
};
use bytes::Bytes;
use parking_lot::RwLock;
use std::{collections::HashMap, sync::Arc};

pub struct DataKeyCache {
    pub keyring: Arc<Keyring>,
    keys: RwLock<HashMap<TenantId, Arc<DataKey>>>,
}

impl DataKeyCache {
    pub fn new(keyring: Arc<Keyring>) -> Self {
        Self {
            keyring,
            keys: RwLock::default(),
        }
    }
}

/// The keys of the tenants that a statement touches.
#[derive(Default)]
pub struct DataKeys(HashMap<TenantId, Arc<DataKey>>);

impl std::ops::Index<TenantId> for DataKeys {
    type Output = DataKey;

    fn index(&self, tenant: TenantId) -> &DataKey {
        &self.0[&tenant]
    }
}

/// The error names `location`.
pub fn decrypt_column(key: &DataKey, location: ValueLocation, ciphertext: &[u8]) -> Result<Bytes> {
    key.decrypt_value(location, ciphertext).ok_or_else(|| {
        let column = <&str>::from(location);
        StoreError::InvalidData(format!("the stored {column} does not decrypt"))
    })
}

impl ReadConnection {
    pub(super) fn get_key_cache(&self) -> Result<Arc<DataKeyCache>> {
        self.connection.data_keys.clone().ok_or_else(|| {
            StoreError::InvalidStatement("the store was opened without the secret key".into())
        })
    }

    /// Never call it for a tenant whose creation is uncommitted: its id may be allocated again.
    pub async fn get_data_key(&mut self, tenant: TenantId) -> Result<Arc<DataKey>> {
        let cache = self.get_key_cache()?;
        if let Some(key) = cache.keys.read().get(&tenant) {
            return Ok(key.clone());
        }
        let text = "SELECT data_key FROM tenants WHERE id = ? AND data_key IS NOT NULL";
        let wrapped: Bytes = self.fetch_value(sql!(text, tenant), "data_key").await?;
        let key = DataKey::from_wrapped(&cache.keyring, &wrapped).map_err(|_| {
            StoreError::InvalidData(format!(
                "the data key of tenant {} does not decrypt with this secret key",
                tenant.0
            ))
        })?;
        let key = Arc::new(key);
        cache.keys.write().insert(tenant, key.clone());
        Ok(key)
    }

    pub(super) async fn get_data_keys(&mut self, mut tenants: Vec<TenantId>) -> Result<DataKeys> {
        tenants.dedup();
        let mut keys = DataKeys::default();
        for tenant in tenants {
            keys.0.insert(tenant, self.get_data_key(tenant).await?);
        }
        Ok(keys)
    }
}
