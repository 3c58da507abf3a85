//! The part of the migration from format 1 that needs the secret key. A tenant has had it once it
//! has a data key.

use super::EndpointUrl;
use crate::{
    crypto::{DataKey, ValueLocation},
    model::{
        counters::ConfigVersion,
        endpoint::EndpointRecord,
        id::{MessageId, TenantId},
        plugin::Digest,
    },
    store::{
        WriteTransaction,
        codec::Row,
        error::Result,
        open::log_progress,
        sql::{row, sql},
    },
};

const MESSAGES_PER_PAGE: usize = 1000;

impl WriteTransaction {
    /// The transaction must have checked the secret key against the identity, whose lock also
    /// serialises the nodes that start together.
    pub async fn upgrade_tenants(&mut self) -> Result<()> {
        let query = sql!("SELECT id FROM tenants WHERE data_key IS NULL");
        let tenants = self.fetch_values(query, "id").await?;
        let upgrade = async {
            for tenant in tenants {
                self.create_data_key(tenant).await?;
                self.rehash_correlations(tenant).await?;
                self.record_current_urls(tenant).await?;
                self.encrypt_refusals(tenant).await?;
            }
            Ok(())
        };
        log_progress("creating the tenants' data keys", upgrade).await
    }

    async fn create_data_key(&mut self, tenant: TenantId) -> Result<()> {
        let data_key = DataKey::generate_wrapped(&self.get_key_cache()?.keyring);
        let text = "UPDATE tenants SET data_key = ?, last_clear_message = \
            (SELECT id FROM messages WHERE tenant_id = ? ORDER BY id DESC LIMIT 1) WHERE id = ?";
        self.execute_statement(sql!(text, &data_key[..], tenant, tenant))
            .await
    }

    /// Not in the background, since a retraction would then have to look for two hashes.
    async fn rehash_correlations(&mut self, tenant: TenantId) -> Result<()> {
        let key = self.get_data_key(tenant).await?;
        let select = "SELECT id, correlation FROM messages \
            WHERE tenant_id = ? AND id > ? AND length(correlation) > 0 ORDER BY id LIMIT ?";
        let update = "WITH r (tenant_id, id, correlation) AS ({rows}) \
            UPDATE messages SET correlation = r.correlation FROM r \
            WHERE messages.tenant_id = r.tenant_id AND messages.id = r.id";
        let read_row = |row: &Row| Ok((row.get_column("id")?, row.get_column("correlation")?));
        let mut after = MessageId::MIN;
        loop {
            let query = sql!(select, tenant, after, MESSAGES_PER_PAGE);
            let page: Vec<(MessageId, Digest)> = self.fetch_all(query, read_row).await?;
            let Some((last_id, _)) = page.last() else {
                return Ok(());
            };
            after = *last_id;
            let rows = page
                .into_iter()
                .map(|(id, digest)| row![tenant, id, key.hash_correlation(digest)]);
            self.execute_erasure(sql!(update).bind_rows(rows)).await?;
        }
    }

    async fn encrypt_refusals(&mut self, tenant: TenantId) -> Result<()> {
        let text = "SELECT tenant_id, id, clear_refusal FROM sources \
            WHERE tenant_id = ? AND clear_refusal IS NOT NULL";
        let encrypt_row = |row: &Row, key: &DataKey| {
            let id = row.get_column("id")?;
            let reason = row.get_column("clear_refusal")?;
            Ok(row![id; key.encrypt_text(ValueLocation::Refusal(id), reason)])
        };
        let rows = self
            .fetch_decrypted(sql!(text, tenant), encrypt_row)
            .await?;
        let update = "WITH r (id, reason) AS ({rows}) \
            UPDATE sources SET clear_refusal = NULL, last_refusal = r.reason FROM r \
            WHERE sources.id = r.id";
        self.execute_erasure(sql!(update).bind_rows(rows)).await?;
        Ok(())
    }

    async fn record_current_urls(&mut self, tenant: TenantId) -> Result<()> {
        let cache = self.get_key_cache()?;
        let mut after = ConfigVersion::default();
        loop {
            let page = self.list_changed_endpoints(tenant, after).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.version;
            // A damaged record fails its tenant when that is loaded, and not the server's start.
            let urls = page.iter().filter(|row| !row.is_deleted).filter_map(|row| {
                let record: EndpointRecord =
                    cache.keyring.decrypt_json(&row.encrypted_record).ok()?;
                Some(EndpointUrl::new(
                    row.id,
                    row.version,
                    &record.settings.url.parse().ok()?,
                ))
            });
            self.insert_endpoint_urls(tenant, Vec::from_iter(urls))
                .await?;
        }
    }
}
