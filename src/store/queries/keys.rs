//! API keys.

use super::IdRange;
use crate::{
    model::{
        counters::ConfigVersion,
        id::{KeyId, TenantId},
        json::to_text,
        key::{Key, KeyHash},
        time::Time,
    },
    store::{ReadConnection, WriteTransaction, codec::Row, error::Result, sql::sql},
};

pub struct VersionedKey {
    pub key: Key,
    /// A version of its tenant at which it existed.
    pub config_version: ConfigVersion,
}

fn read_key(row: &Row) -> Result<Key> {
    let id: KeyId = row.get_column("id")?;
    Ok(Key {
        id,
        tenant: row.get_column("tenant_id")?,
        scopes: row.get_json("scopes")?,
        consumer: row.get_column("consumer")?,
        description: row.get_column("description")?,
        expires_at: row.get_column("expires_at")?,
        created_at: id.get_time(),
    })
}

impl ReadConnection {
    pub async fn find_key(&mut self, hash: &KeyHash) -> Result<Option<VersionedKey>> {
        let text = "SELECT keys.*, (SELECT version FROM tenant_counters c \
            WHERE c.tenant_id = keys.tenant_id ORDER BY revision DESC LIMIT 1) AS config_version \
            FROM keys WHERE hash = ?";
        let read_row = |row: &Row| {
            Ok(VersionedKey {
                key: read_key(row)?,
                config_version: row.get_column("config_version")?,
            })
        };
        self.fetch_optional(sql!(text, &hash.0[..]), read_row).await
    }

    pub async fn list_keys(
        &mut self,
        tenant: TenantId,
        consumer: Option<&str>,
        range: IdRange,
    ) -> Result<Vec<Key>> {
        let query = sql!(
            "SELECT * FROM keys WHERE tenant_id = ? AND id BETWEEN ? AND ?",
            tenant,
            range.low,
            range.high
        )
        .add_filter("consumer = ?", consumer)
        .push_text("ORDER BY id DESC LIMIT ?")
        .bind_value(&range.limit);
        self.fetch_all(query, read_key).await
    }
}

impl WriteTransaction {
    pub async fn insert_key(&mut self, key: &Key, hash: &KeyHash) -> Result<()> {
        let text = "INSERT INTO keys (hash, id, tenant_id, scopes, consumer, description, \
            expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let scopes = to_text(&key.scopes);
        self.execute_statement(sql!(
            text,
            &hash.0[..],
            key.id,
            key.tenant,
            scopes,
            key.consumer,
            key.description,
            key.expires_at
        ))
        .await
    }

    pub async fn delete_key(&mut self, tenant: TenantId, id: KeyId) -> Result<()> {
        let statement = sql!(
            "DELETE FROM keys WHERE tenant_id = ? AND id = ?",
            tenant,
            id
        );
        self.execute_erasure(statement).await?;
        Ok(())
    }

    pub async fn delete_expired_keys(
        &mut self,
        tenant: TenantId,
        description: &str,
        now: Time,
    ) -> Result<()> {
        let text = "DELETE FROM keys WHERE tenant_id = ? AND description = ? AND expires_at <= ?";
        self.execute_erasure(sql!(text, tenant, description, now))
            .await?;
        Ok(())
    }
}
