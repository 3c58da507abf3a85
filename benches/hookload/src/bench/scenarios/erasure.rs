//! The duration of erasing one subject's personal data from the populated store.

use super::{
    populated_store::{ORDER_PLACED, PopulatedStore},
    timing::measure_duration,
    units::format_duration,
};
use crate::{api::ApiClient, bench::fixture::Fixture, postern::CATALOGUE_PATH};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::time::{Duration, Instant};

const ERASURES_PATH: &str = "/api/v2/erasures";
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub async fn measure_erasures(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let api = &store.gateway.api;
    add_subject_path(api).await?;
    let cases = [
        ("the first, with indexing", store.event_count / 2),
        ("the second", store.event_count / 3),
    ];
    for (label, message_index) in cases {
        let timed = measure_duration(erase_subject(api, message_index.to_string())).await?;
        let duration = format_duration(timed.duration);
        fixture.print_row(label, format!("{duration}; {} erased", timed.output));
    }
    Ok(())
}

/// Declares the field `n` of the stored messages as both their subject and personal data.
async fn add_subject_path(api: &ApiClient) -> Result<()> {
    let mut catalogue = api.get_json(CATALOGUE_PATH).await?;
    let entry = catalogue["events"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .find(|entry| entry["type"] == ORDER_PLACED)
        .with_context(|| format!("the catalogue has no entry for `{ORDER_PLACED}`"))?;
    entry["subjects"] = json!(["n"]);
    entry["personalData"] = json!(["n"]);
    api.put_json(CATALOGUE_PATH, catalogue).await?;
    Ok(())
}

/// Waits until the erasure is done, and returns its `messagesErased`.
async fn erase_subject(api: &ApiClient, subject: String) -> Result<u64> {
    let started_at = Instant::now();
    let body = json!({ "subject": subject });
    let erasure_id = api.create_resource(ERASURES_PATH, body).await?;
    let erasure_path = format!("{ERASURES_PATH}/{erasure_id}");
    loop {
        let erasure = api.get_json(&erasure_path).await?;
        if erasure["state"] != "running" {
            let erased_count = erasure["messagesErased"].as_u64().unwrap_or(0);
            ensure!(
                erasure["state"] == "done" && erased_count > 0,
                "expected state `done` and an erased message for subject {subject}; got {erasure}"
            );
            return Ok(erased_count);
        }
        // Precise for a short erasure, and cheap during a long one.
        let poll_interval = (started_at.elapsed() / 20).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        tokio::time::sleep(poll_interval).await;
    }
}
