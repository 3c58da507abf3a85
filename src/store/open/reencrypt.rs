//! Encrypts every stored secret again, while nodes may be running.

use super::Store;
use crate::{
    crypto::Keyring,
    model::id::{AuditEventId, EndpointId, SourceId, TenantId},
    store::{
        codec::{FromColumn, Row, ToParameter},
        sql::{row, sql},
    },
};
use anyhow::{Result, bail, ensure};
use bytes::Bytes;

const PAGE_SIZE: usize = 100;
const MAX_PASSES: usize = 4;

struct EncryptedColumn {
    table: &'static str,
    primary_key: &'static str,
    name: &'static str,
}

const ENDPOINT_RECORDS: EncryptedColumn = EncryptedColumn {
    table: "endpoints",
    primary_key: "id",
    name: "record",
};
const SOURCE_RECORDS: EncryptedColumn = EncryptedColumn {
    table: "sources",
    primary_key: "id",
    name: "record",
};
const STORED_RESULTS: EncryptedColumn = EncryptedColumn {
    table: "answers",
    primary_key: "key",
    name: "answer",
};
const DATA_KEYS: EncryptedColumn = EncryptedColumn {
    table: "tenants",
    primary_key: "id",
    name: "data_key",
};
const AUDIT_CHANGES: EncryptedColumn = EncryptedColumn {
    table: "audit_events",
    primary_key: "id",
    name: "changes",
};

impl Store {
    /// Puts every secret under the primary key of `keyring`, and returns how many were under the
    /// other.
    pub async fn reencrypt_secrets(&self, keyring: &Keyring) -> Result<u64> {
        let mut reader = self.acquire_reader().await?;
        ensure!(
            reader.is_schema_current().await?,
            "the schema is older than this program: run `postern serve` once, which migrates it"
        );
        // Fails at once if neither key is the database's.
        keyring.reencrypt_bytes(&reader.get_identity().await?)?;
        let mut total_count = 0;
        // A pass that finds nothing shows that no node wrote with the old key during the one
        // before.
        for _ in 0..MAX_PASSES {
            let count = self
                .reencrypt_column(keyring, ENDPOINT_RECORDS, EndpointId::MIN)
                .await?
                + self
                    .reencrypt_column(keyring, SOURCE_RECORDS, SourceId::MIN)
                    .await?
                + self
                    .reencrypt_column(keyring, STORED_RESULTS, Bytes::new())
                    .await?
                + self
                    .reencrypt_column(keyring, DATA_KEYS, TenantId(0))
                    .await?
                + self
                    .reencrypt_column(keyring, AUDIT_CHANGES, AuditEventId::MIN)
                    .await?;
            if count == 0 {
                // Last, since start-up checks the key against it: the new key alone works only once
                // all is done.
                return Ok(total_count + self.reencrypt_identity(keyring).await?);
            }
            total_count += count;
        }
        bail!(
            "a node still encrypts with the old key: give every node the new POSTERN_SECRET_KEY \
             and run this again"
        )
    }

    /// Under its lock, since the admin key may be rotated meanwhile.
    async fn reencrypt_identity(&self, keyring: &Keyring) -> Result<u64> {
        let mut transaction = self.begin_write().await?;
        let Some(ciphertext) = keyring.reencrypt_bytes(&transaction.lock_identity().await?)? else {
            return Ok(0);
        };
        transaction.update_identity(&ciphertext).await?;
        transaction.commit_transaction().await?;
        Ok(1)
    }

    async fn reencrypt_column<K>(
        &self,
        keyring: &Keyring,
        column: EncryptedColumn,
        mut after: K,
    ) -> Result<u64>
    where
        K: FromColumn + for<'a> ToParameter<'a>,
    {
        let EncryptedColumn {
            table,
            primary_key,
            name,
        } = column;
        let select = format!(
            "SELECT {primary_key}, {name} FROM {table} \
             WHERE {primary_key} > ? AND {name} IS NOT NULL ORDER BY {primary_key} LIMIT ?"
        );
        // A row that a node has rewritten meanwhile is left as it is.
        let update = format!(
            "WITH r (row_key, old_value, new_value) AS ({{rows}}) \
             UPDATE {table} SET {name} = r.new_value FROM r \
             WHERE {table}.{primary_key} = r.row_key AND {table}.{name} = r.old_value"
        );
        let read_row = |row: &Row| {
            Ok((
                row.get_column::<K>(primary_key)?,
                row.get_column::<Bytes>(name)?,
            ))
        };
        let mut count = 0;
        loop {
            let query = sql!(select.clone(), after, PAGE_SIZE);
            let page = self
                .acquire_reader()
                .await?
                .with_long_timeout()
                .fetch_all(query, read_row)
                .await?;
            if page.is_empty() {
                return Ok(count);
            }
            let mut rows = Vec::new();
            for (key, old_value) in page {
                if let Some(new_value) = keyring.reencrypt_bytes(&old_value)? {
                    rows.push(row![key, old_value, Bytes::from(new_value)]);
                }
                after = key;
            }
            if !rows.is_empty() {
                count += rows.len() as u64;
                let mut transaction = self.begin_write().await?;
                transaction
                    .execute_statement(sql!(update.clone()).bind_rows(rows))
                    .await?;
                transaction.commit_transaction().await?;
            }
        }
    }
}
