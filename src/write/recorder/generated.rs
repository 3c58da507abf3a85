//! The messages that the gateway generates itself: test events and alerts.

use super::{EventRecorder, NewEvent};
use crate::{
    crypto::CompressedBytes,
    error::Result,
    model::{
        event::{Event, EventKind},
        id::EndpointId,
        message::{Message, MessageDetails, TEST_TYPE},
    },
    shaping::PreparedMessage,
    store::Alert,
    write::health::DEAD_LETTER_ALERT,
};
use serde_json::{Value, json};
use std::sync::Arc;

const MAX_TEST_EVENTS_PER_ENDPOINT: usize = 100;

pub struct TestEvent {
    pub event: Event,
    pub message: Arc<Message>,
}

impl EventRecorder<'_> {
    /// Also deletes the endpoint's oldest test events.
    pub async fn record_test_event(&mut self, endpoint: EndpointId) -> Result<TestEvent> {
        let store = &mut self.transaction.store;
        let old_events = store
            .list_old_test_events(endpoint, MAX_TEST_EVENTS_PER_ENDPOINT - 1)
            .await?;
        store
            .delete_events(&Vec::from_iter(old_events.iter().map(|event| event.id)))
            .await?;
        store
            .delete_messages(
                self.tenant.id,
                &Vec::from_iter(old_events.iter().map(|event| event.message)),
            )
            .await?;
        for event in &old_events {
            self.transaction
                .mark_message_changed(event.tenant, event.message);
        }

        let prepared = self.route_generated(TEST_TYPE, &json!({"endpointId": endpoint}));
        let message = self.record_message(prepared.message, CompressedBytes::new(prepared.payload));
        let event = self.build_event(&message, NewEvent::new(endpoint, EventKind::Test, 0));
        self.insert_event(event.clone());
        Ok(TestEvent { event, message })
    }

    /// Records nothing if the alert's endpoint has been deleted, or no endpoint subscribes to it.
    pub fn record_alert(&mut self, alert: &Alert) {
        let Some(endpoint) = self.tenant.routes.get_endpoint(alert.endpoint) else {
            return;
        };
        let mut payload = json!({"endpointId": endpoint.id, "consumer": endpoint.consumer});
        if let Some(event) = alert.event {
            payload["evtId"] = json!(event);
            payload["errorCode"] = json!(alert.error_code);
        }
        if alert.event_type == DEAD_LETTER_ALERT {
            payload["count"] = json!(alert.count);
        }
        let prepared = self.route_generated(&alert.event_type, &payload);
        if prepared.endpoints.is_empty() {
            return;
        }
        let message = self.record_message(prepared.message, CompressedBytes::new(prepared.payload));
        for subscriber in prepared.endpoints {
            self.record_event(&message, NewEvent::new(subscriber.id, EventKind::Alert, 0));
        }
    }

    fn route_generated(&self, event_type: &str, payload: &Value) -> PreparedMessage {
        let details = MessageDetails {
            uses_standard_family: true,
            ..MessageDetails::default()
        };
        PreparedMessage::route_message(self.tenant, event_type, details, payload.to_string().into())
    }
}
