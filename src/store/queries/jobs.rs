//! Jobs, and the starts that the rate limit on Replays and recoveries counts.

use super::TenantItem;
use crate::{
    model::{
        id::{JobId, TenantId},
        json::to_text,
        time::Time,
    },
    store::{ReadConnection, WriteTransaction, codec::Row, error::Result, sql::sql},
};
use serde::{Serialize, de::DeserializeOwned};
use std::ops::Range;

impl ReadConnection {
    pub async fn get_job<T: DeserializeOwned>(&mut self, id: JobId) -> Result<Option<T>> {
        self.fetch_optional(sql!("SELECT work FROM jobs WHERE id = ?", id), |row| {
            row.get_json("work")
        })
        .await
    }

    pub async fn list_jobs(&mut self) -> Result<Vec<TenantItem<JobId>>> {
        let read_row = |row: &Row| {
            Ok(TenantItem {
                tenant: row.get_column("tenant_id")?,
                item: row.get_column("id")?,
            })
        };
        self.fetch_all(
            sql!("SELECT tenant_id, id FROM jobs ORDER BY id LIMIT 1000"),
            read_row,
        )
        .await
    }

    /// The oldest first.
    pub async fn list_replay_starts(
        &mut self,
        tenant: TenantId,
        consumer: &str,
    ) -> Result<Vec<Time>> {
        let text = "SELECT started_at FROM replay_starts WHERE tenant_id = ? AND consumer = ? \
            ORDER BY started_at";
        self.fetch_values(sql!(text, tenant, consumer), "started_at")
            .await
    }
}

impl WriteTransaction {
    pub async fn save_job(
        &mut self,
        id: JobId,
        tenant: TenantId,
        job: &(impl Serialize + Sync),
    ) -> Result<()> {
        let text = "INSERT INTO jobs (id, tenant_id, work) VALUES (?, ?, ?) ON CONFLICT (id) \
            DO UPDATE SET work = excluded.work";
        self.execute_statement(sql!(text, id, tenant, to_text(job)))
            .await
    }

    pub async fn delete_job(&mut self, id: JobId) -> Result<()> {
        self.execute_statement(sql!("DELETE FROM jobs WHERE id = ?", id))
            .await
    }

    pub async fn delete_replay_starts_outside(
        &mut self,
        tenant: TenantId,
        period: Range<Time>,
    ) -> Result<()> {
        let text = "DELETE FROM replay_starts WHERE tenant_id = ? \
            AND (started_at <= ? OR started_at >= ?)";
        self.execute_erasure(sql!(text, tenant, period.start, period.end))
            .await?;
        Ok(())
    }

    pub async fn insert_replay_start(
        &mut self,
        tenant: TenantId,
        consumer: &str,
        now: Time,
    ) -> Result<()> {
        let text = "INSERT INTO replay_starts (tenant_id, consumer, started_at) VALUES (?, ?, ?)";
        self.execute_statement(sql!(text, tenant, consumer, now))
            .await
    }
}
