//! Populates a store through the API.

use crate::{
    api::{ApiClient, fetch_body},
    postern::{BATCH_PATH, WEBHOOKS_PATH},
};
use anyhow::Result;
use hyper::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;

const MAX_CONCURRENT_BATCHES: usize = 4;
const MAX_EVENTS_PER_BATCH: usize = 5000;
const MAX_MESSAGES_PER_BATCH: usize = 1000;

/// Spawns the `jobs`, at most `max_concurrency` at a time, and waits for all of them.
pub async fn run_jobs<F>(max_concurrency: usize, jobs: impl Iterator<Item = F>) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    for job in jobs {
        if tasks.len() == max_concurrency
            && let Some(join_result) = tasks.join_next().await
        {
            join_result??;
        }
        tasks.spawn(job);
    }
    tasks.join_all().await.into_iter().collect()
}

/// Publishes `format_message(index)` for each index in `0..message_count`. Each message is a JSON
/// text that matches `fanout` endpoints.
pub async fn publish_messages(
    api: &ApiClient,
    message_count: usize,
    fanout: usize,
    format_message: impl Fn(usize) -> String,
) -> Result<()> {
    publish_batches(
        api,
        MAX_CONCURRENT_BATCHES,
        message_count,
        fanout,
        format_message,
    )
    .await
}

/// Like [`publish_messages`], but one batch at a time, so that messages are stored in index order.
pub async fn publish_messages_in_order(
    api: &ApiClient,
    message_count: usize,
    fanout: usize,
    format_message: impl Fn(usize) -> String,
) -> Result<()> {
    publish_batches(api, 1, message_count, fanout, format_message).await
}

async fn publish_batches(
    api: &ApiClient,
    max_concurrency: usize,
    message_count: usize,
    fanout: usize,
    format_message: impl Fn(usize) -> String,
) -> Result<()> {
    let batch_size = (MAX_EVENTS_PER_BATCH / fanout).clamp(1, MAX_MESSAGES_PER_BATCH);
    let jobs = (0..message_count).step_by(batch_size).map(|start_index| {
        let end_index = message_count.min(start_index + batch_size);
        let messages: Vec<_> = (start_index..end_index).map(&format_message).collect();
        let body = format!(r#"{{"messages":[{}]}}"#, messages.join(","));
        let request = api.build_request(Method::POST, BATCH_PATH).body(body);
        async move {
            fetch_body(request).await?;
            Ok(())
        }
    });
    run_jobs(max_concurrency, jobs).await
}

pub fn format_small_message(event_type: &str, index: usize) -> String {
    format!(r#"{{"type":"{event_type}","payload":{{"n":{index}}}}}"#)
}

/// Returns the API path of the new endpoint.
pub async fn create_endpoint(
    api: &ApiClient,
    url: String,
    subscription: &str,
    mut settings: Value,
) -> Result<String> {
    settings["url"] = url.into();
    settings["subscriptions"] = json!([subscription]);
    let endpoint_id = api.create_resource(WEBHOOKS_PATH, settings).await?;
    Ok(format!("{WEBHOOKS_PATH}/{endpoint_id}"))
}

pub async fn set_endpoint_paused(
    api: &ApiClient,
    endpoint_path: &str,
    is_paused: bool,
) -> Result<()> {
    api.patch_json(endpoint_path, json!({ "paused": is_paused }))
        .await?;
    Ok(())
}

pub async fn set_endpoint_disabled(
    api: &ApiClient,
    endpoint_path: &str,
    is_disabled: bool,
) -> Result<()> {
    api.patch_json(endpoint_path, json!({ "disabled": is_disabled }))
        .await?;
    Ok(())
}
