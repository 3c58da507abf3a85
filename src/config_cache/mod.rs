//! Each tenant's configuration as an immutable snapshot in memory. A snapshot is replaced by
//! reading only what changed since its version.

mod snapshot;

pub use snapshot::TenantSnapshot;

use crate::{
    crypto::Keyring,
    error::{Error, ErrorCode, Result},
    model::{
        catalogue::{Catalogue, build_catalogue_error},
        counters::ConfigVersion,
        endpoint::Endpoint,
        id::{SourceId, TenantId},
        json,
        source::Source,
    },
    platform::threads::run_cpu_bound,
    policy::routing::RoutingTable,
    store::{EndpointRow, ReadConnection, SourceRow, Store},
};
use parking_lot::RwLock;
use std::{collections::HashMap, sync::Arc};

/// Indexing an endpoint's subscriptions takes about this much longer than reading its bytes.
const INDEXING_COST_FACTOR: usize = 64;

pub struct TenantCache {
    store: Arc<Store>,
    keyring: Arc<Keyring>,
    entries: RwLock<Entries>,
}

#[derive(Default)]
struct Entries {
    snapshots: HashMap<TenantId, Arc<TenantSnapshot>>,
    ids_by_slug: HashMap<String, TenantId>,
    ids_by_source: HashMap<SourceId, TenantId>,
    /// Allow one refresh of a tenant at a time.
    refresh_locks: HashMap<TenantId, Arc<tokio::sync::Mutex<()>>>,
}

pub fn build_tenant_not_found() -> Error {
    Error::new(
        ErrorCode::TenantNotFound,
        "there is no such tenant: GET /api/v2/tenants lists them",
    )
}

impl TenantCache {
    pub fn new(store: Arc<Store>, keyring: Arc<Keyring>) -> Self {
        Self {
            store,
            keyring,
            entries: RwLock::default(),
        }
    }

    /// On a shared database it may lack another node's latest change.
    pub fn get_cached(&self, id: TenantId) -> Option<Arc<TenantSnapshot>> {
        self.entries.read().snapshots.get(&id).cloned()
    }

    pub fn get_cached_by_slug(&self, slug: &str) -> Option<Arc<TenantSnapshot>> {
        let entries = self.entries.read();
        entries
            .snapshots
            .get(entries.ids_by_slug.get(slug)?)
            .cloned()
    }

    pub fn get_cached_by_source(&self, source: SourceId) -> Option<Arc<TenantSnapshot>> {
        let entries = self.entries.read();
        entries
            .snapshots
            .get(entries.ids_by_source.get(&source)?)
            .cloned()
    }

    /// A snapshot no older than `version`, or `None` if the tenant has been deleted.
    pub async fn find_at_version(
        &self,
        id: TenantId,
        version: ConfigVersion,
    ) -> Result<Option<Arc<TenantSnapshot>>> {
        let get_recent = || {
            self.get_cached(id)
                .filter(|tenant| tenant.version >= version)
        };
        if let Some(tenant) = get_recent() {
            return Ok(Some(tenant));
        }
        let refresh_lock = self
            .entries
            .write()
            .refresh_locks
            .entry(id)
            .or_default()
            .clone();
        let _guard = refresh_lock.lock().await;
        match get_recent() {
            Some(tenant) => Ok(Some(tenant)),
            None => Box::pin(self.refresh_snapshot(id)).await,
        }
    }

    pub async fn get_at_version(
        &self,
        id: TenantId,
        version: ConfigVersion,
    ) -> Result<Arc<TenantSnapshot>> {
        self.find_at_version(id, version)
            .await?
            .ok_or_else(build_tenant_not_found)
    }

    /// A snapshot with every change that was committed before this call, or `None` if the tenant
    /// has been deleted.
    pub async fn find_latest(&self, id: TenantId) -> Result<Option<Arc<TenantSnapshot>>> {
        let counters = self
            .store
            .acquire_reader()
            .await?
            .get_tenant_counters(id)
            .await?;
        self.find_at_version(id, counters.version).await
    }

    pub async fn get_latest(&self, id: TenantId) -> Result<Arc<TenantSnapshot>> {
        self.find_latest(id)
            .await?
            .ok_or_else(build_tenant_not_found)
    }

