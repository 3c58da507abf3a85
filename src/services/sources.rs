use super::paging::{Page, define_list_query};
use crate::{
    auth::{Authorized, ManageTenant, Principal, ReadTenant},
    config_cache::TenantSnapshot,
    crypto::Keyring,
    error::{Error, ErrorCode, Result},
    ingest::RefusalCounter,
    model::{
        audit::{AuditAction, AuditEntry},
        etag::{ETag, Precondition},
        id::SourceId,
        json::MergePatch,
        plugin::World,
        plugin_config::PluginConfig,
        source::{Refusals, Source, SourceSettings},
        time::Time,
    },
    platform::clock::Clock,
    sandbox::{Session, check_secret},
    shaping::{PluginCall, Shaper},
    store::{ReadConnection, SourceRow, Store},
    write::{Idempotency, TenantTransaction, TransactionManager},
};
use serde::Serialize;
use std::sync::Arc;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Source)]
pub struct SourceView {
    id: SourceId,
    /// Give this to the provider.
    url: String,
    name: String,
    plugin: String,
    secret_count: usize,
    /// Shown only to the scope `manage`.
    #[schema(value_type = Option<Value>)]
    config: Option<PluginConfig>,
    type_prefix: String,
    consumers: Option<Vec<String>>,
    max_body_bytes: usize,
    disabled: bool,
    refusals: Refusals,
    created_at: Time,
    pub etag: ETag,
}

define_list_query!(SourceQuery {
    name: String,
    plugin: String,
    disabled: bool
});

impl SourceQuery {
    fn matches_source(&self, settings: &SourceSettings) -> bool {
        self.name.as_ref().is_none_or(|name| settings.name == *name)
            && self
                .plugin
                .as_ref()
                .is_none_or(|plugin| settings.plugin == *plugin)
            && self
                .disabled
                .is_none_or(|disabled| settings.disabled == disabled)
    }
}

fn get_source(tenant: &TenantSnapshot, id: SourceId) -> Result<&Arc<Source>> {
    tenant
        .sources
        .get(&id)
        .ok_or_else(|| Error::not_found(ErrorCode::SourceNotFound, format!("source {id}")))
}

fn check_plugin_reference(tenant: &TenantSnapshot, settings: &SourceSettings) -> Result<()> {
    tenant
        .resolve_plugin(&settings.plugin, World::Source)
        .map_err(|reason| Error::invalid_field("plugin", reason))?;
    Ok(())
}

fn apply_patch(source: &Source, patch: &MergePatch) -> Result<SourceSettings> {
    let config = PluginConfig::merge_patch(
        source.settings.config.as_ref(),
        patch.plugin_config.as_ref(),
    );
    SourceSettings {
        config,
        ..patch.apply_to(&source.settings)?
    }
    .into_validated()
}

pub struct SourceService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub keyring: Arc<Keyring>,
    pub transactions: Arc<TransactionManager>,
    pub shaper: Arc<Shaper>,
    pub refusals: Arc<RefusalCounter>,
    pub public_url: String,
}

