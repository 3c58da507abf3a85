//! The bodies that events carry.

use super::{
    MessageLookup, StoredMessage,
    data_keys::DataKeys,
    message_codec::{add_message_id, read_content},
};
use crate::{
    crypto::{CompressedBytes, DataKey, ValueLocation},
    model::{
        event::{Event, PayloadLocation},
        id::{EventId, MessageId, TenantId},
        message::{BodySlot, Message, RawBody},
    },
    policy::envelope::LoadedEvent,
    store::{
        ReadConnection,
        codec::Row,
        error::{Result, StoreError},
        sql::{Sql, row, sql},
    },
};
use bytes::Bytes;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// A shaped, transformed or raw form of a message.
#[derive(Clone)]
pub struct StoredBody {
    pub tenant: TenantId,
    pub message: MessageId,
    pub slot: BodySlot,
    pub content: CompressedBytes,
}

#[derive(Default)]
pub struct LoadedPayloads {
    pub events: Vec<LoadedEvent>,
    /// The events whose message or body cannot be decoded. They are not in `events`.
    pub unreadable: HashMap<EventId, StoreError>,
}

type BodyKey = (MessageId, BodySlot);

struct SharedMessage {
    message: Arc<Message>,
    payload: Bytes,
}

impl From<StoredMessage> for SharedMessage {
    fn from(stored: StoredMessage) -> Self {
        Self {
            message: Arc::new(stored.message),
            payload: stored.payload.unwrap_or_default(),
        }
    }
}

/// Each message once, with its payload unless all of its `events` have a stored body.
fn build_lookups(events: &[Event]) -> Vec<MessageLookup> {
    let mut lookups = HashMap::new();
    for event in events {
        let lookup = lookups.entry(event.message).or_insert(MessageLookup {
            tenant: event.tenant,
            id: event.message,
            includes_payload: false,
        });
        lookup.includes_payload |= event.get_payload_location().get_slot().is_none();
    }
    lookups.into_values().collect()
}

fn get_output_slot(event: &Event) -> Option<BodySlot> {
    event.get_transform()?.output_slot
}

/// The provider's bytes are needed only if they are not the payload and nothing was removed from
/// that.
fn get_raw_slot(event: &Event, message: &Message) -> Option<BodySlot> {
    let origin = message.details.origin.as_ref()?;
    let is_separate = origin.body == RawBody::Separate || origin.content_encoding.is_some();
    (is_separate && *event.get_payload_location() == PayloadLocation::Published)
        .then_some(BodySlot::RAW)
}

fn assemble_event(
    event: Event,
    shared: &Result<SharedMessage>,
    bodies: &HashMap<BodyKey, Result<Bytes>>,
) -> Result<LoadedEvent> {
    let shared = shared.as_ref().map_err(StoreError::clone)?;
    let get_body = |slot| bodies.get(&(event.message, slot)).cloned();
    let payload = match event.get_payload_location() {
        PayloadLocation::Published => Some(shared.payload.clone()),
        PayloadLocation::Ranges(ranges) => ranges.extract_payload(&shared.payload).map(Into::into),
        PayloadLocation::Stored(slot) => get_body(*slot).transpose()?,
    };
    Ok(LoadedEvent {
        message: shared.message.clone(),
        payload: payload.unwrap_or_default(),
        raw_body: get_raw_slot(&event, &shared.message)
            .and_then(get_body)
            .transpose()?,
        transform_output: get_output_slot(&event).and_then(get_body).transpose()?,
        event,
    })
}

impl ReadConnection {
    /// Loads what each event carries. An event whose message has been deleted is left out.
    pub async fn load_payloads(&mut self, events: Vec<Event>) -> Result<LoadedPayloads> {
        let mut messages = HashMap::new();
        for (id, result) in self.look_up_each_message(&build_lookups(&events)).await? {
            messages.insert(id, result.map(SharedMessage::from));
        }
        let mut body_keys = HashSet::new();
        for event in &events {
            let Some(Ok(shared)) = messages.get(&event.message) else {
                continue;
            };
            let slots = [
                event.get_payload_location().get_slot(),
                get_output_slot(event),
                get_raw_slot(event, &shared.message),
            ];
            for slot in slots.into_iter().flatten() {
                body_keys.insert((event.tenant, event.message, slot));
            }
        }
        let bodies = self.get_bodies(body_keys).await?;
        let mut payloads = LoadedPayloads::default();
        for event in events {
            let Some(shared) = messages.get(&event.message) else {
                continue;
            };
            let id = event.id;
            match assemble_event(event, shared, &bodies) {
                Ok(loaded) => payloads.events.push(loaded),
                Err(error) => _ = payloads.unreadable.insert(id, error),
            }
        }
        Ok(payloads)
    }

    async fn get_bodies(
        &mut self,
        keys: HashSet<(TenantId, MessageId, BodySlot)>,
    ) -> Result<HashMap<BodyKey, Result<Bytes>>> {
        let query = sql!(
            "WITH r (tenant_id, id, slot) AS ({rows}) SELECT r.tenant_id AS tenant_id, \
             b.message_id, b.slot, b.size, coalesce(b.content, b.clear_content) AS content \
             FROM r CROSS JOIN bodies b WHERE b.message_id = r.id AND b.slot = r.slot"
        );
        let read_row = |row: &Row, key: &DataKey| {
            let message = row.get_column("message_id")?;
            let slot = row.get_column("slot")?;
            let content = read_content(row, key, ValueLocation::Body(message, slot));
            Ok(((message, slot), content.map_err(add_message_id(message))))
        };
        let rows = keys
            .into_iter()
            .map(|(tenant, message, slot)| row![tenant, message, slot]);
        let bodies = self
            .fetch_decrypted(query.bind_rows(rows), read_row)
            .await?;
        Ok(bodies.into_iter().collect())
    }
}

pub fn build_insert<'a>(bodies: &'a [StoredBody], keys: &DataKeys) -> Sql<'a> {
    let statement = sql!(
        "INSERT INTO bodies (message_id, slot, clear_content, size, content) {rows} \
         ON CONFLICT DO NOTHING"
    );
    statement.bind_rows(bodies.iter().map(|body| {
        let location = ValueLocation::Body(body.message, body.slot);
        let ciphertext = keys[body.tenant].encrypt_value(location, &body.content);
        row![body.message, body.slot, Bytes::new(), body.content.byte_count; ciphertext]
    }))
}
