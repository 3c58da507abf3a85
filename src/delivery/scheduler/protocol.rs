//! The inputs and actions exchanged between a worker's task and its [`super::WorkerState`].

use crate::{
    delivery::memory_budget::{MAX_SMALL_EVENT_BYTES, Reservation},
    model::{
        counters::{ConfigVersion, Position},
        endpoint::Endpoint,
        event::{Event, EventSummary},
        id::{AttemptId, EventId},
        outcome::DeliveryOutcome,
        time::Time,
    },
    policy::{
        envelope::LoadedEvent,
        health::Health,
        ordering::{GroupId, GroupRefill},
        retry::RetryPolicy,
    },
    write::{CommitReply, CommitRequest, CompletedAttempt, Preparation, WorkerNotification},
};
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct CurrentTime {
    /// For every delay.
    pub steady: Time,
    /// The earlier of steady and wall time, for `expiresAt`.
    pub earlier: Time,
}

/// Of the endpoint's shard on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseStatus {
    Held,
    /// The node is handing it over or shutting down, or never had it.
    DrainingOrNotHeld,
    /// No renewal has succeeded in time. `cluster::LeaseManager` revokes the worker, unless a
    /// renewal completes first.
    LocallyExpired,
}

#[expect(
    clippy::large_enum_variant,
    reason = "an input is passed once and never stored"
)]
pub enum WorkerInput {
    /// Comes before every [`super::WorkerState::next_action`]. `endpoint` is `None` if it has been
    /// deleted.
    EnvironmentRead {
        endpoint: Option<Arc<Endpoint>>,
        config_version: ConfigVersion,
        lease: LeaseStatus,
    },
    /// Commits other than the worker's own have changed its events.
    Notified(WorkerNotification),
    /// `tenant_position` was read first, so the rest is at least as new.
    Reloaded {
        health: Health,
        requested: Vec<Event>,
        tenant_position: Position,
    },
    PageLoaded {
        events: Vec<EventSummary>,
        tenant_position: Position,
    },
    GroupPageLoaded {
        group: GroupId,
        events: Vec<EventSummary>,
    },
    Committed(CommitReply),
    Prepared {
        event: EventId,
        result: PrepareResult,
    },
    AttemptCompleted {
        event: Event,
        attempt: CompletedAttempt,
    },
    ProbeRecorded(EventId),
}

/// The task completes each action before it asks for the next, except where one says otherwise.
pub enum WorkerAction {
    /// Load the tenant's configuration at this version or a later one.
    RefreshConfig(ConfigVersion),
    /// Its result is [`WorkerInput::Reloaded`].
    Reload,
    /// Load the next queued events. Its result is [`WorkerInput::PageLoaded`].
    LoadPage { after: Position, limit: usize },
    /// Its result is [`WorkerInput::GroupPageLoaded`].
    LoadGroupPage(GroupRefill),
    /// Runs in the background, one at a time. Its result is [`WorkerInput::Committed`].
    SubmitCommit(CommitRequest),
    /// Wait for the result of the submitted commit.
    AwaitCommit,
    /// Its result is [`WorkerInput::Prepared`].
    Prepare(PrepareRequest),
    /// Runs in the background. Its result is [`WorkerInput::AttemptCompleted`].
    StartAttempt(AttemptStart),
    /// Record a test event with which to probe the open breaker. Its result is
    /// [`WorkerInput::ProbeRecorded`].
    RecordProbe,
    /// Wait for a background result, a notification or the wakeup time.
    Idle(IdleState),
}

pub struct PrepareRequest {
    /// A copy, so that a failure leaves the claim as the store has it.
    pub loaded: Box<LoadedEvent>,
    /// The attempt that an earlier preparation has stored for a receipt.
    pub stored_attempt: Option<AttemptId>,
}

pub enum PrepareResult {
    /// It can be sent as it is. With a `stored_attempt`, it requests a receipt.
    Ready {
        stored_attempt: Option<AttemptId>,
    },
    /// It can be sent as `loaded` once `preparation` is durable.
    MustStore {
        loaded: Box<LoadedEvent>,
        preparation: Preparation,
    },
    /// The endpoint's transform has skipped it.
    Skip,
    Fail(DeliveryOutcome),
    /// Its message and that message's events have changed in the store.
    MessageChanged,
}

pub struct AttemptStart {
    pub id: AttemptId,
    pub started_at: Time,
    pub loaded: Box<LoadedEvent>,
    pub memory: Option<Reservation>,
    pub is_probe: bool,
    pub expects_receipt: bool,
    pub retry_policy: RetryPolicy,
}

pub struct IdleState {
    /// [`Time::NEVER`] if only an input can create work.
    pub next_wakeup_at: Time,
    pub claim_budget: ClaimBudget,
    pub retirement: Retirement,
}

/// When the worker's task may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retirement {
    NotAllowed,
    AfterIdleTimeout,
    Immediate,
}

/// What publishes may claim for a worker in their own commit, which saves the worker a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClaimBudget {
    pub event_count: usize,
    pub byte_count: usize,
}

impl ClaimBudget {
    /// An event that does not fit uses up the budget, so that no event behind it is claimed.
    pub fn try_take(&mut self, byte_count: usize) -> bool {
        if self.event_count == 0 || byte_count > self.byte_count.min(MAX_SMALL_EVENT_BYTES) {
            *self = Self::default();
            return false;
        }
        self.event_count -= 1;
        self.byte_count -= byte_count;
        true
    }
}