impl SourceService {
    pub async fn create_source(
        &self,
        principal: &Authorized<ManageTenant>,
        settings: SourceSettings,
        idempotency: Option<Idempotency<SourceView>>,
    ) -> Result<SourceView> {
        let settings = settings.into_validated()?;
        self.check_with_plugin(&principal.tenant, &settings).await?;
        let (mut transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let id = SourceId::new(transaction.now);
        let source = self
            .save_source(&mut transaction, &tenant, id, settings)
            .await?;
        let entry = AuditEntry::new(AuditAction::SourceCreated, id, None, Some(&source.settings));
        transaction.record_audit_event(principal, entry).await?;
        let view = self.build_view(principal, &source, Refusals::default());
        transaction.commit_with_result(view, idempotency).await
    }

    pub async fn update_source(
        &self,
        principal: &Authorized<ManageTenant>,
        id: SourceId,
        patch: MergePatch,
        precondition: Precondition,
    ) -> Result<SourceView> {
        if ["plugin", "config", "secrets"]
            .into_iter()
            .any(|name| patch.members.contains_key(name))
        {
            let settings = apply_patch(get_source(&principal.tenant, id)?, &patch)?;
            self.check_with_plugin(&principal.tenant, &settings).await?;
        }
        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        let current = get_source(&tenant, id)?;
        precondition.check_etag(&current.compute_etag())?;
        let source = self
            .save_source(&mut transaction, &tenant, id, apply_patch(current, &patch)?)
            .await?;
        let entry = AuditEntry::new(
            AuditAction::SourceUpdated,
            id,
            Some(&current.settings),
            Some(&source.settings),
        );
        if !entry.changes.is_empty() {
            transaction.record_audit_event(principal, entry).await?;
        }
        let view = self
            .load_view(&mut transaction.store, principal, &source)
            .await?;
        transaction.commit_and_notify().await?;
        Ok(view)
    }

    pub async fn delete_source(
        &self,
        principal: &Authorized<ManageTenant>,
        id: SourceId,
        precondition: Precondition,
    ) -> Result<()> {
        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        let source = get_source(&tenant, id)?;
        precondition.check_etag(&source.compute_etag())?;
        let entry = AuditEntry::new(AuditAction::SourceDeleted, id, Some(&source.settings), None);
        transaction.record_audit_event(principal, entry).await?;
        let version = transaction.bump_config_version(tenant.id);
        transaction
            .store
            .save_source(
                tenant.id,
                &SourceRow {
                    id,
                    version,
                    encrypted_settings: None,
                },
            )
            .await?;
        transaction.commit_and_notify().await
    }

    pub async fn get_source(
        &self,
        principal: &Authorized<ReadTenant>,
        id: SourceId,
    ) -> Result<SourceView> {
        let source = get_source(&principal.tenant, id)?;
        self.load_view(&mut self.store.acquire_reader().await?, principal, source)
            .await
    }

    pub async fn list_sources(
        &self,
        principal: &Authorized<ReadTenant>,
        query: SourceQuery,
    ) -> Result<Page<SourceView>> {
        let mut pager = query.create_pager(&self.clock)?;
        let matching = principal
            .tenant
            .sources
            .values()
            .rev()
            .filter(|source| query.matches_source(&source.settings));
        let mut sources = pager.select_rows(matching, |source| source.id.0);
        pager.limit_by_size(&mut sources, |source| &source.settings);
        let page = pager.build_page(sources, |source| source.id.0);
        let ids: Vec<_> = page.data.iter().map(|source| source.id).collect();
        let refusals = self
            .store
            .acquire_reader()
            .await?
            .get_refusals(&ids)
            .await?;
        Ok(page.map_items(|source| {
            self.build_view(
                principal,
                source,
                refusals.get(&source.id).cloned().unwrap_or_default(),
            )
        }))
    }

    /// Call it before taking the tenant's lock, since a plugin may be slow.
    async fn check_with_plugin(
        &self,
        tenant: &TenantSnapshot,
        settings: &SourceSettings,
    ) -> Result<()> {
        check_plugin_reference(tenant, settings)?;
        let config = PluginConfig::to_text(settings.config.as_ref());
        let call = PluginCall {
            reference: &settings.plugin,
            world: World::Source,
            cost_bytes: config.len(),
        };
        let check_config = move |session: &mut Session| {
            session.check_config(&config)?;
            Ok(session.uses_base64_keys())
        };
        let output = self.shaper.run_plugin(tenant, call, check_config).await?;
        let uses_base64_keys = output
            .map_err(|failure| Error::invalid_field("config", &failure.error.detail))?
            .value;
        for (index, secret) in settings.secrets.iter().enumerate() {
            check_secret(secret.expose_secret(), uses_base64_keys)
                .map_err(|reason| Error::invalid_field(format!("secrets[{index}]"), reason))?;
        }
        Ok(())
    }

    async fn save_source(
        &self,
        transaction: &mut TenantTransaction,
        tenant: &TenantSnapshot,
        id: SourceId,
        settings: SourceSettings,
    ) -> Result<Source> {
        check_plugin_reference(tenant, &settings)?;
        let version = transaction.bump_config_version(tenant.id);
        let encrypted_settings = Some(self.keyring.encrypt_json(&settings).into());
        transaction
            .store
            .save_source(
                tenant.id,
                &SourceRow {
                    id,
                    version,
                    encrypted_settings,
                },
            )
            .await?;
        Ok(Source {
            id,
            version,
            settings,
        })
    }

    async fn load_view(
        &self,
        reader: &mut ReadConnection,
        principal: &Principal,
        source: &Source,
    ) -> Result<SourceView> {
        let stored_refusals = reader.get_refusals(&[source.id]).await?.remove(&source.id);
        Ok(self.build_view(principal, source, stored_refusals.unwrap_or_default()))
    }

    fn build_view(
        &self,
        principal: &Principal,
        source: &Source,
        stored_refusals: Refusals,
    ) -> SourceView {
        let settings = &source.settings;
        let mut refusals = self.refusals.add_unsaved(source.id, stored_refusals);
        // After its first line a reason has the plugin's log, which may hold payload values.
        if !principal.is_trusted()
            && let Some(reason) = &mut refusals.last_reason
        {
            reason.truncate(reason.find('\n').unwrap_or(reason.len()));
        }
        SourceView {
            id: source.id,
            url: source.build_url(&self.public_url),
            name: settings.name.clone(),
            plugin: settings.plugin.clone(),
            secret_count: settings.secrets.len(),
            config: if principal.is_trusted() {
                settings.config.clone()
            } else {
                None
            },
            type_prefix: settings.get_type_prefix().into(),
            consumers: settings.consumers.clone(),
            max_body_bytes: settings.get_body_limit(),
            disabled: settings.disabled,
            refusals,
            created_at: source.id.get_time(),
            etag: source.compute_etag(),
        }
    }
}
