//! Who is calling, and what they may do.

mod admin_key;
mod identity;
mod permission;
mod principal;

pub use admin_key::{ADMIN_KEY_FILE, AdminKey};
pub use identity::Identity;
pub use permission::*;
pub use principal::Principal;

use crate::{
    config_cache::{TenantCache, build_tenant_not_found},
    error::{Error, ErrorCode, Result},
    model::{
        counters::ConfigVersion,
        key::{Key, KeyHash},
        tenant::DEFAULT_SLUG,
    },
    platform::clock::Clock,
    store::Store,
};
use quick_cache::sync::Cache;
use std::sync::Arc;

const MAX_CACHED_KEYS: usize = 100_000;

/// How recent a principal's key and snapshot must be on a shared database.
#[derive(Clone, Copy, PartialEq)]
pub enum Consistency {
    /// Enough for a publish, whose commit checks the snapshot's version.
    Cached,
    /// With every change already made on any node.
    Latest,
}

/// Valid for one version of its tenant: revoking a key changes the version.
#[derive(Clone)]
struct CachedKey {
    key: Arc<Key>,
    config_version: ConfigVersion,
}

pub struct Authenticator {
    store: Arc<Store>,
    clock: Arc<Clock>,
    tenants: Arc<TenantCache>,
    admin_key: Arc<AdminKey>,
    keys: Cache<KeyHash, CachedKey>,
}

pub fn build_unauthorized_error() -> Error {
    let detail = "send a valid key as `Authorization: Bearer KEY`; this one is missing, wrong, \
        expired or revoked";
    Error::new(ErrorCode::Unauthorized, detail)
}

impl Authenticator {
    pub fn new(
        store: Arc<Store>,
        clock: Arc<Clock>,
        tenants: Arc<TenantCache>,
        admin_key: Arc<AdminKey>,
    ) -> Self {
        Self {
            store,
            clock,
            tenants,
            admin_key,
            keys: Cache::new(MAX_CACHED_KEYS),
        }
    }

    /// `slug` names the tenant to act in. Only the admin key has a choice.
    pub async fn authenticate_key(
        &self,
        hash: KeyHash,
        slug: Option<&str>,
        consistency: Consistency,
    ) -> Result<Principal> {
        let uses_cache = consistency == Consistency::Cached || !self.store.is_shared();
        if !self.admin_key.matches_hash(hash) {
            if let Some(principal) = self.find_tenant_principal(hash, uses_cache).await? {
                if slug.is_some_and(|slug| slug != principal.tenant.settings.slug) {
                    let detail = "only the admin key can act in another tenant: remove the \
                        Postern-Tenant header";
                    return Err(Error::new_forbidden(detail));
                }
                return Ok(principal);
            }
            if self.store.is_shared() {
                // It may be an admin key that another node has just generated.
                Box::pin(self.admin_key.refresh_key()).await?;
            }
            if !self.admin_key.matches_hash(hash) {
                return Err(build_unauthorized_error());
            }
        }
        self.get_admin_principal(slug.unwrap_or(DEFAULT_SLUG), uses_cache)
            .await
    }

    async fn get_admin_principal(&self, slug: &str, uses_cache: bool) -> Result<Principal> {
        if uses_cache && let Some(tenant) = self.tenants.get_cached_by_slug(slug) {
            return Ok(Principal { tenant, key: None });
        }
        let row = self
            .store
            .acquire_reader()
            .await?
            .find_tenant_by_slug(slug)
            .await?;
        let row = row.ok_or_else(build_tenant_not_found)?;
        Ok(Principal {
            tenant: self.tenants.get_at_version(row.id, row.version).await?,
            key: None,
        })
    }

    /// `None` if the key is unknown or has expired.
    async fn find_tenant_principal(
        &self,
        hash: KeyHash,
        uses_cache: bool,
    ) -> Result<Option<Principal>> {
        let principal = if uses_cache && let Some(principal) = self.get_cached_principal(hash) {
            Some(principal)
        } else {
            self.load_principal(hash).await?
        };
        let is_expired = |expires_at| expires_at <= self.clock.read_wall_time();
        Ok(principal.filter(|principal| !principal.get_expiry().is_some_and(is_expired)))
    }

    fn get_cached_principal(&self, hash: KeyHash) -> Option<Principal> {
        let CachedKey {
            key,
            config_version,
        } = self.keys.get(&hash)?;
        let tenant = self
            .tenants
            .get_cached(key.tenant)
            .filter(|tenant| tenant.version == config_version)?;
        Some(Principal {
            tenant,
            key: Some(key),
        })
    }

    async fn load_principal(&self, hash: KeyHash) -> Result<Option<Principal>> {
        let Some(stored) = self.store.acquire_reader().await?.find_key(&hash).await? else {
            return Ok(None);
        };
        let tenant = self
            .tenants
            .get_at_version(stored.key.tenant, stored.config_version)
            .await?;
        let key = Arc::new(stored.key);
        self.keys.insert(
            hash,
            CachedKey {
                key: key.clone(),
                config_version: stored.config_version,
            },
        );
        Ok(Some(Principal {
            tenant,
            key: Some(key),
        }))
    }
}
