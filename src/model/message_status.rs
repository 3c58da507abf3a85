//! The summary of a message's events.

use super::event::EventState;
use serde::{Deserialize, Serialize};

// The discriminants are stored in the search index.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    utoipa::ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(i64)]
pub enum MessageStatus {
    Unrouted = 0,
    Pending = 1,
    Delivered = 2,
    Partial = 3,
    Failed = 4,
}

impl MessageStatus {
    /// The status after one more event is counted, starting from `Unrouted`.
    pub fn add_event(self, state: EventState) -> Self {
        use EventState::*;
        let event_status = match state {
            Skipped => return self,
            Pending | RetryScheduled | StopPending => Self::Pending,
            Delivered => Self::Delivered,
            DeadLetter | Stopped | Canceled | Expired => Self::Failed,
        };
        match (self, event_status) {
            (Self::Pending, _) | (_, Self::Pending) => Self::Pending,
            _ if self == Self::Unrouted || self == event_status => event_status,
            _ => Self::Partial,
        }
    }
}
