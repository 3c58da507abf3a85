//! The latency of small publishes while another tenant publishes large batches.

use super::probe::LatencyProbe;
use crate::{
    api::ApiClient,
    bench::{fixture::Fixture, seed},
    postern::BATCH_PATH,
    sink::Sink,
};
use anyhow::{Result, bail};
use bytes::Bytes;
use hyper::Method;
use serde_json::json;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{runtime::Builder, sync::oneshot, task::JoinSet, time::sleep};

const EVENT_TYPE: &str = "flood";
const CONNECTION_COUNT: usize = 16;
const BATCH_SIZE: usize = 100;
const DELAY_AFTER_REJECTION: Duration = Duration::from_millis(10);

pub async fn measure_flood(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway().await?;
    let tenant = json!({ "slug": "noisy", "privateDestinations": "tenant" });
    gateway.api.post_json("/api/v2/tenants", tenant).await?;
    let tenant_api = gateway.api.with_tenant("noisy");
    let flood_sink = DedicatedSink::start_thread()?;
    let endpoint_count = fixture.scale_count(100);
    for index in 0..endpoint_count {
        let url = flood_sink.sink.get_endpoint_url(index);
        seed::create_endpoint(&tenant_api, url, EVENT_TYPE, json!({})).await?;
    }

    let probe = LatencyProbe::new(fixture, &gateway, 100, Vec::new()).await?;
    let flooding = async {
        let started_at = Instant::now();
        let counts = publish_flood(&tenant_api, started_at + fixture.load_duration).await?;
        let seconds = started_at.elapsed().as_secs_f64();
        Ok(format!(
            "accepted {:.0} events/s, delivered {:.0}/s; {} batches refused",
            (counts.accepted * BATCH_SIZE * endpoint_count) as f64 / seconds,
            flood_sink.sink.get_response_count() as f64 / seconds,
            counts.rejected
        ))
    };
    let label = format!("during another tenant's batches to {endpoint_count} endpoints");
    let summary = probe
        .measure_responses_during(fixture, &gateway, &label, flooding)
        .await?;
    fixture.print_row("the other tenant", summary);
    Ok(())
}

/// A sink on its own thread, so that its requests do not delay the probe's. Dropping it ends the
/// thread.
struct DedicatedSink {
    sink: Arc<Sink>,
    _stop_sender: oneshot::Sender<()>,
}

impl DedicatedSink {
    fn start_thread() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop_sender, stop_receiver) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(stop_receiver));
        let _runtime_guard = handle.enter();
        Ok(Self {
            sink: Sink::with_response_delay(Duration::ZERO)?,
            _stop_sender: stop_sender,
        })
    }
}

#[derive(Default)]
struct BatchCounts {
    accepted: usize,
    rejected: usize,
}

async fn publish_flood(api: &ApiClient, deadline: Instant) -> Result<BatchCounts> {
    let messages: Vec<_> = (0..BATCH_SIZE)
        .map(|index| seed::format_small_message(EVENT_TYPE, index))
        .collect();
    let body = Bytes::from(format!(r#"{{"messages":[{}]}}"#, messages.join(",")));
    let publishers: JoinSet<_> = (0..CONNECTION_COUNT)
        .map(|_| publish_batches(api.clone(), body.clone(), deadline))
        .collect();
    let mut total = BatchCounts::default();
    for result in publishers.join_all().await {
        let counts = result?;
        total.accepted += counts.accepted;
        total.rejected += counts.rejected;
    }
    Ok(total)
}

async fn publish_batches(api: ApiClient, body: Bytes, deadline: Instant) -> Result<BatchCounts> {
    let mut counts = BatchCounts::default();
    while Instant::now() < deadline {
        let request = api.build_request(Method::POST, BATCH_PATH);
        let response = request.body(body.clone()).send().await?;
        let status = response.status().as_u16();
        let text = response.text().await?;
        match status {
            202 => counts.accepted += 1,
            429 | 503 => {
                counts.rejected += 1;
                sleep(DELAY_AFTER_REJECTION).await;
            }
            _ => bail!("expected status 202, 429 or 503 for a batch; got {status}: {text:.200}"),
        }
    }
    Ok(counts)
}
