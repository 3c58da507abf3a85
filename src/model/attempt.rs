//! One try at delivering an event, and the receipt for it.

use super::{
    counters::ConfigVersion,
    event::Event,
    id::{AttemptId, EndpointId, EventId, ReceiptId, TenantId},
    plugin::Digest,
    time::Time,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const MAX_SNIPPET_BYTES: usize = 1024;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    ToSchema,
    strum::FromRepr,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[repr(i64)]
pub enum AttemptResult {
    Success = 0,
    HttpFailure = 1,
    Timeout = 2,
    NetworkError = 3,
    PolicyBlocked = 4,
    PluginFailure = 5,
    ReceiptFailure = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i64)]
pub enum ReceiptState {
    NotRequested = 0,
    Awaited = 1,
    Valid = 2,
    /// A correctly signed receipt named other bytes than were sent.
    Mismatch = 3,
    Missed = 4,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub tenant: TenantId,
    pub event: EventId,
    pub endpoint: EndpointId,
    /// Of the endpoint that was called. `None` if none was, and in attempts of format 1.
    pub endpoint_version: Option<ConfigVersion>,
    /// The endpoint's at that version, without credentials or query. The store sets it on reading.
    pub url: Option<String>,
    pub number: u32,
    /// `None` while an attempt that needs a receipt is stored but not complete.
    pub result: Option<AttemptResult>,
    /// The `result` of its row when it was read, which the statistics have counted.
    pub stored_result: Option<AttemptResult>,
    pub status: Option<u16>,
    pub error_code: Option<String>,
    pub content_hash: Option<Digest>,
    /// The consent under which the body was shaped. A snippet may echo that body.
    pub consent_id: Option<i64>,
    pub completed_at: Option<Time>,
    pub snippet: Option<String>,
    pub snippet_expires_at: Option<Time>,
    pub receipt_state: ReceiptState,
    /// The end of the receipt's window, from the 2xx on.
    pub receipt_due_at: Option<Time>,
}

/// A receipt that was verified.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredReceipt {
    pub id: ReceiptId,
    pub evt_id: EventId,
    pub delivery_id: AttemptId,
    pub endpoint_id: EndpointId,
    pub inner_event_hash: Digest,
    pub consumer_signature: String,
    pub verified_at: Time,
}

impl Attempt {
    /// The next attempt of `event`, with no result yet.
    pub fn new(id: AttemptId, event: &Event, content_hash: Option<Digest>) -> Self {
        Self {
            id,
            tenant: event.tenant,
            event: event.id,
            endpoint: event.endpoint,
            endpoint_version: None,
            url: None,
            number: event.attempt_count + 1,
            result: None,
            stored_result: None,
            status: None,
            error_code: None,
            content_hash,
            consent_id: event.shape.as_ref().map(|shape| shape.consent_id),
            completed_at: None,
            snippet: None,
            snippet_expires_at: None,
            receipt_state: ReceiptState::NotRequested,
            receipt_due_at: None,
        }
    }

    /// Turns a 2xx into a failure, for a `receipt_state` of `Mismatch` or `Missed`. Returns the
    /// error code.
    pub fn fail_receipt(&mut self, receipt_state: ReceiptState) -> &'static str {
        let error_code = if receipt_state == ReceiptState::Mismatch {
            "RECEIPT_HASH_MISMATCH"
        } else {
            "RECEIPT_TIMEOUT"
        };
        self.receipt_state = receipt_state;
        self.result = Some(AttemptResult::ReceiptFailure);
        self.error_code = Some(error_code.into());
        error_code
    }
}
