//! Deletes data whose retention has ended.

use super::events::read_event;
use crate::{
    model::{
        event::Event,
        id::{EndpointId, EventId, MessageId, TenantId},
        time::Time,
    },
    store::{
        ReadConnection, WriteTransaction,
        error::Result,
        sql::{row, sql},
    },
};
use std::collections::HashMap;

impl ReadConnection {
    pub async fn count_message_events(
        &mut self,
        messages: &[MessageId],
    ) -> Result<HashMap<MessageId, usize>> {
        let query = sql!(
            "SELECT message_id, count(*) AS event_count FROM events WHERE message_id IN ({rows}) \
             GROUP BY message_id"
        );
        let query = query.bind_list(messages.iter().copied());
        let counts = self
            .fetch_all(query, |row| {
                Ok((
                    row.get_column("message_id")?,
                    row.get_column("event_count")?,
                ))
            })
            .await?;
        Ok(counts.into_iter().collect())
    }

    /// An endpoint's test events beyond the newest `kept_count`.
    pub async fn list_old_test_events(
        &mut self,
        endpoint: EndpointId,
        kept_count: usize,
    ) -> Result<Vec<Event>> {
        let text = "SELECT * FROM events WHERE endpoint_id = ? AND kind = 2 \
            ORDER BY id DESC LIMIT 100 OFFSET ?";
        self.fetch_all(sql!(text, endpoint, kept_count), read_event)
            .await
    }
}

impl WriteTransaction {
    /// With their attempts and receipts.
    pub async fn delete_events(&mut self, ids: &[EventId]) -> Result<()> {
        for text in [
            "DELETE FROM attempts WHERE event_id IN ({rows})",
            "DELETE FROM receipts WHERE event_id IN ({rows})",
        ] {
            self.execute_erasure(sql!(text).bind_list(ids.iter().copied()))
                .await?;
        }
        self.delete_and_count_events(ids).await
    }

    /// With their bodies and index rows.
    pub async fn delete_messages(&mut self, tenant: TenantId, ids: &[MessageId]) -> Result<()> {
        self.update_subject_index(tenant, ids, &[]).await?;
        self.execute_erasure(
            sql!("DELETE FROM bodies WHERE message_id IN ({rows})").bind_list(ids.iter().copied()),
        )
        .await?;
        let statement = sql!("DELETE FROM messages WHERE (tenant_id, id) IN ({rows})");
        self.execute_erasure(statement.bind_rows(ids.iter().map(|id| row![tenant, *id])))
            .await?;
        Ok(())
    }

    /// Erases up to `limit` each of the expired snippets, stored results and sessions. Returns
    /// whether more may be left.
    pub async fn erase_expired_data(&mut self, now: Time, limit: usize) -> Result<bool> {
        let erase_snippets = |column| {
            let text = format!(
                "UPDATE attempts SET {column} = NULL \
                 WHERE (event_id, id) IN (SELECT event_id, id FROM attempts \
                 WHERE {column} IS NOT NULL AND snippet_expires_at <= ? LIMIT ?)"
            );
            sql!(text, now, limit)
        };
        let results = "DELETE FROM answers WHERE expires_at + 0 <= ? \
            AND key IN (SELECT key FROM answers WHERE expires_at <= ? LIMIT ?)";
        let sessions = "DELETE FROM sessions WHERE id IN \
            (SELECT id FROM sessions WHERE expires_at <= ? LIMIT ?)";
        let mut has_more = false;
        for statement in [
            erase_snippets("snippet"),
            erase_snippets("clear_snippet"),
            sql!(results, now, now, limit),
            sql!(sessions, now, limit),
        ] {
            has_more |= self.execute_erasure(statement).await? >= limit as u64;
        }
        Ok(has_more)
    }

    /// Everything of a deleted tenant but its messages and audit events, which are deleted first
    /// and in batches.
    pub async fn purge_tenant(&mut self, tenant: TenantId) -> Result<()> {
        for table in [
            "endpoints",
            "endpoint_urls",
            "sources",
            "plugins",
            "plugin_versions",
            "heads",
            "blocks",
            "alerts",
            "replay_starts",
        ] {
            self.execute_erasure(sql!(
                format!("DELETE FROM {table} WHERE tenant_id = ?"),
                tenant
            ))
            .await?;
        }
        Ok(())
    }
}
