use super::paging::{Page, define_list_query, to_page_key};
use crate::{
    auth::{Authorized, ManageTenant, ReadTenant},
    config_cache::TenantSnapshot,
    error::{Error, ErrorCode, Result},
    model::{
        audit::{AuditAction, AuditEntry},
        check_slug,
        plugin::{Digest, PluginVersion, World, split_reference},
    },
    platform::{clock::Clock, threads::run_cpu_bound},
    sandbox::{self, Sandbox},
    write::TransactionManager,
};
use bytes::Bytes;
use serde::Serialize;
use std::{cmp::Reverse, collections::HashSet, sync::Arc};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[schema(as = Plugin)]
pub struct PluginView {
    /// The name.
    id: String,
    #[serde(flatten)]
    plugin: PluginVersion,
    /// Every version that is kept, the newest first.
    versions: Vec<PluginVersion>,
}

pub struct UploadedPlugin {
    pub plugin: PluginView,
    /// The tenant had no plugin of that name.
    pub is_new: bool,
}

define_list_query!(PluginQuery { world: World });

/// `plugin` may be newer than `tenant`.
fn build_view(tenant: &TenantSnapshot, plugin: &PluginVersion) -> PluginView {
    let others = tenant
        .iter_plugins()
        .filter(|other| other.name == plugin.name && other.version != plugin.version);
    let mut versions: Vec<_> = others.chain([plugin]).cloned().collect();
    versions.sort_by_key(|version| Reverse(version.version));
    PluginView {
        id: plugin.name.clone(),
        plugin: plugin.clone(),
        versions,
    }
}

fn get_plugin<'a>(tenant: &'a TenantSnapshot, reference: &str) -> Result<&'a PluginVersion> {
    tenant
        .find_plugin(reference)
        .ok_or_else(|| Error::not_found(ErrorCode::PluginNotFound, "such plugin"))
}

fn check_not_built_in(name: &str) -> Result<()> {
    if sandbox::get_built_in_component(name).is_none() {
        return Ok(());
    }
    let detail =
        format!("`{name}` is built in and cannot be replaced or deleted: choose another name");
    Err(Error::new(ErrorCode::PluginBuiltIn, detail))
}

/// Built-in plugins have no creation time, and come last.
fn get_page_key(plugin: &PluginVersion) -> u128 {
    match plugin.created_at {
        Some(created_at) => to_page_key(created_at),
        None => sandbox::iter_built_ins()
            .skip_while(|other| other.name != plugin.name)
            .count() as u128,
    }
}

/// Describes the first family, endpoint or source whose plugin `is_selected`.
fn find_dependent(
    tenant: &TenantSnapshot,
    is_selected: impl Fn(&PluginVersion) -> bool,
) -> Option<String> {
    let is_dependent = |reference: &str| tenant.find_plugin(reference).is_some_and(&is_selected);
    if let Some((name, _)) = tenant
        .catalogue
        .document
        .families
        .iter()
        .find(|(_, family)| is_dependent(&family.plugin))
    {
        return Some(format!("the family `{name}`"));
    }
    let mut endpoints = tenant.routes.endpoints.values();
    if let Some(endpoint) = endpoints.find(|endpoint| {
        endpoint
            .transform
            .as_ref()
            .is_some_and(|transform| is_dependent(&transform.plugin))
    }) {
        return Some(endpoint.id.to_string());
    }
    let source = tenant
        .sources
        .values()
        .find(|source| is_dependent(&source.settings.plugin))?;
    Some(source.id.to_string())
}

pub struct PluginService {
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub sandbox: Arc<Sandbox>,
}

