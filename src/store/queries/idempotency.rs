//! The results that are stored for idempotency keys.

use crate::{
    model::{plugin::Digest, time::Time},
    store::{
        ReadConnection,
        codec::Row,
        error::Result,
        sql::{Sql, row, sql},
    },
};
use bytes::Bytes;

pub struct StoredResult {
    pub key: Digest,
    pub request_digest: Digest,
    pub expires_at: Time,
    pub ciphertext: Bytes,
}

fn read_result(row: &Row) -> Result<StoredResult> {
    Ok(StoredResult {
        key: row.get_column("key")?,
        request_digest: row.get_column("request")?,
        expires_at: row.get_column("expires_at")?,
        ciphertext: row.get_column("answer")?,
    })
}

impl ReadConnection {
    pub async fn get_stored_results(
        &mut self,
        keys: &[Digest],
        now: Time,
    ) -> Result<Vec<StoredResult>> {
        // `+ 0` keeps the planner off the index of expiry times.
        let query = sql!(
            "SELECT * FROM answers WHERE expires_at + 0 > ? AND key IN ({rows})",
            now
        );
        self.fetch_all(query.bind_list(keys.iter().copied()), read_result)
            .await
    }
}

pub fn build_upsert(results: &[StoredResult]) -> Sql<'_> {
    let statement = sql!(
        "INSERT INTO answers (key, request, expires_at, answer) {rows} ON CONFLICT (key) \
         DO UPDATE SET request = excluded.request, expires_at = excluded.expires_at, \
         answer = excluded.answer"
    );
    let rows = results.iter().map(|result| {
        row![
            result.key,
            result.request_digest,
            result.expires_at,
            &result.ciphertext[..]
        ]
    });
    statement.bind_rows(rows)
}
