//! Decides which of an endpoint's queued events may be sent next. A group is a sequence of events
//! that must stay in order: the whole queue under `strict`, one ordering key under `keyed`, one
//! event under `none`.
//!
//! Only the front of the queue is in memory, and no group can displace another. A keyed group keeps
//! a few events and leaves the rest in the store. Of the groups that wait for a retry, only those
//! that are due first are loaded. Due retries and first attempts share the attempts in flight.

#[cfg(test)]
mod tests;
mod unloaded;

use crate::model::{
    counters::Position, endpoint::Ordering, event::EventSummary, id::EventId,
    message::OrderingKeyHash, time::Time,
};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use unloaded::UnloadedGroups;

/// The most events of one keyed group that are kept in memory.
pub const MAX_ENTRIES_PER_KEY: usize = 64;
const MAX_STRICT_ENTRIES: usize = 1024;

/// For `keyed` and `none`.
#[derive(Clone, Copy)]
pub struct QueueLimits {
    /// Beyond this, events are loaded only if their class, first attempts or retries, needs them.
    pub max_entries: usize,
    /// How many of the groups whose first event is a retry stay loaded.
    pub max_retries: usize,
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self {
            max_entries: 10_000,
            max_retries: 4096,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueEntry {
    pub id: EventId,
    pub position: Position,
    pub ordering_key_hash: OrderingKeyHash,
    pub byte_count: usize,
    pub window_start: Time,
    /// It is not sent before this.
    pub due_at: Time,
}

impl QueueEntry {
    pub fn new(event: &EventSummary, due_at: Time) -> Self {
        let EventSummary {
            id,
            position,
            ordering_key_hash,
            byte_count,
            window_start,
            ..
        } = *event;
        Self {
            id,
            position,
            ordering_key_hash,
            byte_count,
            window_start,
            due_at,
        }
    }

    /// Whether it has had to wait, even if it is due now.
    fn is_retry(&self) -> bool {
        self.due_at > Time::EPOCH
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(i64);

#[derive(Default)]
struct Group {
    entries: VecDeque<QueueEntry>,
    in_flight_count: u32,
    /// Its events after this position were left in the store.
    spilled_after: Option<Position>,
}

/// Selects the next queued events of a group that has none in memory, up to
/// [`MAX_ENTRIES_PER_KEY`].
#[derive(Clone, Copy, Debug)]
pub struct GroupRefill {
    pub group: GroupId,
    pub key: Option<OrderingKeyHash>,
    pub after: Position,
    pub through: Position,
}

/// Divides the attempts in flight between first attempts and retries, so that neither can starve
/// the other.
#[derive(Default)]
struct AttemptBalance {
    /// Retries in flight, minus first attempts in flight.
    retry_surplus: isize,
    was_last_attempt_retry: bool,
}

impl AttemptBalance {
    fn prefers_retry(&self) -> bool {
        self.retry_surplus < 0 || (self.retry_surplus == 0 && !self.was_last_attempt_retry)
    }

    fn record_start(&mut self, entry: &QueueEntry) {
        self.retry_surplus += if entry.is_retry() { 1 } else { -1 };
        self.was_last_attempt_retry = entry.is_retry();
    }

    fn record_completion(&mut self, entry: &QueueEntry) {
        self.retry_surplus -= if entry.is_retry() { 1 } else { -1 };
    }
}

pub struct OrderingScheduler {
    ordering: Ordering,
    limits: QueueLimits,
    groups: HashMap<GroupId, Group>,
    /// Each of `groups` with nothing in flight is in this index or the next, by its first event.
    first_attempts: BTreeMap<Position, GroupId>,
    /// By due time.
    retries: BTreeSet<(Time, GroupId)>,
    unloaded: UnloadedGroups,
    balance: AttemptBalance,
    entry_count: usize,
    now: Time,
}

impl OrderingScheduler {
    pub fn new(ordering: Ordering, limits: QueueLimits) -> Self {
        Self {
            ordering,
            limits,
            groups: HashMap::new(),
            first_attempts: BTreeMap::new(),
            retries: BTreeSet::new(),
            unloaded: UnloadedGroups::default(),
            balance: AttemptBalance::default(),
            entry_count: 0,
            now: Time::EPOCH,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entry_count == 0 && self.unloaded.is_empty()
    }

    pub fn count_entries(&self) -> usize {
        self.entry_count
    }

    /// Of those in memory and not in flight.
    pub fn count_retries(&self) -> usize {
        self.retries.len()
    }

    /// Bounds memory: once it is full, new events stay in the store until [`Self::needs_entries`].
    pub fn is_full(&self) -> bool {
        self.entry_count
            >= if self.ordering == Ordering::Strict {
                MAX_STRICT_ENTRIES
            } else {
                self.limits.max_entries
            }
    }

    /// Whether no first attempt is ready, and later events of the queue could be.
    pub fn needs_entries(&self) -> bool {
        if self.ordering == Ordering::Strict {
            self.entry_count == 0
        } else {
            self.first_attempts.is_empty() && self.retries.len() <= self.limits.max_retries
        }
    }

    fn get_group_id(&self, entry: &QueueEntry) -> GroupId {
        GroupId(match self.ordering {
            Ordering::Strict => 0,
            Ordering::Keyed => entry.ordering_key_hash.0,
            Ordering::None => entry.id.get_time().0,
        })
    }

    /// Changes a group and updates the indexes. An evicted group becomes exhausted and so is loaded
    /// again, since the change may have ended its wait.
    fn update_group(&mut self, id: GroupId, change: impl FnOnce(&mut Group)) {
        let group = self.groups.entry(id).or_insert_with(|| Group {
            spilled_after: self.unloaded.remove_group(id),
            ..Group::default()
        });
        if let Some(first) = group.entries.front() {
            self.first_attempts.remove(&first.position);
            self.retries.remove(&(first.due_at, id));
        }
        self.entry_count -= group.entries.len();

        change(group);
        let is_retry = group.entries.front().is_some_and(QueueEntry::is_retry);
        let max_entries = if is_retry { 1 } else { MAX_ENTRIES_PER_KEY };
        if self.ordering == Ordering::Keyed && group.entries.len() > max_entries {
            group.entries.truncate(max_entries);
            group.entries.shrink_to_fit();
            group.spilled_after = group.entries.back().map(|last| last.position);
        }

        self.entry_count += group.entries.len();
        if group.in_flight_count > 0 {
            return;
        }
        match group.entries.front() {
            Some(first) if is_retry => _ = self.retries.insert((first.due_at, id)),
            Some(first) => _ = self.first_attempts.insert(first.position, id),
            None => {
                if let Some(after) = group.spilled_after {
                    self.unloaded.insert_exhausted(id, after);
                }
                self.groups.remove(&id);
            }
        }
    }

    /// Appends the next event of the queue.
    pub fn push_entry(&mut self, entry: QueueEntry) {
        let id = self.get_group_id(&entry);
        if self.unloaded.has_group(id) {
            return;
        }
        self.update_group(id, |group| {
            if group.spilled_after.is_none() {
                group.entries.push_back(entry);
            }
        });
    }

    /// Unloads the retries beyond `max_retries` that are due last.
    pub fn evict_retries(&mut self) {
        while self.retries.len() > self.limits.max_retries
            && let Some((due_at, id)) = self.retries.pop_last()
            && let Some(group) = self.groups.remove(&id)
        {
            self.entry_count -= group.entries.len();
            let after = Position(group.entries[0].position.0 - 1);
            self.unloaded.insert_evicted(id, due_at, after);
        }
    }

    /// `cursor` is the position of the last event that was pushed.
    pub fn next_group_to_refill(&self, cursor: Position) -> Option<GroupRefill> {
        let exhausted = self
            .unloaded
            .get_next_exhausted()
            .filter(|_| !self.is_full() || self.needs_entries());
        let (group, after) = exhausted.or_else(|| self.find_evicted_to_load())?;
        let is_keyed = self.ordering == Ordering::Keyed;
        Some(GroupRefill {
            group,
            key: is_keyed.then_some(OrderingKeyHash(group.0)),
            after,
            through: if is_keyed {
                cursor
            } else {
                Position(after.0 + 1)
            },
        })
    }

    /// A due retry is loaded once it is among the next to be sent: early enough to share a claim
    /// with those, and late enough not to be evicted again.
    fn find_evicted_to_load(&self) -> Option<(GroupId, Position)> {
        let (due_at, id, after) = self.unloaded.get_next_evicted()?;
        let mut earlier_retries = self.retries.range(..(due_at, id));
        (due_at <= self.now && earlier_retries.nth(self.limits.max_retries / 32).is_none())
            .then_some((id, after))
    }

    /// `entries` are what the group's [`GroupRefill`] selects.
    pub fn refill_group(&mut self, id: GroupId, mut entries: Vec<QueueEntry>) {
        // It stays a retry even if the store has no due time for it, as for a blocked retraction.
        if let Some(due_at) = self.unloaded.record_refill(id)
            && let Some(first) = entries.first_mut()
        {
            first.due_at = first.due_at.max(due_at);
        }
        self.update_group(id, |group| {
            group.spilled_after = entries
                .get(MAX_ENTRIES_PER_KEY - 1)
                .map(|last| last.position);
            group.entries = entries.into();
        });
    }

    pub fn remove_entry(&mut self, entry: &QueueEntry) {
        let is_keyed = self.ordering == Ordering::Keyed;
        self.update_group(self.get_group_id(entry), |group| {
            if let Some(index) = group.entries.iter().position(|other| other.id == entry.id) {
                group.entries.remove(index);
            } else if group.spilled_after == Some(Position(entry.position.0 - 1)) {
                // It was evicted. A refill must skip it, since its result may not be stored yet.
                group.spilled_after = is_keyed.then_some(entry.position);
            }
        });
    }

    /// Applies `change` to the entry with the id of `entry`, if that is in memory.
    pub fn update_entry(&mut self, entry: &QueueEntry, change: impl FnOnce(&mut QueueEntry)) {
        self.update_group(self.get_group_id(entry), |group| {
            if let Some(stored) = group.entries.iter_mut().find(|other| other.id == entry.id) {
                change(stored);
            }
        });
    }

    pub fn mark_in_flight(&mut self, entry: &QueueEntry) {
        self.balance.record_start(entry);
        self.update_group(self.get_group_id(entry), |group| group.in_flight_count += 1);
    }

    /// `entry` is the one that was passed to [`Self::mark_in_flight`].
    pub fn clear_in_flight(&mut self, entry: &QueueEntry) {
        self.balance.record_completion(entry);
        self.update_group(self.get_group_id(entry), |group| group.in_flight_count -= 1);
    }

    pub fn is_group_in_flight(&self, entry: &QueueEntry) -> bool {
        self.groups
            .get(&self.get_group_id(entry))
            .is_some_and(|group| group.in_flight_count > 0)
    }

    pub fn advance_time(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Of the earliest retry that is not in flight. It may be past.
    pub fn next_due_time(&self) -> Option<Time> {
        let loaded = self.retries.first().map(|(due_at, _)| *due_at);
        let evicted = self.unloaded.get_next_evicted().map(|(due_at, ..)| due_at);
        loaded.into_iter().chain(evicted).min()
    }

    /// The groups whose first event may be sent now, alternating between first attempts and
    /// retries.
    fn iter_ready_groups(&self) -> impl Iterator<Item = &Group> {
        let mut first_attempts = self.first_attempts.values();
        let due_retries = self.retries.range(..=(self.now, GroupId(i64::MAX)));
        let mut due_retries = due_retries.map(|(_, id)| id);
        let mut prefers_retry = self.balance.prefers_retry();
        std::iter::from_fn(move || {
            let id = if prefers_retry {
                due_retries.next().or_else(|| first_attempts.next())
            } else {
                first_attempts.next().or_else(|| due_retries.next())
            };
            prefers_retry = !prefers_retry;
            id.map(|id| &self.groups[id])
        })
    }

    /// The event to send now.
    pub fn next_ready_entry(&self) -> Option<QueueEntry> {
        self.iter_ready_groups().next()?.entries.front().copied()
    }

    /// The first event of each loaded group with nothing in flight, whatever its backoff.
    pub fn iter_group_heads(&self) -> impl Iterator<Item = &QueueEntry> {
        self.groups
            .values()
            .filter(|group| group.in_flight_count == 0)
            .filter_map(|group| group.entries.front())
    }

    /// Up to `count` events that will be sent next if none fails: the ready groups' first events,
    /// then their second ones, and so on.
    pub fn list_upcoming(&self, count: usize) -> Vec<QueueEntry> {
        let mut groups: VecDeque<_> = self
            .iter_ready_groups()
            .take(count)
            .map(|group| group.entries.iter())
            .collect();
        let mut upcoming = Vec::new();
        while upcoming.len() < count
            && let Some(mut group) = groups.pop_front()
        {
            if let Some(entry) = group.next()
                && entry.due_at <= self.now
            {
                upcoming.push(*entry);
                groups.push_back(group);
            }
        }
        upcoming
    }

    pub fn iter_entries(&self) -> impl Iterator<Item = &QueueEntry> {
        self.groups.values().flat_map(|group| &group.entries)
    }
}
