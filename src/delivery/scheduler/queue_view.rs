//! The part of an endpoint's queue that its worker has in memory.

use crate::{
    model::{
        counters::Position,
        endpoint::{MAX_IN_FLIGHT, Ordering},
        event::{Event, EventKind, RequestedAction},
        id::EventId,
        time::Time,
    },
    policy::ordering::{OrderingScheduler, QueueEntry, QueueLimits},
    write::AppendedEvent,
};

pub const PAGE_SIZE: usize = 512;
/// How many requested events one reload reads.
pub const MAX_REQUESTED_EVENTS: usize = 2 * MAX_IN_FLIGHT;
/// An older blocked retraction is not told when its cause finishes, and waits for its recheck. More
/// than an open breaker keeps loaded, so that none is chosen as a probe.
const MAX_BLOCKED_RETRACTIONS: usize = 10_000;

/// An event with a pending test, stop or Resend, which goes ahead of the queue.
pub struct RequestedEvent {
    pub entry: QueueEntry,
    pub is_test: bool,
    pub is_stop: bool,
}

/// A retraction that waits for its cause to finish.
struct BlockedRetraction {
    cause: EventId,
    entry: QueueEntry,
}

pub struct QueueView {
    pub ordering: OrderingScheduler,
    /// Every queued event up to this position has been given to `ordering`.
    pub cursor: Position,
    /// The tenant's position when the store was last read.
    read_through: Position,
    /// The store may have queued events after `cursor`.
    pub has_unloaded_events: bool,
    /// All of this must be reloaded before anything is sent.
    pub is_stale: bool,
    pub requested: Vec<RequestedEvent>,
    /// The store may have more than `requested` had.
    pub has_more_requested: bool,
    blocked: Vec<BlockedRetraction>,
}

impl QueueView {
    pub fn new(ordering: Ordering, limits: QueueLimits) -> Self {
        Self {
            ordering: OrderingScheduler::new(ordering, limits),
            cursor: Position::default(),
            read_through: Position::default(),
            has_unloaded_events: true,
            is_stale: true,
            requested: Vec::new(),
            has_more_requested: false,
            blocked: Vec::new(),
        }
    }

    /// An empty view that is ready for its first page.
    pub fn from_reload(ordering: Ordering, limits: QueueLimits, tenant_position: Position) -> Self {
        Self {
            read_through: tenant_position,
            is_stale: false,
            ..Self::new(ordering, limits)
        }
    }

    pub fn add_requested(&mut self, event: &Event) {
        self.requested.push(RequestedEvent {
            entry: QueueEntry::new(&event.into(), Time::EPOCH),
            is_test: event.kind == EventKind::Test,
            is_stop: event.requested_action == RequestedAction::Stop,
        });
    }

    pub fn is_requested(&self, id: EventId) -> bool {
        self.requested
            .iter()
            .any(|requested| requested.entry.id == id)
    }

    pub fn remove_requested(&mut self, id: EventId) {
        self.requested.retain(|requested| requested.entry.id != id);
    }

    pub fn append_page(&mut self, entries: Vec<QueueEntry>, tenant_position: Position) {
        self.read_through = tenant_position;
        self.has_unloaded_events = entries.len() == PAGE_SIZE;
        for entry in entries {
            self.append_entry(entry);
        }
    }

    /// Appends the event and returns true, if it is certain to be the next one of the
    /// queue.
    pub fn try_append_event(&mut self, appended: &AppendedEvent) -> bool {
        // A later query has loaded the event, or will.
        if appended.entry.position <= self.read_through {
            return false;
        }
        self.has_unloaded_events |=
            appended.last_other_writer_position > self.read_through || self.ordering.is_full();
        if self.has_unloaded_events || self.is_stale {
            return false;
        }
        self.append_entry(appended.entry);
        true
    }

    fn append_entry(&mut self, entry: QueueEntry) {
        self.cursor = entry.position;
        self.ordering.push_entry(entry);
    }

    pub fn remove_entry(&mut self, entry: &QueueEntry) {
        self.ordering.remove_entry(entry);
        self.remove_requested(entry.id);
    }

    pub fn set_due_time(&mut self, entry: &QueueEntry, due_at: Time) {
        self.ordering
            .update_entry(entry, |stored| stored.due_at = due_at);
        for requested in &mut self.requested {
            if requested.entry.id == entry.id {
                requested.entry.due_at = due_at;
            }
        }
    }

    /// The retraction `entry` is not due until `cause` finishes, or `recheck_at`.
    pub fn block_retraction(&mut self, entry: QueueEntry, cause: EventId, recheck_at: Time) {
        self.blocked.retain(|blocked| blocked.entry.id != entry.id);
        if self.blocked.len() == MAX_BLOCKED_RETRACTIONS {
            self.blocked.remove(0);
        }
        self.blocked.push(BlockedRetraction { cause, entry });
        self.set_due_time(&entry, recheck_at);
    }

    pub fn is_blocked(&self, id: EventId) -> bool {
        self.blocked.iter().any(|blocked| blocked.entry.id == id)
    }

    /// Makes the retractions that wait for `cause` due. Their next claim reports whether it has
    /// finished.
    pub fn recheck_retractions(&mut self, cause: EventId) {
        let unblocked: Vec<_> = self
            .blocked
            .extract_if(.., |blocked| blocked.cause == cause)
            .collect();
        for BlockedRetraction { entry, .. } in unblocked {
            self.set_due_time(&entry, Time::EPOCH);
        }
    }
}
