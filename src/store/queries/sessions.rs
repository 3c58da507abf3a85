//! The console and portal sessions that have not been signed out.

use crate::{
    model::time::Time,
    store::{ReadConnection, WriteTransaction, error::Result, sql::sql},
};

impl ReadConnection {
    pub async fn get_session_expiry(&mut self, id: &[u8]) -> Result<Option<Time>> {
        self.fetch_optional_value(
            sql!("SELECT expires_at FROM sessions WHERE id = ?", id),
            "expires_at",
        )
        .await
    }
}

impl WriteTransaction {
    pub async fn insert_session(&mut self, id: &[u8], expires_at: Time) -> Result<()> {
        self.execute_statement(sql!(
            "INSERT INTO sessions (id, expires_at) VALUES (?, ?)",
            id,
            expires_at
        ))
        .await
    }

    pub async fn delete_session(&mut self, id: &[u8]) -> Result<()> {
        self.execute_erasure(sql!("DELETE FROM sessions WHERE id = ?", id))
            .await?;
        Ok(())
    }
}
