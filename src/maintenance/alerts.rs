use super::timers::{BATCH_SIZE, TimerTask};
use crate::{error::Result, write::EventRecorder};
use std::collections::BTreeSet;

impl TimerTask {
    /// Records the alerts that are due as messages. Returns whether more may be left.
    pub(super) async fn publish_alerts(&self) -> Result<bool> {
        let now = self.clock.read_steady_time();
        let due_alerts = self
            .store
            .acquire_reader()
            .await?
            .list_due_alerts(now, BATCH_SIZE)
            .await?;
        for tenant in BTreeSet::from_iter(due_alerts.iter().map(|alert| alert.tenant)) {
            let mut transaction = self.transactions.begin_transaction(tenant).await?;
            // Read again under the lock, so that none is published twice or with an old count.
            let mut alerts = transaction
                .store
                .list_due_alerts(transaction.now, BATCH_SIZE)
                .await?;
            alerts.retain(|alert| alert.tenant == tenant);
            if let Some(snapshot) = transaction.find_snapshot(tenant).await? {
                let mut recorder = EventRecorder::new(&mut transaction, &snapshot);
                for alert in &alerts {
                    recorder.record_alert(alert);
                }
            }
            transaction.store.delete_alerts(&alerts).await?;
            transaction.commit_and_notify().await?;
        }
        Ok(due_alerts.len() == BATCH_SIZE)
    }
}
