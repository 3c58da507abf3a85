//! Sources' encrypted settings and their counts of refused requests.

use crate::{
    crypto::{DataKey, ValueLocation},
    model::{
        counters::ConfigVersion,
        id::{SourceId, TenantId},
        source::Refusals,
    },
    store::{ReadConnection, WriteTransaction, codec::Row, error::Result, sql::sql},
};
use bytes::Bytes;
use std::collections::HashMap;

pub struct SourceRow {
    pub id: SourceId,
    pub version: ConfigVersion,
    /// `None` once it is deleted.
    pub encrypted_settings: Option<Bytes>,
}

fn read_source(row: &Row) -> Result<SourceRow> {
    Ok(SourceRow {
        id: row.get_column("id")?,
        version: row.get_column("version")?,
        encrypted_settings: row.get_column("record")?,
    })
}

fn read_refusals(row: &Row, key: &DataKey) -> Result<Refusals> {
    let location = ValueLocation::Refusal(row.get_column("id")?);
    let ciphertext: Option<Bytes> = row.get_column("last_refusal")?;
    Ok(Refusals {
        count: row.get_column("refusals")?,
        last_reason: ciphertext.and_then(|ciphertext| key.decrypt_text(location, &ciphertext)),
        last_at: row.get_column("last_refused_at")?,
    })
}

impl ReadConnection {
    pub async fn list_changed_sources(
        &mut self,
        tenant: TenantId,
        after: ConfigVersion,
    ) -> Result<Vec<SourceRow>> {
        let query = sql!(
            "SELECT id, version, record FROM sources WHERE tenant_id = ? AND version > ?",
            tenant,
            after
        );
        self.fetch_all(query, read_source).await
    }

    pub async fn find_source_tenant(&mut self, id: SourceId) -> Result<Option<TenantId>> {
        let query = sql!(
            "SELECT tenant_id FROM sources WHERE id = ? AND record IS NOT NULL",
            id
        );
        self.fetch_optional_value(query, "tenant_id").await
    }

    pub async fn get_refusals(
        &mut self,
        sources: &[SourceId],
    ) -> Result<HashMap<SourceId, Refusals>> {
        let query = sql!(
            "SELECT tenant_id, id, refusals, last_refusal, last_refused_at FROM sources \
             WHERE id IN ({rows})"
        );
        let read_row =
            |row: &Row, key: &DataKey| Ok((row.get_column("id")?, read_refusals(row, key)?));
        Ok(self
            .fetch_decrypted(query.bind_list(sources.iter().copied()), read_row)
            .await?
            .into_iter()
            .collect())
    }
}

impl WriteTransaction {
    pub async fn save_source(&mut self, tenant: TenantId, source: &SourceRow) -> Result<()> {
        let text = "INSERT INTO sources (id, tenant_id, version, record) VALUES (?, ?, ?, ?) \
            ON CONFLICT (id) DO UPDATE SET version = excluded.version, record = excluded.record";
        self.execute_statement(sql!(
            text,
            source.id,
            tenant,
            source.version,
            source.encrypted_settings.as_deref()
        ))
        .await
    }

    /// Does nothing for a deleted source. The reason is encrypted, since it can hold a plugin's
    /// log.
    pub async fn add_refusals(&mut self, source: SourceId, refusals: &Refusals) -> Result<()> {
        let Some(tenant) = self.find_source_tenant(source).await? else {
            return Ok(());
        };
        let key = self.get_data_key(tenant).await?;
        let reason = (refusals.last_reason.clone())
            .map(|reason| key.encrypt_text(ValueLocation::Refusal(source), reason));
        let text = "UPDATE sources SET refusals = refusals + ?, last_refusal = ?, \
            last_refused_at = ? WHERE id = ?";
        self.execute_statement(sql!(
            text,
            refusals.count,
            reason.as_deref(),
            refusals.last_at,
            source
        ))
        .await
    }
}
