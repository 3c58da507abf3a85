use super::{TenantItem, data_keys::DataKeys};
use crate::{
    crypto::{DataKey, ValueLocation},
    model::{
        attempt::{Attempt, AttemptResult},
        id::{AttemptId, EventId},
        time::Time,
    },
    store::{
        ReadConnection, WriteTransaction,
        codec::Row,
        error::Result,
        sql::{Sql, row, sql},
    },
};

use bytes::Bytes;

/// The columns of `attempts a` that [`read_attempt`] needs.
pub const ATTEMPT_COLUMNS: &str = "a.*, \
    (SELECT tenant_id FROM endpoints p WHERE p.id = a.endpoint_id) AS tenant_id, \
    (SELECT url FROM endpoint_urls u WHERE u.endpoint_id = a.endpoint_id \
    AND u.version <= a.endpoint_version ORDER BY u.version DESC LIMIT 1) AS url, \
    (SELECT max(version) FROM endpoint_urls u WHERE u.endpoint_id = a.endpoint_id \
    AND u.version <= a.endpoint_version) AS url_version";

/// The primary key of `attempts`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AttemptKey {
    pub event: EventId,
    pub attempt: AttemptId,
}

pub fn read_attempt(row: &Row, key: &DataKey) -> Result<Attempt> {
    let id = row.get_column("id")?;
    let endpoint = row.get_column("endpoint_id")?;
    // A damaged text is left out, so that the rest of the attempt stays readable.
    let decrypt_text = |column, location| -> Result<_> {
        let ciphertext: Option<Bytes> = row.get_column(column)?;
        Ok(ciphertext.and_then(|ciphertext| key.decrypt_text(location, &ciphertext)))
    };
    let url = match row.get_column("url_version")? {
        Some(version) => decrypt_text("url", ValueLocation::Url(endpoint, version))?,
        None => None,
    };
    let snippet = decrypt_text("snippet", ValueLocation::Snippet(id))?;
    Ok(Attempt {
        id,
        tenant: row.get_column("tenant_id")?,
        event: row.get_column("event_id")?,
        endpoint,
        endpoint_version: row.get_column("endpoint_version")?,
        url,
        number: row.get_column("number")?,
        result: row.get_column("result")?,
        stored_result: row.get_column("result")?,
        status: row.get_column("status")?,
        error_code: row.get_column("error_code")?,
        content_hash: row.get_column("content_hash")?,
        consent_id: row.get_column("consent")?,
        completed_at: row.get_column("completed_at")?,
        snippet: snippet.or(row.get_column("clear_snippet")?),
        snippet_expires_at: row.get_column("snippet_expires_at")?,
        receipt_state: row.get_column("confirmation")?,
        receipt_due_at: row.get_column("receipt_due_at")?,
    })
}

impl ReadConnection {
    pub async fn get_attempts(&mut self, keys: &[AttemptKey]) -> Result<Vec<Attempt>> {
        let query = sql!(format!(
            "WITH r (event_id, id) AS ({{rows}}) SELECT {ATTEMPT_COLUMNS} FROM r \
             CROSS JOIN attempts a WHERE a.event_id = r.event_id AND a.id = r.id"
        ));
        self.fetch_decrypted(
            query.bind_rows(keys.iter().map(|key| row![key.event, key.attempt])),
            read_attempt,
        )
        .await
    }

    /// The oldest first.
    pub async fn list_successful_attempts(&mut self, event: EventId) -> Result<Vec<Attempt>> {
        let query = sql!(
            format!(
                "SELECT {ATTEMPT_COLUMNS} FROM attempts a WHERE event_id = ? AND result = ? \
                ORDER BY id"
            ),
            event,
            AttemptResult::Success
        );
        self.fetch_decrypted(query, read_attempt).await
    }

    /// Attempts whose receipt did not come in time.
    pub async fn list_overdue_receipts(
        &mut self,
        now: Time,
        limit: usize,
    ) -> Result<Vec<TenantItem<AttemptKey>>> {
        let text = "SELECT (SELECT tenant_id FROM events e WHERE e.id = a.event_id) AS tenant_id, \
            event_id, id FROM attempts a WHERE confirmation = 1 AND receipt_due_at < ? \
            ORDER BY receipt_due_at LIMIT ?";
        let read_row = |row: &Row| {
            let item = AttemptKey {
                event: row.get_column("event_id")?,
                attempt: row.get_column("id")?,
            };
            Ok(TenantItem {
                tenant: row.get_column("tenant_id")?,
                item,
            })
        };
        self.fetch_all(sql!(text, now, limit), read_row).await
    }
}

impl WriteTransaction {
    /// Ends the receipt windows that end after `horizon`, as they do if the clock stepped back
    /// across a restart.
    pub async fn end_future_receipt_windows(&mut self, horizon: Time, now: Time) -> Result<()> {
        let text =
            "UPDATE attempts SET receipt_due_at = ? WHERE confirmation = 1 AND receipt_due_at > ?";
        self.execute_statement(sql!(text, now, horizon)).await
    }
}

pub fn build_upsert<'a>(attempts: &'a [Attempt], keys: &DataKeys) -> Sql<'a> {
    let statement = sql!(
        "INSERT INTO attempts (event_id, id, endpoint_id, number, result, status, error_code, \
         content_hash, consent, completed_at, snippet_expires_at, confirmation, receipt_due_at, \
         endpoint_version, snippet) {rows} ON CONFLICT (event_id, id) \
         DO UPDATE SET number = excluded.number, result = excluded.result, \
         status = excluded.status, error_code = excluded.error_code, \
         completed_at = excluded.completed_at, snippet_expires_at = excluded.snippet_expires_at, \
         confirmation = excluded.confirmation, receipt_due_at = excluded.receipt_due_at, \
         endpoint_version = excluded.endpoint_version, snippet = excluded.snippet, \
         clear_snippet = NULL"
    );
    statement.bind_rows(attempts.iter().map(|attempt| {
        let snippet = attempt.snippet.clone().map(|snippet| {
            let location = ValueLocation::Snippet(attempt.id);
            keys[attempt.tenant].encrypt_text(location, snippet)
        });
        row![
            attempt.event,
            attempt.id,
            attempt.endpoint,
            attempt.number,
            attempt.result,
            attempt.status,
            attempt.error_code.as_deref(),
            attempt.content_hash,
            attempt.consent_id,
            attempt.completed_at,
            attempt.snippet_expires_at,
            attempt.receipt_state,
            attempt.receipt_due_at,
            attempt.endpoint_version;
            snippet
        ]
    }))
}
