//! Records a published message with an event for each of its endpoints.

use super::{EventRecorder, NewEvent};
use crate::{
    crypto::CompressedBytes,
    error::Result,
    model::{
        attempt::ReceiptState,
        chain::FinalityHold,
        counters::Position,
        endpoint::Endpoint,
        event::{Event, EventKind, PayloadLocation, StoredState},
        id::MessageId,
        message::{BodySlot, Message},
        outcome::DeliveryOutcome,
        time::Time,
    },
    policy::{envelope::LoadedEvent, ordering::QueueEntry, retry::RetryPolicy},
    shaping::{CompressedContent, PreparedMessage, ShapedPayload},
    store::StoredBody,
    write::{
        AppendedEvent, CompletedAttempt,
        publishing::{PublishedEvent, RetractionLinker},
    },
};
use bytes::Bytes;
use std::{collections::BTreeMap, sync::Arc};

/// What the group commit knows about a message under the tenant's lock.
pub struct PublishContext {
    /// Its events wait for this block to become final.
    pub hold: Option<FinalityHold>,
    /// It is stored with no events.
    pub is_block_removed: bool,
    /// See [`AppendedEvent::last_other_writer_position`].
    pub last_other_writer_position: Position,
}

pub struct RecordedMessage {
    pub message: Arc<Message>,
    pub payload: Bytes,
    pub events: Vec<PublishedEvent>,
}

impl EventRecorder<'_> {
    pub(in crate::write) async fn record_published(
        &mut self,
        mut prepared: PreparedMessage,
        context: PublishContext,
        linker: &mut RetractionLinker,
    ) -> Result<RecordedMessage> {
        let mut link = if prepared.rules.retracts.is_empty() {
            None
        } else {
            linker
                .link_retraction(self.transaction, self.tenant, &mut prepared)
                .await?
        };
        let CompressedContent {
            payload: compressed_payload,
            bodies,
        } = prepared.compress_content().clone();
        let PreparedMessage {
            message,
            payload,
            raw_body,
            rules,
            mut endpoints,
            shapes,
            failure,
            ..
        } = prepared;
        let message = self.record_message(message, compressed_payload);
        self.insert_bodies(message.id, bodies);
        if context.is_block_removed {
            endpoints.clear();
        }

        let published_bytes = payload.len().max(raw_body.as_ref().map_or(0, Bytes::len));
        let mut events = Vec::with_capacity(endpoints.len());
        for endpoint in &endpoints {
            let withheld =
                self.tenant
                    .get_current_withheld_paths(endpoint, &message.event_type, &rules);
            let shaped = shapes
                .iter()
                .find(|shaped| shaped.shape.consent_id == withheld.id);
            let byte_count = published_bytes.max(shaped.map_or(0, |shaped| shaped.payload.len()));
            let new_event = NewEvent {
                shape: shaped.map(|shaped| shaped.shape.clone()),
                hold: context.hold,
                cause: link
                    .as_mut()
                    .and_then(|link| link.causes.get_mut(&endpoint.id)),
                ..NewEvent::new(endpoint.id, EventKind::Original, byte_count)
            };
            let mut event = self.build_event(&message, new_event);
            events.push(PublishedEvent {
                evt_id: event.id,
                endpoint_id: endpoint.id,
            });
            if let (None, Some(outcome)) = (shaped, &failure) {
                self.fail_unshaped_event(endpoint, &mut event, outcome)
                    .await?;
            }
            if event.state == StoredState::Queued {
                let claimed = match shaped {
                    Some(shaped) => {
                        self.try_claim_new_event(&mut event, &message, shaped, raw_body.as_ref())
                    }
                    None => None,
                };
                self.insert_and_notify(event, claimed, context.last_other_writer_position);
            } else {
                self.insert_event(event);
            }
        }
        if let Some(link) = link {
            linker.add_link(self.tenant.id, message.id, link);
        }
        Ok(RecordedMessage {
            message,
            payload,
            events,
        })
    }

    fn insert_bodies(&mut self, message: MessageId, bodies: BTreeMap<BodySlot, CompressedBytes>) {
        let rows = bodies.into_iter().map(|(slot, content)| StoredBody {
            tenant: self.tenant.id,
            message,
            slot,
            content,
        });
        self.transaction.rows.bodies.extend(rows);
    }

    async fn fail_unshaped_event(
        &mut self,
        endpoint: &Endpoint,
        event: &mut Event,
        outcome: &DeliveryOutcome,
    ) -> Result<()> {
        let now = self.transaction.now;
        let attempt = CompletedAttempt::from_preparation_failure(outcome.clone(), now);
        self.transaction.rows.attempts.push(attempt.build_row(
            &self.tenant.settings,
            event,
            ReceiptState::NotRequested,
        ));
        event.fail_unshaped(
            &attempt.to_report(ReceiptState::NotRequested),
            &RetryPolicy::new(endpoint.retry, Time::EPOCH),
            now,
        );
        let error_code = outcome.error_code.unwrap_or_default();
        self.transaction
            .track_health()
            .record_dead_letter(StoredState::Queued, event, error_code)
            .await
    }

    /// Claiming the event here saves a worker that is waiting for it a commit of its own.
    fn try_claim_new_event(
        &self,
        event: &mut Event,
        message: &Arc<Message>,
        shaped: &ShapedPayload,
        raw_body: Option<&Bytes>,
    ) -> Option<Box<LoadedEvent>> {
        // A retraction's own claim also checks the state of its cause.
        if event.supersedes.is_some() {
            return None;
        }
        let fence = self
            .transaction
            .manager
            .workers
            .reserve_claim(event.endpoint, event.byte_count)?;
        if !event.try_claim(fence, self.transaction.now) {
            return None;
        }
        let is_unchanged = shaped.shape.location == PayloadLocation::Published;
        Some(Box::new(LoadedEvent {
            event: event.clone(),
            message: message.clone(),
            payload: shaped.payload.clone(),
            raw_body: if is_unchanged {
                raw_body.cloned()
            } else {
                None
            },
            transform_output: None,
        }))
    }

    fn insert_and_notify(
        &mut self,
        event: Event,
        claimed: Option<Box<LoadedEvent>>,
        last_other_writer_position: Position,
    ) {
        let appended = AppendedEvent {
            entry: QueueEntry::new(&(&event).into(), Time::EPOCH),
            claimed,
            last_other_writer_position,
        };
        self.transaction
            .get_notification_mut(event.tenant, event.endpoint)
            .new_events
            .push(appended);
        self.transaction.rows.events.push(event);
    }
}
