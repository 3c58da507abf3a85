//! One message as recorded for one endpoint. `policy::event_state` is the only code that changes
//! its state.

use super::{
    chain::FinalityHold,
    counters::{CatalogueVersion, ConfigVersion, Fence, Position},
    id::{AttemptId, EndpointId, EventId, MessageId, TenantId},
    message::{BodySlot, OrderingKeyHash},
    payload_ranges::PayloadRanges,
    plugin::Digest,
    time::Time,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// `Delivered` and `Queued` are adjacent in the queue's index, so that a worker without a backlog
/// changes one page of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, strum::VariantArray)]
#[repr(i64)]
pub enum StoredState {
    Delivered = 0,
    Queued = 1,
    /// Waits for finality, outside the queue.
    Held = 2,
    /// Got a 2xx and waits for its receipt.
    AwaitingReceipt = 3,
    /// A test event that has not been sent. It bypasses the queue.
    TestPending = 4,
    DeadLetter = 5,
    Stopped = 6,
    Skipped = 7,
    Canceled = 8,
    Expired = 9,
}

impl StoredState {
    pub fn is_finished(self) -> bool {
        !matches!(
            self,
            Self::Queued | Self::Held | Self::AwaitingReceipt | Self::TestPending
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i64)]
pub enum EventKind {
    Original = 0,
    Replay = 1,
    Test = 2,
    Alert = 3,
}

/// What an operator has requested and the endpoint's worker has not done yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i64)]
pub enum RequestedAction {
    None = 0,
    Send = 1,
    Stop = 2,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: EventId,
    pub tenant: TenantId,
    pub endpoint: EndpointId,
    pub message: MessageId,
    pub kind: EventKind,
    pub ordering_key_hash: OrderingKeyHash,
    /// The size of the largest of its payload and its stored bodies, so that a worker can bound
    /// what it loads.
    pub byte_count: usize,
    /// The tenant's version when this was recorded. Consent given later does not apply to it.
    pub config_version: ConfigVersion,
    /// For a retraction, the event that it retracts: its cause.
    pub supersedes: Option<EventId>,
    pub replay_of: Option<EventId>,
    pub expires_at: Option<Time>,

    /// Counts the writes, so that one made from a stale copy is detected.
    pub revision: i64,
    pub state: StoredState,
    /// The `state` of its row at `revision`, which the statistics have counted.
    pub stored_state: StoredState,
    pub requested_action: RequestedAction,
    pub position: Position,
    /// When its retry window began.
    pub window_start: Time,
    pub hold: Option<FinalityHold>,
    /// The fence of the worker that claimed it. A claim does not expire: after a crash or a
    /// revocation it remains until another claim replaces it.
    pub claim: Option<Fence>,
    pub attempt_count: u32,
    /// The attempts that count toward `maxAttempts`.
    pub limited_attempt_count: u32,
    pub last_attempt: Option<AttemptId>,
    /// The end of its backoff.
    pub due_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// The retraction that supersedes it.
    pub replaced_by: Option<EventId>,
    pub flags: EventFlags,
    /// `None` until a family has shaped it.
    pub shape: Option<Shape>,
}

bitflags::bitflags! {
    /// The bits are part of the stored format.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventFlags: i64 {
        /// A request for it may have reached the endpoint.
        const POSSIBLY_DELIVERED = 1;
        const ERASED = 1 << 1;
        /// Its block was removed.
        const WITHDRAWN = 1 << 2;
        /// It was resent after its retry window had expired.
        const FINAL_ATTEMPT = 1 << 3;
        /// The first request that may have arrived has fixed its format, which `SENT_RAW` then
        /// gives.
        const FORMAT_FIXED = 1 << 4;
        const SENT_RAW = 1 << 5;
        /// Its attempts store no snippet, since a response may quote the erased data.
        const PERSONAL_DATA_ERASED = 1 << 6;
    }
}

/// Which bytes an event carries and how they were made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The id of the set of withheld paths.
    pub consent_id: i64,
    pub location: PayloadLocation,
    pub catalogue_version: CatalogueVersion,
    pub family: Option<Digest>,
    pub transform: Option<AppliedTransform>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppliedTransform {
    pub plugin: Digest,
    /// `None` if the transform kept the event as it was.
    pub output_slot: Option<BodySlot>,
}

impl Shape {
    /// It matches no endpoint's consent, so the event is shaped again before it is sent.
    pub const INVALID_CONSENT_ID: i64 = 0;

    /// For a shape whose bytes were erased. The plugins that made them stay, for the chain of
    /// custody.
    pub fn invalidate_payload(&mut self) {
        self.consent_id = Self::INVALID_CONSENT_ID;
        self.location = PayloadLocation::Published;
    }
}

/// Where a shaped payload is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PayloadLocation {
    /// It is the published payload, unchanged.
    Published,
    Ranges(PayloadRanges),
    Stored(BodySlot),
}

