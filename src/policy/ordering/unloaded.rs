//! The groups that have events in the store and none in memory. Their number is unbounded, so each
//! has only the integers that are needed to load it again.

use super::GroupId;
use crate::model::{counters::Position, time::Time};
use std::collections::{BTreeMap, BTreeSet};

/// Each [`Position`] is the one after which the group's events are in the store.
#[derive(Default)]
pub struct UnloadedGroups {
    /// The groups whose loaded events have all finished.
    exhausted: BTreeMap<GroupId, Position>,
    /// Exhausted groups are refilled round-robin.
    last_refilled: GroupId,
    /// The groups whose first event is a retry, with its due time.
    evicted: BTreeMap<GroupId, (Time, Position)>,
    evicted_by_due_time: BTreeSet<(Time, GroupId)>,
}

impl UnloadedGroups {
    pub fn is_empty(&self) -> bool {
        self.exhausted.is_empty() && self.evicted.is_empty()
    }

    pub fn has_group(&self, id: GroupId) -> bool {
        self.exhausted.contains_key(&id) || self.evicted.contains_key(&id)
    }

    pub fn insert_exhausted(&mut self, id: GroupId, after: Position) {
        self.exhausted.insert(id, after);
    }

    pub fn insert_evicted(&mut self, id: GroupId, due_at: Time, after: Position) {
        self.evicted.insert(id, (due_at, after));
        self.evicted_by_due_time.insert((due_at, id));
    }

    pub fn remove_group(&mut self, id: GroupId) -> Option<Position> {
        let Some((due_at, after)) = self.evicted.remove(&id) else {
            return self.exhausted.remove(&id);
        };
        self.evicted_by_due_time.remove(&(due_at, id));
        Some(after)
    }

    /// Returns the due time of the group, if it was evicted.
    pub fn record_refill(&mut self, id: GroupId) -> Option<Time> {
        let due_at = self.evicted.get(&id).map(|(due_at, _)| *due_at);
        if due_at.is_none() {
            self.last_refilled = id;
        }
        due_at
    }

    pub fn get_next_exhausted(&self) -> Option<(GroupId, Position)> {
        let mut later = self.exhausted.range(self.last_refilled..);
        let next = later.find(|(id, _)| **id != self.last_refilled);
        let (id, after) = next.or_else(|| self.exhausted.first_key_value())?;
        Some((*id, *after))
    }

    /// The evicted group that is due first.
    pub fn get_next_evicted(&self) -> Option<(Time, GroupId, Position)> {
        let &(due_at, id) = self.evicted_by_due_time.first()?;
        Some((due_at, id, self.evicted[&id].1))
    }
}
