//! The delivery rate of one endpoint's queue when its receiver is slow or sends receipts.

use super::units::format_duration;
use crate::{
    api::ApiClient,
    bench::{fixture::Fixture, seed},
    postern::SIGNING_SECRET,
    sink::{FAILURE_TRIGGER, Sink, SinkConfig},
};
use anyhow::Result;
use serde_json::json;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// Exceeds the 640 events/s of 32 concurrent requests of 50 ms, so that the queue never empties.
const QUEUED_EVENTS_PER_SECOND: usize = 700;
const ORDERING_KEY_COUNT: usize = 1000;

struct OrderingCase {
    ordering: &'static str,
    /// The number of events that are queued first, under a key whose deliveries always fail.
    blocked_event_count: usize,
}

pub async fn measure_ordering_modes(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway().await?;
    let cases = [
        OrderingCase {
            ordering: "strict",
            blocked_event_count: 0,
        },
        OrderingCase {
            ordering: "keyed",
            blocked_event_count: 0,
        },
        OrderingCase {
            ordering: "keyed",
            blocked_event_count: fixture.scale_count(100_000),
        },
    ];
    for (index, case) in cases.into_iter().enumerate() {
        measure_ordering_case(fixture, &gateway.api, &format!("case{index}"), case).await?;
    }
    Ok(())
}

async fn measure_ordering_case(
    fixture: &Fixture<'_>,
    api: &ApiClient,
    event_type: &str,
    case: OrderingCase,
) -> Result<()> {
    let OrderingCase {
        ordering,
        blocked_event_count,
    } = case;
    let queued_count = QUEUED_EVENTS_PER_SECOND * (fixture.load_duration.as_secs() as usize + 1);
    let sink = Sink::with_response_delay(Duration::from_millis(50))?;
    let settings = json!({ "ordering": ordering, "maxInFlight": 32, "paused": true });
    let endpoint_path =
        seed::create_endpoint(api, sink.get_endpoint_url(0), event_type, settings).await?;

    let format_blocked_message = |_| format_keyed_message(event_type, FAILURE_TRIGGER);
    seed::publish_messages(api, blocked_event_count, 1, format_blocked_message).await?;
    let format_message =
        |index| format_keyed_message(event_type, &format!("k{}", index % ORDERING_KEY_COUNT));
    seed::publish_messages(api, queued_count, 1, format_message).await?;

    let mut label = format!("50 ms receiver, `{ordering}`");
    if blocked_event_count > 0 {
        label += &format!(", {blocked_event_count} events on a stuck key");
    }
    measure_delivery_rate(fixture, api, &endpoint_path, &sink, queued_count, &label).await
}

fn format_keyed_message(event_type: &str, key: &str) -> String {
    json!({ "type": event_type, "orderingKey": key, "payload": { "key": key } }).to_string()
}

pub async fn measure_receipts(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway().await?;
    let api = &gateway.api;
    let queued_count = fixture.scale_count(50_000);
    for has_receipts in [false, true] {
        // Used as the event type and in the label.
        let case_name = if has_receipts { "with" } else { "without" };
        let mut sink_config = SinkConfig::default();
        if has_receipts {
            sink_config.receipt_api = Some(api.clone());
        }
        let sink = Sink::new(1, sink_config)?;
        let settings = json!({
            "ordering": "none",
            "counterSignedReceipts": has_receipts,
            "secret": SIGNING_SECRET,
            "paused": true,
        });
        let endpoint_path =
            seed::create_endpoint(api, sink.get_endpoint_url(0), case_name, settings).await?;
        let format_message = |index| seed::format_small_message(case_name, index);
        seed::publish_messages(api, queued_count, 1, format_message).await?;
        let label = format!("32 in flight, {case_name} receipts");
        measure_delivery_rate(fixture, api, &endpoint_path, &sink, queued_count, &label).await?;
    }
    Ok(())
}

/// Resumes a paused endpoint and prints its delivery rate, from the first delivery until
/// `load_duration` has elapsed or all `queued_count` events are delivered.
async fn measure_delivery_rate(
    fixture: &Fixture<'_>,
    api: &ApiClient,
    endpoint_path: &str,
    sink: &Sink,
    queued_count: usize,
    label: &str,
) -> Result<()> {
    seed::set_endpoint_paused(api, endpoint_path, false).await?;
    let resumed_at = Instant::now();
    sink.wait_for_responses(1).await;
    let first_delivery_delay = resumed_at.elapsed();
    let initial_count = sink.get_response_count();

    let _ = timeout(fixture.load_duration, sink.wait_for_responses(queued_count)).await;
    let delivered_count = sink.get_response_count() - initial_count;
    let duration = resumed_at.elapsed() - first_delivery_delay;
    let rate = delivered_count as f64 / duration.as_secs_f64();
    fixture.print_row(
        label,
        format!(
            "{rate:.1} events/s, the first after {}",
            format_duration(first_delivery_delay)
        ),
    );

    seed::set_endpoint_paused(api, endpoint_path, true).await?;
    // Let the requests in flight complete, so that they do not affect the next measurement.
    sleep(Duration::from_millis(500)).await;
    Ok(())
}
