//! The one row of `gateway`: the encrypted identity and the counters of fences and, in `version`,
//! of tenant ids.

use crate::{
    model::id::TenantId,
    store::{ReadConnection, WriteTransaction, error::Result, sql::sql},
};
use bytes::Bytes;

impl ReadConnection {
    pub async fn get_identity(&mut self) -> Result<Bytes> {
        self.fetch_value(sql!("SELECT signing_key FROM gateway"), "signing_key")
            .await
    }
}

impl WriteTransaction {
    /// Stores `ciphertext` if this is a new database, and returns the identity that is stored.
    pub async fn initialize_identity(&mut self, ciphertext: &[u8]) -> Result<Bytes> {
        if self.connection.is_postgres() {
            // With no timeout, since the holder may be upgrading the tenants.
            self.connection
                .execute_script(
                    "SET LOCAL lock_timeout = 0; LOCK TABLE gateway IN SHARE ROW EXCLUSIVE MODE",
                )
                .await?;
        }
        let text = "INSERT INTO gateway (version, fence, signing_key) SELECT 0, 0, ? \
            WHERE NOT EXISTS (SELECT 1 FROM gateway)";
        self.execute_statement(sql!(text, ciphertext)).await?;
        self.get_identity().await
    }

    pub async fn lock_identity(&mut self) -> Result<Bytes> {
        self.fetch_value(
            sql!("SELECT signing_key FROM gateway {lock}"),
            "signing_key",
        )
        .await
    }

    pub async fn update_identity(&mut self, ciphertext: &[u8]) -> Result<()> {
        self.execute_statement(sql!("UPDATE gateway SET signing_key = ?", ciphertext))
            .await
    }

    /// Holds the counter's lock until the transaction ends, which serialises the creation of
    /// tenants.
    pub async fn allocate_tenant_id(&mut self) -> Result<TenantId> {
        let statement = sql!("UPDATE gateway SET version = version + 1 RETURNING version");
        self.fetch_value(statement, "version").await
    }
}
