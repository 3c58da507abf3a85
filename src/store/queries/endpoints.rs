//! Endpoints' encrypted records and their health.

use crate::{
    model::{
        counters::ConfigVersion,
        id::{EndpointId, TenantId},
        json::to_text,
    },
    policy::health::Health,
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{row, sql},
    },
};
use bytes::Bytes;
use std::collections::HashMap;

/// A deleted endpoint keeps its row, so that every node learns of the deletion and its events stay
/// readable.
pub struct EndpointRow {
    pub id: EndpointId,
    pub version: ConfigVersion,
    pub is_deleted: bool,
    pub encrypted_record: Bytes,
}

fn read_endpoint(row: &Row) -> Result<EndpointRow> {
    Ok(EndpointRow {
        id: row.get_column("id")?,
        version: row.get_column("version")?,
        is_deleted: row.get_column("deleted")?,
        encrypted_record: row.get_column("record")?,
    })
}

impl ReadConnection {
    /// One page, ordered by version.
    pub async fn list_changed_endpoints(
        &mut self,
        tenant: TenantId,
        after: ConfigVersion,
    ) -> Result<Vec<EndpointRow>> {
        let text = "SELECT id, version, deleted, record FROM endpoints \
            WHERE tenant_id = ? AND version > ? ORDER BY version LIMIT 1000";
        self.fetch_all(sql!(text, tenant, after), read_endpoint)
            .await
    }

    pub async fn get_encrypted_endpoint(&mut self, id: EndpointId) -> Result<Bytes> {
        self.fetch_value(
            sql!("SELECT record FROM endpoints WHERE id = ?", id),
            "record",
        )
        .await
    }

    pub async fn get_health_by_endpoint(
        &mut self,
        endpoints: &[EndpointId],
    ) -> Result<HashMap<EndpointId, Health>> {
        let query = sql!("SELECT id, health FROM endpoints WHERE id IN ({rows})")
            .bind_list(endpoints.iter().copied());
        let rows = self
            .fetch_all(query, |row| {
                Ok((row.get_column("id")?, row.get_json("health")?))
            })
            .await?;
        Ok(rows.into_iter().collect())
    }

    /// The health of the endpoints that have consecutive failures or an open breaker. The condition
    /// is that of the index `endpoints_failing`.
    pub async fn list_failing_endpoints(
        &mut self,
        tenant: TenantId,
    ) -> Result<HashMap<EndpointId, Health>> {
        let text = r#"SELECT id, health FROM endpoints WHERE tenant_id = ?
            AND health <> '{}' AND health NOT LIKE '{"failures":0,"open":null%'"#;
        let read_row = |row: &Row| Ok((row.get_column("id")?, row.get_json("health")?));
        let rows = self.fetch_all(sql!(text, tenant), read_row).await?;
        Ok(rows.into_iter().collect())
    }

    pub async fn get_endpoint_health(&mut self, endpoint: EndpointId) -> Result<Health> {
        Ok(self
            .get_health_by_endpoint(&[endpoint])
            .await?
            .remove(&endpoint)
            .unwrap_or_default())
    }
}

impl WriteTransaction {
    pub async fn save_endpoint(&mut self, tenant: TenantId, endpoint: &EndpointRow) -> Result<()> {
        let text = "INSERT INTO endpoints (id, tenant_id, shard, version, deleted, health, \
            record) VALUES (?, ?, ?, ?, ?, '{}', ?) ON CONFLICT (id) \
            DO UPDATE SET version = excluded.version, deleted = excluded.deleted, \
            record = excluded.record";
        let EndpointRow {
            id,
            version,
            is_deleted,
            encrypted_record,
        } = endpoint;
        self.execute_statement(sql!(
            text,
            *id,
            tenant,
            id.get_shard(),
            *version,
            *is_deleted,
            &encrypted_record[..]
        ))
        .await
    }

    pub async fn save_endpoint_health(
        &mut self,
        health_by_endpoint: &HashMap<EndpointId, Health>,
    ) -> Result<()> {
        let statement = sql!(
            "WITH r (id, health) AS ({rows}) UPDATE endpoints SET health = r.health FROM r \
             WHERE endpoints.id = r.id"
        );
        let rows = health_by_endpoint
            .iter()
            .map(|(id, health)| row![*id, to_text(health)]);
        self.execute_statement(statement.bind_rows(rows)).await
    }
}
