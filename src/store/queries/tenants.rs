//! Tenants and their catalogues.

use crate::{
    crypto::DataKey,
    model::{
        catalogue::RemovedPersonalField,
        counters::{CatalogueVersion, ConfigVersion},
        id::TenantId,
        json::to_text,
        tenant::TenantSettings,
        time::Time,
    },
    store::{ReadConnection, WriteTransaction, codec::Row, error::Result, sql::sql},
};

const SELECT_LIVE_TENANTS: &str = "SELECT id, (SELECT version FROM tenant_counters \
    WHERE tenant_id = id ORDER BY revision DESC LIMIT 1) AS version, created_at, \
    catalogue_version, settings FROM tenants WHERE slug IS NOT NULL";

pub struct TenantRow {
    pub id: TenantId,
    pub version: ConfigVersion,
    pub created_at: Time,
    pub catalogue_version: CatalogueVersion,
    pub settings: TenantSettings,
}

pub struct CatalogueRow {
    pub version: CatalogueVersion,
    /// As it was submitted.
    pub text: String,
    pub removed_fields: Vec<RemovedPersonalField>,
}

fn read_tenant(row: &Row) -> Result<TenantRow> {
    Ok(TenantRow {
        id: row.get_column("id")?,
        version: row.get_column("version")?,
        created_at: row.get_column("created_at")?,
        catalogue_version: row.get_column("catalogue_version")?,
        settings: row.get_json("settings")?,
    })
}

fn read_catalogue(row: &Row) -> Result<CatalogueRow> {
    Ok(CatalogueRow {
        version: row.get_column("catalogue_version")?,
        text: row.get_column("catalogue")?,
        removed_fields: row.get_json("lapsed")?,
    })
}

impl ReadConnection {
    pub async fn get_tenant(&mut self, id: TenantId) -> Result<Option<TenantRow>> {
        self.fetch_optional(
            sql!(SELECT_LIVE_TENANTS, id).push_text("AND id = ?"),
            read_tenant,
        )
        .await
    }

    pub async fn find_tenant_by_slug(&mut self, slug: &str) -> Result<Option<TenantRow>> {
        self.fetch_optional(
            sql!(SELECT_LIVE_TENANTS, slug).push_text("AND slug = ?"),
            read_tenant,
        )
        .await
    }

    /// The newest first.
    pub async fn list_tenants(&mut self) -> Result<Vec<TenantRow>> {
        self.fetch_all(
            sql!(SELECT_LIVE_TENANTS).push_text("ORDER BY id DESC"),
            read_tenant,
        )
        .await
    }

    pub async fn get_catalogue(&mut self, tenant: TenantId) -> Result<Option<CatalogueRow>> {
        let text = "SELECT catalogue_version, catalogue, lapsed FROM tenants \
            WHERE id = ? AND slug IS NOT NULL";
        self.fetch_optional(sql!(text, tenant), read_catalogue)
            .await
    }

    pub async fn get_catalogue_size(&mut self, tenant: TenantId) -> Result<usize> {
        let text = "SELECT CAST(octet_length(catalogue) AS BIGINT) AS byte_count FROM tenants \
            WHERE id = ?";
        self.fetch_value(sql!(text, tenant), "byte_count").await
    }
}

impl WriteTransaction {
    pub async fn insert_tenant(
        &mut self,
        id: TenantId,
        settings: &TenantSettings,
        now: Time,
    ) -> Result<()> {
        let data_key = DataKey::generate_wrapped(&self.get_key_cache()?.keyring);
        let text = "INSERT INTO tenants (id, slug, created_at, settings, catalogue_version, \
            lapsed, catalogue, data_key) VALUES (?, ?, ?, ?, 0, '[]', '{\"events\":[]}', ?)";
        let statement = sql!(
            text,
            id,
            &*settings.slug,
            now,
            to_text(settings),
            &data_key[..]
        );
        self.execute_statement(statement).await?;
        self.insert_tenant_scope(id).await?;
        self.insert_counters(id, now).await
    }

    pub async fn update_tenant(&mut self, id: TenantId, settings: &TenantSettings) -> Result<()> {
        self.execute_erasure(sql!(
            "UPDATE tenants SET settings = ? WHERE id = ?",
            to_text(settings),
            id
        ))
        .await?;
        Ok(())
    }

    /// Frees the slug and revokes the keys. The row stays, so that every node learns of the
    /// deletion.
    pub async fn delete_tenant(&mut self, id: TenantId) -> Result<()> {
        let text = "UPDATE tenants SET slug = NULL, settings = '', catalogue = '', lapsed = '' \
            WHERE id = ?";
        self.execute_erasure(sql!(text, id)).await?;
        self.execute_erasure(sql!("DELETE FROM keys WHERE tenant_id = ?", id))
            .await?;
        Ok(())
    }

    pub async fn update_catalogue(
        &mut self,
        tenant: TenantId,
        catalogue: &CatalogueRow,
    ) -> Result<()> {
        let text =
            "UPDATE tenants SET catalogue_version = ?, catalogue = ?, lapsed = ? WHERE id = ?";
        let removed_fields = to_text(&catalogue.removed_fields);
        self.execute_erasure(sql!(
            text,
            catalogue.version,
            &*catalogue.text,
            removed_fields,
            tenant
        ))
        .await?;
        Ok(())
    }
}
