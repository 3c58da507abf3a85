//! An in-memory claim store.

use crate::{ClaimState, ClaimStore};
use std::{
    collections::{HashSet, VecDeque},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// An in-memory [`ClaimStore`] of the most recently handled event ids.
#[derive(Debug)]
pub struct MemoryClaims(Arc<Mutex<EventIds>>);

/// Holds an id in a [`MemoryClaims`] until it is committed or dropped.
#[derive(Debug)]
pub struct MemoryTransaction {
    ids: Arc<Mutex<EventIds>>,
    event_id: String,
}

#[derive(Debug, Default)]
struct EventIds {
    capacity: usize,
    committed: HashSet<String>,
    /// The ids in `committed`, oldest first.
    commit_order: VecDeque<String>,
    /// Not subject to `capacity`: evicting one would let two handlers run at once.
    in_progress: HashSet<String>,
}

impl EventIds {
    fn insert_committed(&mut self, event_id: &str) {
        self.committed.insert(event_id.into());
        self.commit_order.push_back(event_id.into());
        if self.committed.len() > self.capacity
            && let Some(oldest) = self.commit_order.pop_front()
        {
            self.committed.remove(&oldest);
        }
    }
}

fn lock_ids(ids: &Mutex<EventIds>) -> MutexGuard<'_, EventIds> {
    ids.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MemoryClaims {
    /// Retains the ids of the last `capacity` handled events.
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(EventIds {
            capacity,
            ..EventIds::default()
        })))
    }
}

impl ClaimStore for MemoryClaims {
    type Error = Infallible;
    type Transaction = MemoryTransaction;

    async fn begin(&self, event_id: &str) -> Result<ClaimState<MemoryTransaction>, Infallible> {
        let mut ids = lock_ids(&self.0);
        if ids.committed.contains(event_id) {
            return Ok(ClaimState::Committed);
        }
        if !ids.in_progress.insert(event_id.into()) {
            return Ok(ClaimState::InProgress);
        }
        Ok(ClaimState::Acquired(MemoryTransaction {
            ids: self.0.clone(),
            event_id: event_id.into(),
        }))
    }

    async fn commit(transaction: MemoryTransaction) -> Result<(), Infallible> {
        lock_ids(&transaction.ids).insert_committed(&transaction.event_id);
        Ok(())
    }
}

impl Drop for MemoryTransaction {
    fn drop(&mut self) {
        lock_ids(&self.ids).in_progress.remove(&self.event_id);
    }
}
