use super::timers::{BATCH_SIZE, TimerTask, group_by_tenant};
use crate::{error::Result, model::event::StoredState};

impl TimerTask {
    /// Finishes the waiting events whose `expiresAt` has passed. Returns whether more may be left.
    pub(super) async fn expire_events(&self) -> Result<bool> {
        let limit = self.throttle.get_batch_size().max(BATCH_SIZE);
        let overdue = self
            .store
            .acquire_reader()
            .await?
            .list_overdue_events(self.clock.read_earlier_time(), limit)
            .await?;
        let has_more = overdue.len() == limit;
        for (tenant, ids) in group_by_tenant(overdue) {
            let mut transaction = self.transactions.begin_transaction(tenant).await?;
            let mut events = transaction.store.get_events(&ids).await?;
            events.retain(|event| matches!(event.state, StoredState::Queued | StoredState::Held));
            for event in &mut events {
                event.terminate_as(StoredState::Expired, transaction.now);
            }
            transaction.update_events_and_reload(&mut events).await?;
            transaction.commit_and_notify().await?;
        }
        Ok(has_more)
    }
}