    async fn refresh_snapshot(&self, id: TenantId) -> Result<Option<Arc<TenantSnapshot>>> {
        let mut reader = self.store.acquire_reader().await?;
        let Some(row) = reader.get_tenant(id).await? else {
            self.evict_tenant(id);
            return Ok(None);
        };
        let old = self.get_cached(id);
        let catalogue = match &old {
            Some(old) if old.catalogue.version == row.catalogue_version => old.catalogue.clone(),
            _ => match load_catalogue(&mut reader, id).await? {
                Some(catalogue) => catalogue,
                None => {
                    self.evict_tenant(id);
                    return Ok(None);
                }
            },
        };
        let old_version = old.as_ref().map(|old| old.version).unwrap_or_default();
        let mut tenant = TenantSnapshot {
            id,
            version: row.version,
            settings: row.settings,
            data_key: reader.get_data_key(id).await?,
            catalogue,
            plugins: Vec::new(),
            routes: old
                .as_ref()
                .map(|old| old.routes.clone())
                .unwrap_or_default(),
            sources: old
                .as_ref()
                .map(|old| old.sources.clone())
                .unwrap_or_default(),
        };
        self.load_changed_endpoints(&mut reader, &mut tenant, old_version)
            .await?;
        for source in reader.list_changed_sources(id, old_version).await? {
            self.apply_source_row(&mut tenant, source)?;
        }
        tenant.plugins = reader.list_plugins(id).await?;

        let tenant = Arc::new(tenant);
        let mut entries = self.entries.write();
        entries.ids_by_slug.insert(tenant.settings.slug.clone(), id);
        entries.snapshots.insert(id, tenant.clone());
        Ok(Some(tenant))
    }

    async fn load_changed_endpoints(
        &self,
        reader: &mut ReadConnection,
        tenant: &mut TenantSnapshot,
        mut after: ConfigVersion,
    ) -> Result<()> {
        loop {
            let page = reader.list_changed_endpoints(tenant.id, after).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.version;
            let cost_bytes = page
                .iter()
                .map(|row| row.encrypted_record.len() * INDEXING_COST_FACTOR)
                .sum();
            run_cpu_bound(cost_bytes, || {
                self.apply_endpoint_rows(&mut tenant.routes, &page)
            })?;
        }
    }

    fn apply_endpoint_rows(&self, routes: &mut RoutingTable, rows: &[EndpointRow]) -> Result<()> {
        for row in rows {
            if row.is_deleted {
                routes.remove_endpoint(row.id);
            } else {
                let record = self.keyring.decrypt_json(&row.encrypted_record)?;
                routes.insert_endpoint(Endpoint::new(row.id, row.version, record)?);
            }
        }
        Ok(())
    }

    fn apply_source_row(&self, tenant: &mut TenantSnapshot, row: SourceRow) -> Result<()> {
        if let Some(ciphertext) = &row.encrypted_settings {
            let source = Source {
                id: row.id,
                version: row.version,
                settings: self.keyring.decrypt_json(ciphertext)?,
            };
            tenant.sources.insert(row.id, Arc::new(source));
        } else {
            tenant.sources.remove(&row.id);
        }
        self.entries.write().ids_by_source.insert(row.id, tenant.id);
        Ok(())
    }

    fn evict_tenant(&self, id: TenantId) {
        let mut entries = self.entries.write();
        entries.snapshots.remove(&id);
        entries.ids_by_slug.retain(|_, tenant| *tenant != id);
        entries.ids_by_source.retain(|_, tenant| *tenant != id);
    }
}

async fn load_catalogue(
    reader: &mut ReadConnection,
    tenant: TenantId,
) -> Result<Option<Arc<Catalogue>>> {
    let Some(row) = reader.get_catalogue(tenant).await? else {
        return Ok(None);
    };
    let build_catalogue = move || {
        Catalogue::from_stored(
            json::parse_object(&row.text)?,
            row.version,
            row.removed_fields,
        )
        .map_err(|findings| build_catalogue_error(&findings))
    };
    let catalogue = tokio::task::spawn_blocking(build_catalogue)
        .await?
        .map_err(Error::new_internal)?;
    Ok(Some(Arc::new(catalogue)))
}
