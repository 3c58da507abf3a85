//! An event as the API shows it: with what it waits for, and the body that is sent.

use super::EventService;
use crate::{
    auth::Principal,
    error::Result,
    model::{
        counters::Position,
        endpoint::Endpoint,
        event::{Event, EventKind, EventState, StoredState},
        id::{AttemptId, EndpointId, EventId, MessageId},
        message::{Lifecycle, Message},
        time::Time,
    },
    policy::{envelope::LoadedEvent, health::Health},
    services::response_budget::Reserved,
    shaping::{build_content, is_transform_due},
    store::ReadConnection,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde::Serialize;
use std::collections::HashSet;
use utoipa::ToSchema;

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitingFor {
    #[serde(rename = "line")]
    Queue,
    Backoff,
    Finality,
    Cause,
    Breaker,
    Pause,
    RateLimit,
    Receipt,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Event)]
pub struct EventView {
    id: EventId,
    evt_id: EventId,
    endpoint_id: EndpointId,
    message_id: MessageId,
    #[serde(rename = "type")]
    event_type: String,
    source_id: Option<String>,
    lifecycle: Lifecycle,
    #[schema(value_type = i64)]
    position: Position,
    state: EventState,
    waiting_for: Option<WaitingFor>,
    next_attempt_at: Option<Time>,
    attempts: u32,
    last_delivery_id: Option<AttemptId>,
    supersedes: Option<EventId>,
    replaced_by: Option<EventId>,
    is_replay: bool,
    replay_of: Option<EventId>,
    erased: bool,
    created_at: Time,
    finished_at: Option<Time>,
    /// The exact text that is sent. Null if it was erased or cannot be shaped, and in a list past 4 MiB.
    /// A consumer's key also gets null until the endpoint's transform has run, and if that skipped the event.
    body: Option<String>,
    /// `base64` for a body that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_encoding: Option<&'static str>,
}

/// The state of the queue that some events are in.
#[derive(Default)]
pub struct QueueContext {
    health: Health,
    first_position: Option<Position>,
    /// The unfinished events that those events retract.
    unfinished_causes: HashSet<EventId>,
}

impl QueueContext {
    async fn load_for_events(
        reader: &mut ReadConnection,
        endpoint: EndpointId,
        events: &[Event],
    ) -> Result<Self> {
        let causes = reader
            .get_events(&Vec::from_iter(
                events.iter().filter_map(|event| event.supersedes),
            ))
            .await?;
        Ok(Self {
            health: reader.get_endpoint_health(endpoint).await?,
            first_position: reader.get_first_queued_positions(&[endpoint]).await?[&endpoint],
            unfinished_causes: causes
                .iter()
                .filter(|cause| !cause.state.is_finished())
                .map(|cause| cause.id)
                .collect(),
        })
    }

    /// `None` unless it is in the future.
    fn get_backoff_end(&self, event: &Event, now: Time) -> Option<Time> {
        self.health
            .get_backoff_end(&event.into(), now)
            .filter(|due_at| *due_at > now)
    }

    fn explain_wait(&self, event: &Event, endpoint: &Endpoint, now: Time) -> Option<WaitingFor> {
        let is_next = event.claim.is_none() && self.first_position == Some(event.position);
        Some(match event.state {
            state if state.is_finished() => return None,
            StoredState::Held => WaitingFor::Finality,
            StoredState::AwaitingReceipt => WaitingFor::Receipt,
            StoredState::TestPending => WaitingFor::Queue,
            _ if endpoint.is_suspended() => WaitingFor::Pause,
            _ if self.health.open_breaker.is_some() => WaitingFor::Breaker,
            _ if self.get_backoff_end(event, now).is_some() => WaitingFor::Backoff,
            _ if event
                .supersedes
                .is_some_and(|cause| self.unfinished_causes.contains(&cause)) =>
            {
                WaitingFor::Cause
            }
            _ if self.health.get_pause_end() > now => WaitingFor::RateLimit,
            _ if endpoint.rate_limit_per_second.is_some() && is_next => WaitingFor::RateLimit,
            _ => WaitingFor::Queue,
        })
    }
}