impl PluginService {
    /// Adds a version, unless `component` is the newest one already.
    pub async fn upload_plugin(
        &self,
        principal: &Authorized<ManageTenant>,
        name: &str,
        component: Bytes,
    ) -> Result<UploadedPlugin> {
        check_slug("name", name)?;
        check_not_built_in(name)?;
        let digest = run_cpu_bound(component.len(), || Digest::hash_bytes(&component));
        let world = self
            .sandbox
            .load_plugin(digest, std::future::ready(Ok(component.clone())))
            .await?
            .world;

        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        let newest = tenant.find_plugin(name);
        if let Some(newest) = newest {
            if newest.digest == digest {
                return Ok(UploadedPlugin {
                    plugin: build_view(&tenant, newest),
                    is_new: false,
                });
            }
            if newest.world != world {
                let detail = format!(
                    "`{name}` is a {} and this component is a {world}: build it for that world, \
                     or use another name",
                    newest.world
                );
                return Err(Error::new(ErrorCode::PluginInvalid, detail));
            }
        }
        let version = transaction
            .store
            .allocate_plugin_version(tenant.id, name)
            .await?;
        let plugin = PluginVersion {
            name: name.into(),
            version,
            digest,
            world,
            built_in: false,
            created_at: Some(transaction.now),
        };
        transaction
            .store
            .insert_plugin(tenant.id, &plugin, &component)
            .await?;
        let action = match newest {
            Some(_) => AuditAction::PluginUpdated,
            None => AuditAction::PluginCreated,
        };
        let entry = AuditEntry::new(action, name, newest, Some(&plugin));
        transaction.record_audit_event(principal, entry).await?;
        transaction.bump_config_version(tenant.id);
        transaction.commit_and_notify().await?;
        Ok(UploadedPlugin {
            plugin: build_view(&tenant, &plugin),
            is_new: newest.is_none(),
        })
    }

    /// The newest version of each name.
    pub fn list_plugins(
        &self,
        principal: &Authorized<ReadTenant>,
        query: PluginQuery,
    ) -> Result<Page<PluginView>> {
        let pager = query.create_pager(&self.clock)?;
        let mut seen_names = HashSet::new();
        let mut plugins = Vec::new();
        for plugin in principal.tenant.iter_plugins() {
            let is_newest = seen_names.insert(&plugin.name);
            if is_newest && query.world.is_none_or(|world| plugin.world == world) {
                plugins.push(plugin);
            }
        }
        let get_key = |plugin: &&PluginVersion| get_page_key(plugin);
        let page = pager.build_page(pager.select_rows(plugins.into_iter(), get_key), get_key);
        Ok(page.map_items(|plugin| build_view(&principal.tenant, plugin)))
    }

    pub fn get_plugin(
        &self,
        principal: &Authorized<ReadTenant>,
        reference: &str,
    ) -> Result<PluginView> {
        Ok(build_view(
            &principal.tenant,
            get_plugin(&principal.tenant, reference)?,
        ))
    }

    /// Deletes one version, or all of them if `reference` is a bare name.
    pub async fn delete_plugin(
        &self,
        principal: &Authorized<ManageTenant>,
        reference: &str,
    ) -> Result<()> {
        let (name, version) = split_reference(reference);
        check_not_built_in(name)?;
        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        get_plugin(&tenant, reference)?;
        let is_deleted = |plugin: &PluginVersion| {
            plugin.name == name && version.is_none_or(|version| plugin.version == version)
        };
        if let Some(dependent) = find_dependent(&tenant, is_deleted) {
            let detail = format!(
                "{dependent} uses `{reference}`: point it at another plugin or version first"
            );
            return Err(Error::new(ErrorCode::PluginInUse, detail));
        }
        transaction
            .store
            .delete_plugin(tenant.id, name, version)
            .await?;
        let mut old_versions = Vec::new();
        let mut remaining_versions = Vec::new();
        for plugin in tenant.plugins.iter().filter(|plugin| plugin.name == name) {
            old_versions.push(plugin.version);
            if !is_deleted(plugin) {
                remaining_versions.push(plugin.version);
            }
        }
        let entry = AuditEntry::from_action(AuditAction::PluginDeleted, name).with_change(
            "versions",
            old_versions,
            remaining_versions,
        );
        transaction.record_audit_event(principal, entry).await?;
        transaction.bump_config_version(tenant.id);
        transaction.commit_and_notify().await
    }
}
