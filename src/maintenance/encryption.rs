//! Encrypts the payloads, bodies, details and snippets of a database that was in format 1.

use super::BackgroundThrottle;
use crate::{
    delivery::WorkerRegistry, error::Result, model::id::TenantId, store::Store,
    telemetry::LogError, write::TransactionManager,
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct EncryptionTask {
    pub store: Arc<Store>,
    pub transactions: Arc<TransactionManager>,
    pub registry: Arc<WorkerRegistry>,
    pub throttle: BackgroundThrottle,
}

impl EncryptionTask {
    /// Never returns. Once nothing is in the clear it makes no more queries.
    pub async fn run_encryption(self) {
        while self
            .try_encrypt_all()
            .await
            .log_error("encrypt_content", None)
            != Some(true)
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        std::future::pending().await
    }

    /// Returns whether everything is encrypted.
    async fn try_encrypt_all(&self) -> Result<bool> {
        let mut reader = self.store.acquire_reader().await?;
        let tenants = reader.list_tenants_with_clear_content().await?;
        drop(reader);
        if tenants.is_empty() || !self.registry.is_leader() {
            return Ok(tenants.is_empty());
        }
        tracing::info!(
            tenant_count = tenants.len(),
            "encrypting the data of format 1"
        );
        // First, since only a tenant's messages record that work is left.
        self.encrypt_snippets().await?;
        let mut is_complete = true;
        for tenant in tenants {
            let result = self.encrypt_messages(tenant).await;
            is_complete &= result.log_error("encrypt_content", Some(tenant)).is_some();
        }
        if is_complete {
            tracing::info!("encrypted the data of format 1");
        }
        Ok(is_complete)
    }

    async fn encrypt_snippets(&self) -> Result<()> {
        loop {
            let mut transaction = self.store.begin_write().await?;
            let started_at = Instant::now();
            let limit = self.throttle.get_batch_size();
            let snippet_count = transaction.encrypt_clear_snippets(limit).await?;
            transaction.commit_transaction().await?;
            if snippet_count == 0 {
                return Ok(());
            }
            self.throttle.yield_to_publishes(started_at).await;
        }
    }

    async fn encrypt_messages(&self, tenant: TenantId) -> Result<()> {
        let mut message_count = 0;
        let mut logged_at = Instant::now();
        loop {
            let mut transaction = self.transactions.begin_transaction(tenant).await?;
            let started_at = Instant::now();
            let limit = self.throttle.get_batch_size();
            let page_size = transaction
                .store
                .encrypt_clear_messages(tenant, limit)
                .await?;
            transaction.commit_and_notify().await?;
            let Some(page_size) = page_size else {
                return Ok(());
            };
            message_count += page_size;
            if logged_at.elapsed() >= LOG_INTERVAL {
                tracing::info!(
                    tenant = tenant.0,
                    message_count,
                    "still encrypting messages"
                );
                logged_at = Instant::now();
            }
            self.throttle.yield_to_publishes(started_at).await;
        }
    }
}
