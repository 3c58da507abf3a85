//! The only code that creates messages and events: it assigns their ids and positions, buffers
//! their rows, and notifies the workers.

mod generated;
mod published;

pub(super) use published::{PublishContext, RecordedMessage};

use super::TenantTransaction;
use crate::{
    config_cache::TenantSnapshot,
    crypto::CompressedBytes,
    error::Result,
    model::{
        chain::FinalityHold,
        counters::ConfigVersion,
        event::{Event, EventKind, Shape, StoredState},
        id::{EndpointId, EventId, MessageId},
        message::Message,
    },
    policy::event_state::Recipient,
    store::MessageRow,
};
use std::{collections::HashSet, sync::Arc};

pub struct NewEvent<'a> {
    pub endpoint: EndpointId,
    pub kind: EventKind,
    pub byte_count: usize,
    /// The consent that applies is the one at this version. `None` is the tenant's current version.
    pub config_version: Option<ConfigVersion>,
    /// With `None`, the worker shapes it before sending.
    pub shape: Option<Shape>,
    pub hold: Option<FinalityHold>,
    /// The event that it retracts. That is marked as replaced, and the caller writes it.
    pub cause: Option<&'a mut Event>,
    /// In place of `cause`, for an event that needs no change.
    pub supersedes: Option<EventId>,
    pub replay_of: Option<EventId>,
}

impl NewEvent<'_> {
    pub fn new(endpoint: EndpointId, kind: EventKind, byte_count: usize) -> Self {
        Self {
            endpoint,
            kind,
            byte_count,
            config_version: None,
            shape: None,
            hold: None,
            cause: None,
            supersedes: None,
            replay_of: None,
        }
    }
}

pub struct EventRecorder<'a> {
    transaction: &'a mut TenantTransaction,
    tenant: &'a TenantSnapshot,
}

impl<'a> EventRecorder<'a> {
    /// `transaction` must hold the lock of `tenant`.
    pub fn new(transaction: &'a mut TenantTransaction, tenant: &'a TenantSnapshot) -> Self {
        Self {
            transaction,
            tenant,
        }
    }

    /// Gives `message` its id, and with it its timestamp.
    pub fn record_message(
        &mut self,
        mut message: Message,
        payload: CompressedBytes,
    ) -> Arc<Message> {
        let time = self.transaction.allocate_position(self.tenant.id).to_time();
        message.id = MessageId::new(time);
        message.details.accepted_at = self
            .transaction
            .manager
            .clock
            .read_diverging_wall_time(time);
        let message = Arc::new(message);
        self.transaction.rows.messages.push(MessageRow {
            tenant: self.tenant.id,
            message: message.clone(),
            payload,
        });
        message
    }

    pub fn record_event(&mut self, message: &Message, new_event: NewEvent) -> EventId {
        let event = self.build_event(message, new_event);
        let id = event.id;
        self.transaction
            .mark_message_changed(event.tenant, event.message);
        self.insert_event(event);
        id
    }

    /// Records a new event with the content of `original`. A transform runs again, since it may use
    /// the event's id.
    pub fn record_replay(&mut self, message: &Message, original: &Event) {
        let replay = NewEvent {
            config_version: Some(original.config_version),
            shape: original.shape.clone().map(|shape| Shape {
                transform: None,
                ..shape
            }),
            supersedes: original.supersedes,
            replay_of: Some(original.replay_of.unwrap_or(original.id)),
            ..NewEvent::new(original.endpoint, EventKind::Replay, original.byte_count)
        };
        self.record_event(message, replay);
    }

    /// Makes each buffered message's deduplication key unique if a stored message already has it.
    pub async fn resolve_key_conflicts(&mut self) -> Result<()> {
        let TenantTransaction { store, rows, .. } = &mut *self.transaction;
        let keys: Vec<_> = rows
            .messages
            .iter()
            .filter_map(|row| Some((row.tenant, row.message.deduplication_key.as_ref()?)))
            .collect();
        let conflicting_ids = Vec::from_iter(store.find_messages_by_key(&keys).await?.into_keys());
        let conflicting = store.get_messages(self.tenant.id, &conflicting_ids).await?;
        let used_keys: HashSet<_> = conflicting
            .into_values()
            .filter_map(|message| message.deduplication_key)
            .collect();
        for row in &mut rows.messages {
            if let Some(key) = &row.message.deduplication_key
                && used_keys.contains(key)
            {
                let mut unique_key = key.clone();
                unique_key.append_message_id(row.message.id);
                Arc::make_mut(&mut row.message).deduplication_key = Some(unique_key);
            }
        }
        Ok(())
    }

    fn build_event(&mut self, message: &Message, new_event: NewEvent) -> Event {
        let recipient = Recipient {
            tenant: self.tenant.id,
            endpoint: new_event.endpoint,
            config_version: new_event.config_version.unwrap_or(self.tenant.version),
        };
        let position = self.transaction.allocate_position(self.tenant.id);
        let mut event = Event {
            byte_count: new_event.byte_count,
            shape: new_event.shape,
            supersedes: new_event.supersedes,
            replay_of: new_event.replay_of,
            ..Event::new(
                recipient,
                message,
                new_event.kind,
                position,
                self.transaction.now,
            )
        };
        if let Some(hold) = new_event.hold {
            event.hold_for_finality(hold);
        }
        if let Some(cause) = new_event.cause {
            event.supersede_event(cause);
        }
        event
    }

    /// The worker will read it from the store.
    fn insert_event(&mut self, mut event: Event) {
        event.stored_state = event.state;
        match event.state {
            StoredState::Queued => self
                .transaction
                .notify_appended(event.tenant, event.endpoint),
            StoredState::TestPending => self
                .transaction
                .request_reload(event.tenant, event.endpoint),
            _ => {}
        }
        self.transaction.rows.events.push(event);
    }
}
