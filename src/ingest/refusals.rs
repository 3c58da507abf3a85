//! Counts the requests that each source refuses. Anyone can cause a refusal, so none costs a commit
//! of its own.

use crate::{
    error::Result,
    model::{id::SourceId, source::Refusals},
    platform::clock::Clock,
    store::Store,
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};

pub struct RefusalCounter {
    store: Arc<Store>,
    clock: Arc<Clock>,
    unsaved: Mutex<HashMap<SourceId, Refusals>>,
}

impl RefusalCounter {
    pub fn new(store: Arc<Store>, clock: Arc<Clock>) -> Self {
        Self {
            store,
            clock,
            unsaved: Mutex::default(),
        }
    }

    pub fn record_refusal(&self, source: SourceId, reason: &str) {
        let mut unsaved = self.unsaved.lock();
        let refusals = unsaved.entry(source).or_default();
        refusals.count += 1;
        refusals.last_reason = Some(reason.into());
        refusals.last_at = Some(self.clock.read_steady_time());
        metrics::counter!("postern_source_refusals_total").increment(1);
    }

    /// `stored` with this node's refusals that are not saved yet.
    pub fn add_unsaved(&self, source: SourceId, stored: Refusals) -> Refusals {
        match self.unsaved.lock().get(&source) {
            Some(unsaved) => Refusals {
                count: stored.count + unsaved.count,
                ..unsaved.clone()
            },
            None => stored,
        }
    }

    pub async fn save_refusals(&self) -> Result<()> {
        let snapshot = self.unsaved.lock().clone();
        for (source, saved) in snapshot {
            let mut transaction = self.store.begin_write().await?;
            transaction.add_refusals(source, &saved).await?;
            transaction.commit_transaction().await?;
            let mut unsaved = self.unsaved.lock();
            unsaved
                .entry(source)
                .and_modify(|refusals| refusals.count -= saved.count);
            unsaved.retain(|_, refusals| refusals.count > 0);
        }
        Ok(())
    }
}
