//! A request to erase one person's data, and what an erasure leaves in a message.

use super::{
    id::{ErasureId, MessageId},
    message::MessageDetails,
    plugin::Digest,
    subject::SubjectHash,
    time::Time,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// `personalData` replaces each payload with its thin form, and `payload` erases it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema, strum::FromRepr,
)]
#[serde(rename_all = "camelCase")]
#[repr(i64)]
pub enum ErasureScope {
    #[default]
    PersonalData = 0,
    Payload = 1,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Erasure {
    pub id: ErasureId,
    pub scope: ErasureScope,
    /// `None` once it has finished.
    pub subject: Option<SubjectHash>,
    /// The last message that it has examined.
    pub cursor: MessageId,
    pub counts: ErasureCounts,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErasureCounts {
    pub messages_erased: usize,
    /// How many of `messagesErased` lost their whole payload.
    pub payloads_erased: usize,
    /// The stored messages that cannot be decoded. They are unchanged, and may be about the subject.
    pub messages_unreadable: usize,
}

impl Erasure {
    /// The time in `id` is a position, so every message committed before the request has a lower
    /// id.
    pub fn get_last_message_id(&self) -> MessageId {
        MessageId::last_at(self.id.get_time())
    }
}

/// Describes a stored payload that an erasure has replaced with its thin form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ThinForm {
    /// The component that shaped it.
    pub family: Digest,
    /// The id of the set of paths that were removed.
    pub consent_id: i64,
}

/// Changes whenever a message's stored payload does, so it detects a stale copy of that payload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PayloadState {
    Published,
    Thin(ThinForm),
    /// A retraction that a reorganisation made, with only the chain fields.
    Bare,
    Erased,
}

impl PayloadState {
    pub fn can_have_subjects(self) -> bool {
        matches!(self, Self::Published | Self::Thin(_))
    }
}

impl MessageDetails {
    pub fn get_payload_state(&self) -> PayloadState {
        if self.is_erased {
            PayloadState::Erased
        } else if self.is_derived && self.uses_standard_family {
            PayloadState::Bare
        } else {
            self.thin_form
                .map_or(PayloadState::Published, PayloadState::Thin)
        }
    }
}
