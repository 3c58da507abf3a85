//! Maps a filter's value to its location in the index.

use crate::model::{
    attempt::AttemptResult, event::EventState, id::EndpointId, message_status::MessageStatus,
    plugin::Digest,
};

/// The index of a state in this list is stored, so a new state goes last.
pub const INDEXED_STATES: [EventState; 9] = [
    EventState::Pending,
    EventState::RetryScheduled,
    EventState::StopPending,
    EventState::Delivered,
    EventState::DeadLetter,
    EventState::Stopped,
    EventState::Skipped,
    EventState::Canceled,
    EventState::Expired,
];

/// Values are hashed into this many rows, so that a segment has few rows however many types,
/// consumers or endpoints occur in it.
const BUCKETS_PER_FIELD: u8 = 16;

#[repr(i64)]
enum Field {
    MessageType = 1,
    MessageConsumer = 2,
    MessageStatus = 3,
    Event = 4,
    Attempt = 5,
}

/// Two values can have the same term, so a query rechecks every row that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    /// Selects one row of each segment.
    pub bucket: i64,
    /// Selects one posting list of that row.
    pub tag: u32,
}

fn encode_state(state: EventState) -> i64 {
    let index = INDEXED_STATES.iter().position(|other| *other == state);
    index.expect("`INDEXED_STATES` lists every state") as i64
}

impl Term {
    fn new(field: Field, qualifier: i64, Digest(hash): Digest) -> Self {
        Self {
            bucket: (field as i64) << 16 | qualifier << 8 | i64::from(hash[4] % BUCKETS_PER_FIELD),
            tag: u32::from_le_bytes([hash[0], hash[1], hash[2], hash[3]]),
        }
    }

    pub fn from_message_type(event_type: &str) -> Self {
        Self::new(Field::MessageType, 0, Digest::hash_bytes(event_type))
    }

    /// `keyed_hash` is the consumer's name, hashed with the tenant's data key.
    pub fn from_consumer_hash(keyed_hash: Digest) -> Self {
        Self::new(Field::MessageConsumer, 0, keyed_hash)
    }

    pub fn from_message_status(status: MessageStatus) -> Self {
        Self::new(Field::MessageStatus, status as i64, Digest([0; 32]))
    }

    pub fn from_event(endpoint: EndpointId, event_type: &str, state: EventState) -> Self {
        let value = [&endpoint.0.to_be_bytes(), event_type.as_bytes()].concat();
        Self::new(Field::Event, encode_state(state), Digest::hash_bytes(value))
    }

    /// `state` is that of the attempt's event.
    pub fn from_attempt(endpoint: EndpointId, state: EventState, result: AttemptResult) -> Self {
        let qualifier = encode_state(state) << 4 | result as i64;
        let hash = Digest::hash_bytes(endpoint.0.to_be_bytes());
        Self::new(Field::Attempt, qualifier, hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_keep_their_stored_values() {
        let endpoint = EndpointId(0);
        let terms = [
            Term::from_message_type("abc"),
            Term::from_consumer_hash(Digest([1; 32])),
            Term::from_message_status(MessageStatus::Failed),
            Term::from_event(endpoint, "", EventState::Expired),
            Term::from_attempt(endpoint, EventState::DeadLetter, AttemptResult::Timeout),
        ];
        let expected = [
            (0x1_000f, 0xbf16_78ba),
            (0x2_0001, 0x0101_0101),
            (0x3_0400, 0),
            (0x4_0807, 0xff08_4737),
            (0x5_4207, 0xff08_4737),
        ];
        assert_eq!(terms.map(|term| (term.bucket, term.tag)), expected);
    }
}
