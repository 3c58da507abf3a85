//! The latency of chain heads, reorganisations and retractions on the populated store.

use super::{
    populated_store::{ORDER_PLACED, ORDER_VOIDED, PopulatedStore},
    timing::{Timed, measure_duration, measure_median_duration},
    units::format_duration,
};
use crate::{
    api::ApiClient,
    bench::{fixture::Fixture, seed},
    postern::{FINALITY_DEPTH, WEBHOOKS_PATH, format_chain_fields},
    processes::wait_until_idle,
    sink::Sink,
};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::{ops::Range, time::Duration};

const BLOCK_COUNT: usize = 1000;
/// The number of blocks that one update releases, cancels or retracts.
const AFFECTED_BLOCK_COUNT: usize = 100;
const PUBLISH_SAMPLE_COUNT: usize = 21;

/// A request that changes the state of chain 1.
struct ChainUpdate {
    path: &'static str,
    body: Value,
    /// The response field that holds the number of affected events.
    count_field: &'static str,
}

impl ChainUpdate {
    fn from_head(block_number: usize) -> Self {
        Self {
            path: "/api/v2/chains/1/heads",
            body: json!({ "blockNumber": block_number }),
            count_field: "eventsReleased",
        }
    }

    fn from_removed_blocks(block_numbers: Range<usize>, count_field: &'static str) -> Self {
        let block_hashes: Vec<_> = block_numbers
            .map(|number| format!("0x{number:064x}"))
            .collect();
        Self {
            path: "/api/v2/chains/1/reorgs",
            body: json!({ "removedBlocks": block_hashes }),
            count_field,
        }
    }
}

pub async fn measure_chain_updates(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let api = &store.gateway.api;
    let sink = Sink::with_response_delay(Duration::ZERO)?;
    let logs_per_block = fixture.scale_count(100);
    let held_count = BLOCK_COUNT * logs_per_block;
    let affected_count = AFFECTED_BLOCK_COUNT * logs_per_block;
    let endpoint_path =
        seed::create_endpoint(api, sink.get_endpoint_url(0), "log.*", json!({})).await?;
    let format_message = |index| format_log_message(index, logs_per_block);
    seed::publish_messages(api, held_count, 1, format_message).await?;

    let label = format!("a head that releases none of {held_count} held");
    measure_update(fixture, api, &label, ChainUpdate::from_head(1), 0).await?;

    let label = format!("a head that releases {affected_count}");
    let update = ChainUpdate::from_head(AFFECTED_BLOCK_COUNT - 1 + FINALITY_DEPTH);
    measure_update(fixture, api, &label, update, affected_count).await?;
    sink.wait_for_responses(affected_count).await;

    let label = format!("a reorganisation that cancels {affected_count}");
    let held_blocks = BLOCK_COUNT - AFFECTED_BLOCK_COUNT..BLOCK_COUNT;
    let update = ChainUpdate::from_removed_blocks(held_blocks, "eventsCanceled");
    measure_update(fixture, api, &label, update, affected_count).await?;

    let label = format!("a reorganisation that retracts {affected_count}");
    let delivered_blocks = 0..AFFECTED_BLOCK_COUNT;
    let update = ChainUpdate::from_removed_blocks(delivered_blocks, "eventsRetracted");
    measure_update(fixture, api, &label, update, affected_count).await?;

    seed::set_endpoint_paused(api, &endpoint_path, true).await?;
    wait_until_idle(&store.gateway.get_pids()?).await;
    measure_retractions(fixture, store).await
}

/// The hash of each block equals its number.
fn format_log_message(index: usize, logs_per_block: usize) -> String {
    let block_number = (index / logs_per_block) as u64;
    let chain_fields = format_chain_fields(block_number, block_number, index as u64);
    format!(r#"{{"type":"log.final","payload":{{{chain_fields}}}}}"#)
}

async fn measure_update(
    fixture: &Fixture<'_>,
    api: &ApiClient,
    label: &str,
    update: ChainUpdate,
    expected_count: usize,
) -> Result<()> {
    let ChainUpdate {
        path,
        body,
        count_field,
    } = update;
    let Timed {
        duration,
        output: response,
    } = measure_duration(api.post_json(path, body)).await?;
    ensure!(
        response[count_field] == expected_count,
        "{label}: expected `{count_field}` to be {expected_count}; got {response}"
    );
    fixture.print_row(label, format_duration(duration));
    Ok(())
}

async fn measure_retractions(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let publish_retraction = async |sample_index| {
        let retracted_index = sample_index * store.event_count / PUBLISH_SAMPLE_COUNT;
        store.publish_message(ORDER_VOIDED, retracted_index).await
    };
    let retraction_duration =
        measure_median_duration(PUBLISH_SAMPLE_COUNT, publish_retraction).await?;

    let latest_event = store.fetch_latest_event(&store.endpoint_path).await?;
    let event_id = latest_event["evtId"].as_str().unwrap_or_default();
    let event = store
        .gateway
        .api
        .get_json(&format!("{WEBHOOKS_PATH}/events/{event_id}"))
        .await?;
    ensure!(
        event["body"].to_string().contains("supersedes"),
        "the retraction was not correlated: expected `supersedes` in the body of {event}"
    );

    let publish_order = async |sample_index| {
        let unused_index = store.event_count + sample_index;
        store.publish_message(ORDER_PLACED, unused_index).await
    };
    let baseline_duration = measure_median_duration(PUBLISH_SAMPLE_COUNT, publish_order).await?;
    fixture.print_row(
        "publishing a correlated retraction",
        format!(
            "{} (a plain message: {})",
            format_duration(retraction_duration),
            format_duration(baseline_duration)
        ),
    );
    Ok(())
}