impl PayloadLocation {
    pub fn get_slot(&self) -> Option<BodySlot> {
        if let Self::Stored(slot) = self {
            Some(*slot)
        } else {
            None
        }
    }
}

/// The state that the API shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventState {
    Pending,
    RetryScheduled,
    StopPending,
    Delivered,
    DeadLetter,
    Stopped,
    Skipped,
    Canceled,
    Expired,
}

impl Event {
    pub fn get_public_state(&self) -> EventState {
        use StoredState::{AwaitingReceipt, Held, Queued, TestPending};
        match self.state {
            Queued | TestPending if self.requested_action == RequestedAction::Stop => {
                EventState::StopPending
            }
            Queued if self.due_at.is_some() => EventState::RetryScheduled,
            Queued | Held | AwaitingReceipt | TestPending => EventState::Pending,
            StoredState::Delivered => EventState::Delivered,
            StoredState::DeadLetter => EventState::DeadLetter,
            StoredState::Stopped => EventState::Stopped,
            StoredState::Skipped => EventState::Skipped,
            StoredState::Canceled => EventState::Canceled,
            StoredState::Expired => EventState::Expired,
        }
    }

    /// `Published` also while it has no shape.
    pub fn get_payload_location(&self) -> &PayloadLocation {
        self.shape
            .as_ref()
            .map_or(&PayloadLocation::Published, |shape| &shape.location)
    }

    pub fn get_transform(&self) -> Option<AppliedTransform> {
        self.shape.as_ref()?.transform
    }

    /// Makes it equal to its row after an update.
    pub fn mark_stored(&mut self) {
        self.stored_state = self.state;
        self.revision += 1;
    }

    pub fn is_erased(&self) -> bool {
        self.flags.contains(EventFlags::ERASED)
    }

    pub fn is_withdrawn(&self) -> bool {
        self.flags.contains(EventFlags::WITHDRAWN)
    }

    pub fn is_expired(&self, now: Time) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }

    /// A claim counts, since its attempt may be in flight or its result lost.
    pub fn is_possibly_delivered(&self) -> bool {
        self.flags.contains(EventFlags::POSSIBLY_DELIVERED) || self.claim.is_some()
    }
}

/// What scheduling needs to know about an event.
#[derive(Clone, Copy, Debug)]
pub struct EventSummary {
    pub id: EventId,
    pub position: Position,
    pub ordering_key_hash: OrderingKeyHash,
    pub byte_count: usize,
    pub window_start: Time,
    pub due_at: Option<Time>,
    pub last_attempt: Option<AttemptId>,
}

impl From<&Event> for EventSummary {
    fn from(event: &Event) -> Self {
        let Event {
            id,
            position,
            ordering_key_hash,
            byte_count,
            window_start,
            due_at,
            last_attempt,
            ..
        } = *event;
        Self {
            id,
            position,
            ordering_key_hash,
            byte_count,
            window_start,
            due_at,
            last_attempt,
        }
    }
}
