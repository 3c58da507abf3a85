//! The duration of a replay and of a recovery of every event in the populated store.

use super::{
    populated_store::{ORDER_PLACED, PopulatedStore},
    timing::{Timed, measure_duration},
    units::format_duration,
};
use crate::{
    bench::{fixture::Fixture, seed},
    sink::Sink,
};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// Earlier than every stored message.
const SINCE_TIMESTAMP: &str = "2000-01-01T00:00:00Z";
const COMPLETION_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A request that starts a replay or a recovery.
struct JobRequest {
    path: String,
    body: Value,
    /// The response field that holds the number of events.
    count_field: &'static str,
}

struct JobResult {
    event_count: u64,
    response_duration: Duration,
    completion_duration: Duration,
}

pub async fn measure_replay(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let request = JobRequest {
        path: format!("{}/replays", store.endpoint_path),
        body: json!({ "since": SINCE_TIMESTAMP }),
        count_field: "eventsEnqueued",
    };
    measure_job(fixture, store, &store.endpoint_path, request).await
}

pub async fn measure_recovery(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let api = &store.gateway.api;
    let sink = Sink::with_response_delay(Duration::from_millis(50))?;
    let endpoint_path =
        seed::create_endpoint(api, sink.get_endpoint_url(0), ORDER_PLACED, json!({})).await?;
    // The endpoint must also miss the last message, so `measure_job` enables it only after
    // publishing that message.
    seed::set_endpoint_disabled(api, &endpoint_path, true).await?;
    let request = JobRequest {
        path: format!("{endpoint_path}/recoveries"),
        body: json!({ "since": SINCE_TIMESTAMP, "includeMissed": true }),
        count_field: "eventsRecorded",
    };
    measure_job(fixture, store, &endpoint_path, request).await
}

/// Sends `request`, and waits until the job has created a new event for the last message.
async fn measure_job(
    fixture: &Fixture<'_>,
    store: &PopulatedStore,
    endpoint_path: &str,
    request: JobRequest,
) -> Result<()> {
    let api = &store.gateway.api;
    let last_message = store
        .publish_message(ORDER_PLACED, 2 * store.event_count)
        .await?;
    seed::set_endpoint_disabled(api, endpoint_path, false).await?;
    let previous_event = store.fetch_latest_event(endpoint_path).await?;

    let job = async {
        let JobRequest {
            path,
            body,
            count_field,
        } = request;
        let started_at = Instant::now();
        let Timed {
            duration: response_duration,
            output: response,
        } = measure_duration(api.post_json(&path, body)).await?;
        let event_count = response[count_field].as_u64().unwrap_or(0);
        ensure!(
            event_count >= store.event_count as u64,
            "POST {path}: expected `{count_field}` to be at least {}; got {response}",
            store.event_count
        );
        loop {
            let event = store.fetch_latest_event(endpoint_path).await?;
            let is_new_event = event["evtId"] != previous_event["evtId"];
            if is_new_event && event["messageId"] == last_message["id"] {
                break;
            }
            tokio::time::sleep(COMPLETION_POLL_INTERVAL).await;
        }
        Ok(JobResult {
            event_count,
            response_duration,
            completion_duration: started_at.elapsed(),
        })
    };
    let result = store
        .probe
        .measure_during(fixture, &store.gateway, "meanwhile", job)
        .await?;
    fixture.print_row(
        format!("{} events", result.event_count),
        format!(
            "answered in {}, all recorded in {}",
            format_duration(result.response_duration),
            format_duration(result.completion_duration)
        ),
    );
    Ok(())
}
