//! One endpoint's events in memory, changed only through the real event state machine.

use crate::{
    model::{
        attempt::ReceiptState,
        catalogue::Catalogue,
        counters::{ConfigVersion, Fence, Position},
        endpoint::Endpoint,
        event::{Event, EventKind, EventSummary, RequestedAction, StoredState},
        id::{EventId, TenantId},
        message::{Message, MessageDetails, OrderingKeyHash},
        time::Time,
    },
    policy::{envelope::LoadedEvent, event_state::Recipient, health::Health, retry::RetryPolicy},
    store::QueueRange,
    write::{ClaimedEvent, CommitReply, CommitRequest, EventChange, EventUpdate},
};
use bytes::Bytes;
use std::{collections::BTreeMap, sync::Arc};

pub const TENANT: TenantId = TenantId(1);

pub struct ModelStore {
    pub endpoint: Arc<Endpoint>,
    pub config_version: ConfigVersion,
    /// Ids increase with positions.
    pub events: BTreeMap<EventId, Event>,
    pub health: Health,
    pub position: Position,
    message: Arc<Message>,
}

impl ModelStore {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self {
            endpoint,
            config_version: ConfigVersion(1),
            events: BTreeMap::new(),
            health: Health::default(),
            position: Position::default(),
            message: Arc::new(Message::new(
                "t".into(),
                &Catalogue::default().get_rules("t"),
                MessageDetails::default(),
            )),
        }
    }

    pub fn get_retry_policy(&self) -> RetryPolicy {
        RetryPolicy::new(self.endpoint.retry, self.health.resumed_at)
    }

    pub fn record_event(&mut self, kind: EventKind, key: i64, now: Time) -> &mut Event {
        self.position = self.position.compute_next(now);
        let recipient = Recipient {
            tenant: TENANT,
            endpoint: self.endpoint.id,
            config_version: self.config_version,
        };
        let event = Event {
            ordering_key_hash: OrderingKeyHash(key),
            ..Event::new(recipient, &self.message, kind, self.position, now)
        };
        self.events.entry(event.id).or_insert(event)
    }

    pub fn load_event(&self, id: EventId) -> Box<LoadedEvent> {
        let event = self.events[&id].clone();
        Box::new(LoadedEvent {
            event,
            message: self.message.clone(),
            payload: Bytes::new(),
            raw_body: None,
            transform_output: None,
        })
    }

    pub fn list_queued(&self, range: QueueRange) -> Vec<EventSummary> {
        let is_selected = |event: &&Event| {
            let is_in_range = range.after < event.position && event.position <= range.through;
            event.state == StoredState::Queued
                && is_in_range
                && range.key.is_none_or(|key| key == event.ordering_key_hash)
        };
        self.events
            .values()
            .filter(is_selected)
            .take(range.limit)
            .map(Into::into)
            .collect()
    }

    pub fn list_requested(&self) -> Vec<Event> {
        self.events
            .values()
            .filter(|event| event.requested_action != RequestedAction::None)
            .cloned()
            .collect()
    }

    pub fn apply_commit(
        &mut self,
        request: &CommitRequest,
        fence: Fence,
        now: Time,
    ) -> CommitReply {
        let mut reply = CommitReply {
            config_version: self.config_version,
            ..CommitReply::default()
        };
        for update in &request.updates {
            if self.events[&update.event.id].claim == Some(fence) {
                self.apply_update(update, &mut reply, now);
            }
        }
        let policy = self.get_retry_policy();
        for id in &request.expired_windows {
            self.events
                .entry(*id)
                .and_modify(|event| event.apply_window_expiry(&policy, now));
        }
        for id in &request.claims {
            if self
                .events
                .get_mut(id)
                .is_some_and(|event| event.try_claim(fence, now))
            {
                let cause = self.events[id].supersedes;
                let has_unfinished_cause =
                    cause.is_some_and(|cause| !self.events[&cause].state.is_finished());
                reply.claimed.push(ClaimedEvent {
                    loaded: self.load_event(*id),
                    has_unfinished_cause,
                });
            } else {
                reply.events.push(self.events[id].clone());
            }
        }
        let updated_ids = request
            .updates
            .iter()
            .map(|update| &update.event.id)
            .chain(&request.expired_windows);
        reply
            .events
            .extend(updated_ids.map(|id| self.events[id].clone()));
        reply.health = Some(self.health.clone());
        reply
    }

    fn apply_update(&mut self, update: &EventUpdate, reply: &mut CommitReply, now: Time) {
        let policy = self.get_retry_policy();
        let event = self.events.get_mut(&update.event.id).unwrap();
        match &update.change {
            EventChange::ReleaseClaim => event.release_claim(now),
            EventChange::Terminate(state) => {
                event.release_claim(now);
                event.terminate_as(*state, now);
            }
            EventChange::StorePreparation(_) => reply.prepared.push(event.id),
            EventChange::RecordAttempt(attempt) => {
                event.apply_attempt(&attempt.to_report(ReceiptState::NotRequested), &policy, now);
                self.health.record_attempt(
                    attempt.outcome.is_success(),
                    attempt.id.get_time(),
                    &self.endpoint.breaker,
                    now,
                );
            }
        }
    }
}
