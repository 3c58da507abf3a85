use crate::{
    crypto::DataKey,
    model::{
        catalogue::{Catalogue, TypeRules, WithheldPaths},
        counters::ConfigVersion,
        endpoint::Endpoint,
        id::{SourceId, TenantId},
        plugin::{PluginVersion, World, split_reference},
        source::Source,
        tenant::TenantSettings,
    },
    policy::{consent::compute_withheld_paths, routing::RoutingTable},
    sandbox,
};
use std::sync::Arc;

/// A tenant's configuration. It may hold changes newer than `version`; it never lacks an older one.
pub struct TenantSnapshot {
    pub id: TenantId,
    pub version: ConfigVersion,
    pub settings: TenantSettings,
    pub data_key: Arc<DataKey>,
    pub catalogue: Arc<Catalogue>,
    /// Its uploads, the newest first.
    pub plugins: Vec<PluginVersion>,
    pub routes: RoutingTable,
    pub sources: imbl::OrdMap<SourceId, Arc<Source>>,
}

impl TenantSnapshot {
    /// Its uploads, and then the built-in plugins.
    pub fn iter_plugins(&self) -> impl Iterator<Item = &PluginVersion> {
        self.plugins
            .iter()
            .chain(sandbox::iter_built_ins().map(|plugin| plugin as &PluginVersion))
    }

    /// By `name` or `name@version`.
    pub fn find_plugin(&self, reference: &str) -> Option<&PluginVersion> {
        let (name, version) = split_reference(reference);
        self.iter_plugins()
            .filter(|plugin| {
                plugin.name == name && version.is_none_or(|version| plugin.version == version)
            })
            .max_by_key(|plugin| plugin.version)
    }

    /// The error says what is wrong with `reference`.
    pub fn resolve_plugin(&self, reference: &str, world: World) -> Result<&PluginVersion, String> {
        match self.find_plugin(reference) {
            Some(plugin) if plugin.world == world => Ok(plugin),
            Some(plugin) => Err(format!(
                "the plugin `{reference}` is a {}, and a {world} is needed here",
                plugin.world
            )),
            None => Err(format!(
                "unknown plugin `{reference}`: GET /api/v2/plugins lists them, and `postern \
                 plugin push` adds one"
            )),
        }
    }

    /// What `endpoint` may not see of an event that is recorded now.
    pub fn get_current_withheld_paths(
        &self,
        endpoint: &Endpoint,
        event_type: &str,
        rules: &TypeRules,
    ) -> Arc<WithheldPaths> {
        compute_withheld_paths(
            &self.catalogue,
            rules,
            event_type,
            endpoint.record.consent.as_ref(),
            self.version,
        )
    }

    /// What `endpoint` may not see of an event that was recorded at `recorded_at`.
    pub fn get_withheld_paths(
        &self,
        endpoint: &Endpoint,
        event_type: &str,
        recorded_at: ConfigVersion,
    ) -> Arc<WithheldPaths> {
        let rules = self.catalogue.get_rules(event_type);
        compute_withheld_paths(
            &self.catalogue,
            &rules,
            event_type,
            endpoint.record.consent.as_ref(),
            recorded_at,
        )
    }
}
