//! Tells other nodes about committed `wakeups` rows. A `NOTIFY` inside the commit would hold a lock
//! on the whole PostgreSQL cluster until its fsync ends, and so serialise all nodes' commits.

use crate::{model::id::TenantId, store::Store, telemetry::LogError};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use tokio::sync::Notify;

#[derive(Default)]
pub struct WakeupAnnouncer {
    tenants: Mutex<BTreeSet<TenantId>>,
    notify: Notify,
}

impl WakeupAnnouncer {
    pub fn add_tenant(&self, tenant: TenantId) {
        self.tenants.lock().insert(tenant);
        self.notify.notify_one();
    }

    /// Runs until it is dropped. A failed announcement is not retried, since the other nodes also
    /// poll.
    pub async fn run_announcements(&self, store: &Store) {
        loop {
            self.notify.notified().await;
            let tenants = std::mem::take(&mut *self.tenants.lock());
            if !tenants.is_empty() {
                store
                    .announce_wakeups(&tenants)
                    .await
                    .log_error("announce_wakeups", None);
            }
        }
    }
}
