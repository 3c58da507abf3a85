//! A gateway whose store holds a million events. It is populated once, and shared by the scenarios
//! that need it.

use super::{Scenario, probe::LatencyProbe, units::format_duration};
use crate::{
    api::ApiClient,
    bench::{fixture::Fixture, gateway::Gateway, seed},
    marker::Marker,
    postern::MESSAGES_PATH,
    processes::wait_until_idle_within,
    sink::Sink,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub const ORDER_PLACED: &str = "order.placed";
pub const ORDER_VOIDED: &str = "order.voided";
/// The type, `sourceId` and consumer of the oldest message, which no other message shares.
pub const RARE_TYPE: &str = "account.opened";
pub const RARE_SOURCE_ID: &str = "account-1";
pub const RARE_CONSUMER: &str = "acme";
const BACKGROUND_WORK_TIMEOUT: Duration = Duration::from_secs(120);

pub struct PopulatedStore {
    pub gateway: Gateway,
    pub probe: LatencyProbe,
    /// The API path of the paused endpoint for which the events are queued.
    pub endpoint_path: String,
    /// Receives the deliveries of that endpoint.
    pub sink: Arc<Sink>,
    pub event_count: usize,
    /// The API path of a paused endpoint that has only the oldest message's event.
    pub rare_endpoint_path: String,
}

impl PopulatedStore {
    pub async fn new(fixture: &Fixture<'_>) -> Result<Self> {
        let gateway = fixture.start_gateway().await?;
        let probe = LatencyProbe::new(fixture, &gateway, 100, build_catalogue_entries()).await?;
        let rare_endpoint_path = store_rare_message(&gateway.api).await?;
        // Only `drain` checks the order, and concurrent batches are stored faster.
        let is_ordered = fixture
            .args
            .get_selected_values::<Scenario>()
            .contains(&Scenario::Drain);
        let EventBacklog {
            endpoint_path,
            sink,
            event_count,
        } = EventBacklog::store_events(fixture, &gateway, is_ordered).await?;
        let pids = gateway.get_pids()?;
        let started_at = Instant::now();
        wait_until_idle_within(&pids, BACKGROUND_WORK_TIMEOUT).await;
        fixture.print_row(
            "background work after storing",
            format_duration(started_at.elapsed()),
        );
        Ok(Self {
            gateway,
            probe,
            rare_endpoint_path,
            endpoint_path,
            sink,
            event_count,
        })
    }

    pub async fn publish_message(&self, event_type: &str, index: usize) -> Result<Value> {
        let message = json!({ "type": event_type, "payload": { "n": index } });
        self.gateway.api.post_json(MESSAGES_PATH, message).await
    }

    /// Returns `Value::Null` if the endpoint has no events.
    pub async fn fetch_latest_event(&self, endpoint_path: &str) -> Result<Value> {
        let path = format!("{endpoint_path}/events?limit=1");
        let page = self.gateway.api.get_json(&path).await?;
        Ok(page["data"][0].clone())
    }
}

/// Returns the API path of the message's endpoint.
async fn store_rare_message(api: &ApiClient) -> Result<String> {
    let url = Sink::with_response_delay(Duration::ZERO)?.get_endpoint_url(0);
    let settings = json!({ "paused": true, "consumer": RARE_CONSUMER });
    let endpoint_path = seed::create_endpoint(api, url, RARE_TYPE, settings).await?;
    let message = json!({
        "type": RARE_TYPE,
        "sourceId": RARE_SOURCE_ID,
        "consumers": [RARE_CONSUMER],
        "payload": {},
    });
    api.post_json(MESSAGES_PATH, message).await?;
    Ok(endpoint_path)
}

/// A million events that are queued for a paused endpoint.
pub struct EventBacklog {
    pub endpoint_path: String,
    sink: Arc<Sink>,
    event_count: usize,
}

impl EventBacklog {
    /// The gateway's catalogue must include [`build_catalogue_entries`].
    pub async fn store_events(
        fixture: &Fixture<'_>,
        gateway: &Gateway,
        is_ordered: bool,
    ) -> Result<Self> {
        let api = &gateway.api;
        let event_count = fixture.scale_count(1_000_000);
        let sink = Sink::with_response_delay(Duration::ZERO)?;
        let url = sink.get_endpoint_url(0);
        let settings = json!({ "paused": true });
        let endpoint_path = seed::create_endpoint(api, url, ORDER_PLACED, settings).await?;

        let started_at = Instant::now();
        if is_ordered {
            seed::publish_messages_in_order(api, event_count, 1, format_message).await?;
        } else {
            seed::publish_messages(api, event_count, 1, format_message).await?;
        }
        fixture.print_row(
            format!("storing {event_count} events"),
            format_duration(started_at.elapsed()),
        );
        Ok(Self {
            endpoint_path,
            sink,
            event_count,
        })
    }
}

pub fn build_catalogue_entries() -> Vec<Value> {
    vec![
        json!({ "type": RARE_TYPE }),
        json!({ "type": ORDER_PLACED, "identifiers": ["n"] }),
        json!({ "type": ORDER_VOIDED, "lifecycle": "retracted", "retracts": [ORDER_PLACED] }),
        json!({ "type": "log.final", "family": "chain-log" }),
        json!({
            "type": "log.undone",
            "family": "chain-log",
            "lifecycle": "retracted",
            "retracts": ["log.final"],
        }),
    ]
}

/// The marker has `index` as its send time, which the ordering check of `drain` relies on.
fn format_message(index: usize) -> String {
    let marker = Marker {
        phase_id: 0,
        sequence: index as u64,
        sent_at_us: index as u64,
    };
    format!(
        r#"{{"type":"{ORDER_PLACED}","sourceId":"order-{index}","payload":{{"n":{index},"mark":"{marker}"}}}}"#
    )
}
