use crate::{
    model::{id::TenantId, plugin::PluginVersion},
    store::{ReadConnection, WriteTransaction, codec::Row, error::Result, sql::sql},
};
use bytes::Bytes;

fn read_plugin(row: &Row) -> Result<PluginVersion> {
    Ok(PluginVersion {
        name: row.get_column("name")?,
        version: row.get_column("version")?,
        digest: row.get_column("digest")?,
        world: row.get_column("world")?,
        built_in: false,
        created_at: row.get_column("created_at")?,
    })
}

impl ReadConnection {
    /// The newest first.
    pub async fn list_plugins(&mut self, tenant: TenantId) -> Result<Vec<PluginVersion>> {
        let text = "SELECT name, version, digest, world, created_at FROM plugins \
            WHERE tenant_id = ? ORDER BY created_at DESC, version DESC";
        self.fetch_all(sql!(text, tenant), read_plugin).await
    }

    pub async fn get_component(
        &mut self,
        tenant: TenantId,
        plugin: &PluginVersion,
    ) -> Result<Option<Bytes>> {
        let text =
            "SELECT component FROM plugins WHERE tenant_id = ? AND name = ? AND digest = ? LIMIT 1";
        self.fetch_optional_value(sql!(text, tenant, plugin.name, plugin.digest), "component")
            .await
    }
}

impl WriteTransaction {
    /// Returns a version number that `name` has never had in `tenant`.
    pub async fn allocate_plugin_version(&mut self, tenant: TenantId, name: &str) -> Result<u32> {
        let text = "INSERT INTO plugin_versions (tenant_id, name, last_version) VALUES (?, ?, 1) \
            ON CONFLICT (tenant_id, name) \
            DO UPDATE SET last_version = plugin_versions.last_version + 1 RETURNING last_version";
        self.fetch_value(sql!(text, tenant, name), "last_version")
            .await
    }

    pub async fn insert_plugin(
        &mut self,
        tenant: TenantId,
        plugin: &PluginVersion,
        component: &[u8],
    ) -> Result<()> {
        let text = "INSERT INTO plugins (tenant_id, name, version, digest, world, created_at, \
            component) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let statement = sql!(
            text,
            tenant,
            plugin.name,
            plugin.version,
            plugin.digest,
            plugin.world,
            plugin.created_at,
            component
        );
        self.execute_statement(statement).await
    }

    /// With no `version`, every version.
    pub async fn delete_plugin(
        &mut self,
        tenant: TenantId,
        name: &str,
        version: Option<u32>,
    ) -> Result<()> {
        let statement = sql!(
            "DELETE FROM plugins WHERE tenant_id = ? AND name = ?",
            tenant,
            name
        );
        self.execute_erasure(statement.add_filter("version = ?", version))
            .await?;
        Ok(())
    }
}