impl EventView {
    /// Without a body.
    pub(super) fn new(
        event: &Event,
        message: &Message,
        endpoint: &Endpoint,
        queue: &QueueContext,
        now: Time,
    ) -> Self {
        Self {
            id: event.id,
            evt_id: event.id,
            endpoint_id: event.endpoint,
            message_id: event.message,
            event_type: message.event_type.clone(),
            source_id: message.get_source_id(),
            lifecycle: message.lifecycle,
            position: event.position,
            state: event.get_public_state(),
            waiting_for: queue.explain_wait(event, endpoint, now),
            next_attempt_at: event
                .due_at
                .map(|due_at| queue.get_backoff_end(event, now).unwrap_or(due_at.min(now))),
            attempts: event.attempt_count,
            last_delivery_id: event.last_attempt,
            supersedes: event.supersedes,
            replaced_by: event.replaced_by,
            is_replay: event.kind == EventKind::Replay,
            replay_of: event.replay_of,
            erased: event.is_erased(),
            created_at: event.id.get_time(),
            finished_at: event.finished_at,
            body: None,
            body_encoding: None,
        }
    }

    fn set_body(&mut self, body: Bytes) {
        match String::from_utf8(body.into()) {
            Ok(text) => self.body = Some(text),
            Err(error) => {
                self.body = Some(STANDARD.encode(error.as_bytes()));
                self.body_encoding = Some("base64");
            }
        }
    }
}

/// The first of `events` that are not erased and have less than `max_bytes` together.
fn select_events_with_bodies(events: &[Event], max_bytes: usize) -> Vec<Event> {
    let mut byte_count = 0;
    let mut selected = Vec::new();
    for event in events.iter().filter(|event| !event.is_erased()) {
        byte_count += event.byte_count;
        if byte_count >= max_bytes {
            break;
        }
        selected.push(event.clone());
    }
    selected
}

impl EventService {
    /// `events` are of `endpoint`. An event whose message has just been deleted is left out.
    pub(super) async fn load_views(
        &self,
        principal: &Principal,
        endpoint: &Endpoint,
        events: &[Event],
        max_body_bytes: usize,
    ) -> Result<Reserved<Vec<EventView>>> {
        let tenant = principal.tenant.id;
        let body_bytes = events
            .iter()
            .map(|event| event.byte_count)
            .sum::<usize>()
            .min(max_body_bytes);
        let permit = self
            .response_budget
            .reserve_bytes(tenant, body_bytes)
            .await?;
        let mut reader = self.store.acquire_reader().await?;
        let queue = QueueContext::load_for_events(&mut reader, endpoint.id, events).await?;
        let messages = reader
            .get_messages(
                tenant,
                &Vec::from_iter(events.iter().map(|event| event.message)),
            )
            .await?;
        let loaded_events = reader
            .load_payloads(select_events_with_bodies(events, max_body_bytes))
            .await?
            .events;
        drop(reader);

        let now = self.clock.read_steady_time();
        let build_view = |event: &Event| {
            Some(EventView::new(
                event,
                messages.get(&event.message)?,
                endpoint,
                &queue,
                now,
            ))
        };
        let mut views: Vec<_> = events.iter().filter_map(build_view).collect();
        for loaded in loaded_events {
            if let Some(view) = views.iter_mut().find(|view| view.id == loaded.event.id)
                && let Some(body) = self.build_visible_body(principal, endpoint, loaded).await?
            {
                view.set_body(body);
            }
        }
        Ok(Reserved {
            value: views,
            permit,
        })
    }

    /// What is shown obeys the same consent as what is sent.
    async fn build_visible_body(
        &self,
        principal: &Principal,
        endpoint: &Endpoint,
        mut loaded: LoadedEvent,
    ) -> Result<Option<Bytes>> {
        let has_failed_shaping = loaded.event.shape.is_none() && loaded.event.attempt_count > 0;
        let was_transformed = loaded.event.get_transform().is_some();
        if has_failed_shaping
            || self
                .shaper
                .update_shape(&principal.tenant, endpoint, &mut loaded)
                .await?
                .is_err()
        {
            return Ok(None);
        }
        // A transform may skip the event or mask part of it, so a consumer sees only its result.
        let is_untransformed = is_transform_due(endpoint, &loaded.event, was_transformed)
            || loaded.event.state == StoredState::Skipped;
        if is_untransformed && principal.get_consumer().is_some() {
            return Ok(None);
        }
        Ok(Some(
            build_content(&principal.tenant, endpoint, &loaded).body,
        ))
    }
}
