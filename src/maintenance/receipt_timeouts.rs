use super::timers::{BATCH_SIZE, TimerTask, group_by_tenant};
use crate::{error::Result, model::attempt::ReceiptState, write::apply_receipt_failure};

impl TimerTask {
    /// Fails the attempts whose receipt window has ended. Returns whether more may be left.
    pub(super) async fn time_out_receipts(&self) -> Result<bool> {
        let now = self.clock.read_steady_time();
        let overdue = self
            .store
            .acquire_reader()
            .await?
            .list_overdue_receipts(now, BATCH_SIZE)
            .await?;
        let has_more = overdue.len() == BATCH_SIZE;
        for (tenant, keys) in group_by_tenant(overdue) {
            let mut transaction = self.transactions.begin_transaction(tenant).await?;
            let snapshot = transaction.find_snapshot(tenant).await?;
            let mut attempts = transaction.store.get_attempts(&keys).await?;
            attempts.retain(|attempt| attempt.receipt_state == ReceiptState::Awaited);
            for attempt in attempts {
                let endpoint = snapshot
                    .as_ref()
                    .and_then(|snapshot| snapshot.routes.get_endpoint(attempt.endpoint));
                apply_receipt_failure(
                    &mut transaction,
                    endpoint.map(|endpoint| &**endpoint),
                    attempt,
                )
                .await?;
            }
            transaction.commit_and_notify().await?;
        }
        Ok(has_more)
    }
}
