use super::{AttemptKey, IdRange};
use crate::{
    model::{
        attempt::StoredReceipt,
        id::{AttemptId, EndpointId, EventId, ReceiptId, TenantId},
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{row, sql},
    },
};
use std::collections::HashMap;

pub struct ReceiptRow {
    pub tenant: TenantId,
    pub consumer: Option<String>,
    pub receipt: StoredReceipt,
}

#[derive(Default)]
pub struct ReceiptFilter<'a> {
    pub consumer: Option<&'a str>,
    pub endpoint: Option<EndpointId>,
    pub event: Option<EventId>,
}

fn read_receipt(row: &Row) -> Result<StoredReceipt> {
    Ok(StoredReceipt {
        id: row.get_column("id")?,
        evt_id: row.get_column("event_id")?,
        delivery_id: row.get_column("attempt_id")?,
        endpoint_id: row.get_column("endpoint_id")?,
        inner_event_hash: row.get_column("content_hash")?,
        consumer_signature: row.get_column("signature")?,
        verified_at: row.get_column("verified_at")?,
    })
}

impl ReadConnection {
    /// The newest first.
    pub async fn list_receipts(
        &mut self,
        tenant: TenantId,
        filter: &ReceiptFilter<'_>,
        range: IdRange,
    ) -> Result<Vec<StoredReceipt>> {
        // The filter with the fewest rows chooses the index, and a `CASE` hides each other one from
        // the planner.
        let query = sql!(
            "SELECT * FROM receipts WHERE id BETWEEN ? AND ?",
            range.low,
            range.high
        );
        let query = match (filter.event, filter.endpoint) {
            (None, None) => query
                .add_filter("tenant_id = ?", Some(tenant))
                .add_filter("consumer = ?", filter.consumer),
            (Some(event), endpoint) => query
                .add_filter("event_id = ?", Some(event))
                .add_filter("CASE WHEN tenant_id = ? THEN 1 END = 1", Some(tenant))
                .add_filter("CASE WHEN consumer = ? THEN 1 END = 1", filter.consumer)
                .add_filter("CASE WHEN endpoint_id = ? THEN 1 END = 1", endpoint),
            (None, Some(endpoint)) => {
                if !self
                    .owns_receipts(tenant, filter.consumer, endpoint)
                    .await?
                {
                    return Ok(Vec::new());
                }
                query.add_filter("endpoint_id = ?", Some(endpoint))
            }
        };
        let query = query
            .push_text("ORDER BY id DESC LIMIT ?")
            .bind_value(&range.limit);
        self.fetch_all(query, read_receipt).await
    }

    /// Whether `endpoint` has receipts, and they are of `tenant` and of `consumer` if that is
    /// given. An endpoint's tenant and consumer never change, so one receipt decides.
    async fn owns_receipts(
        &mut self,
        tenant: TenantId,
        consumer: Option<&str>,
        endpoint: EndpointId,
    ) -> Result<bool> {
        let text = "SELECT tenant_id, consumer FROM receipts WHERE endpoint_id = ? \
            ORDER BY id DESC LIMIT 1";
        let is_owned = |row: &Row| {
            let stored_consumer: Option<String> = row.get_column("consumer")?;
            Ok(row.get_column::<TenantId>("tenant_id")? == tenant
                && (consumer.is_none() || consumer == stored_consumer.as_deref()))
        };
        Ok(self.fetch_optional(sql!(text, endpoint), is_owned).await? == Some(true))
    }
}

impl WriteTransaction {
    /// A repeated receipt keeps its first id, so the stored ids are returned.
    pub async fn save_receipts(
        &mut self,
        receipts: &[&ReceiptRow],
    ) -> Result<HashMap<AttemptId, ReceiptId>> {
        let statement = sql!(
            "INSERT INTO receipts (event_id, attempt_id, id, tenant_id, endpoint_id, consumer, \
             content_hash, signature, verified_at) {rows} ON CONFLICT (event_id, attempt_id) \
             DO UPDATE SET signature = excluded.signature, verified_at = excluded.verified_at \
             RETURNING attempt_id, id"
        );
        let statement = statement.bind_rows(receipts.iter().map(
            |ReceiptRow {
                 tenant,
                 consumer,
                 receipt,
             }| {
                row![
                    receipt.evt_id,
                    receipt.delivery_id,
                    receipt.id,
                    *tenant,
                    receipt.endpoint_id,
                    consumer.as_deref(),
                    receipt.inner_event_hash,
                    &*receipt.consumer_signature,
                    receipt.verified_at
                ]
            },
        ));
        let ids = self
            .fetch_all(statement, |row| {
                Ok((row.get_column("attempt_id")?, row.get_column("id")?))
            })
            .await?;
        Ok(ids.into_iter().collect())
    }

    pub async fn delete_receipt(&mut self, key: AttemptKey) -> Result<()> {
        self.execute_statement(sql!(
            "DELETE FROM receipts WHERE event_id = ? AND attempt_id = ?",
            key.event,
            key.attempt
        ))
        .await
    }
}
