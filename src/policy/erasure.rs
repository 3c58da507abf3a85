//! What an erasure removes from a message's details, and how it changes the message's events.

use super::envelope::{filter_query, is_name_allowed};
use crate::model::{
    catalogue::WithheldPaths,
    erasure::ThinForm,
    event::{Event, EventFlags},
    message::{MessageDetails, RawBody},
};

pub fn mark_payload_erased(details: &mut MessageDetails) {
    details.is_erased = true;
    if let Some(origin) = &mut details.origin {
        origin.headers.clear();
        origin.signature_headers.clear();
        origin.query = None;
    }
}

/// For a payload that is replaced with its thin form, from which `withheld` has been removed.
pub fn mark_payload_thin(details: &mut MessageDetails, form: ThinForm, withheld: &WithheldPaths) {
    details.thin_form = Some(form);
    let Some(origin) = &mut details.origin else {
        return;
    };
    origin
        .headers
        .retain(|(name, _)| is_name_allowed(name, withheld));
    origin.query = filter_query(origin.query.as_deref(), withheld);
    // These describe the provider's bytes, which are deleted.
    origin.signature_headers.clear();
    origin.content_type = None;
    origin.content_encoding = None;
    origin.body = RawBody::Payload;
}

/// For an event whose message has a new payload of `payload_bytes`. Its state is unchanged, and it
/// is shaped again before it is sent.
pub fn invalidate_event_payload(event: &mut Event, payload_bytes: usize) {
    event.flags.insert(EventFlags::PERSONAL_DATA_ERASED);
    event.byte_count = event.byte_count.max(payload_bytes);
    if let Some(shape) = &mut event.shape {
        shape.invalidate_payload();
    }
}
