//! How a faulty endpoint, plugin or uploader affects the latency of a healthy endpoint.

use super::probe::LatencyProbe;
use crate::{
    api::ApiClient,
    bench::{fixture::Fixture, gateway::Gateway, seed},
    load::idle_for,
    marker::Marker,
    payload::PayloadSet,
    postern::{CATALOGUE_PATH, MESSAGES_PATH, compute_github_signature, create_github_source},
    sink::Sink,
};
use anyhow::{Result, ensure};
use bytes::Bytes;
use hyper::Method;
use reqwest::RequestBuilder;
use serde_json::json;
use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};

const LOOPING_PUBLISHER_COUNT: usize = 16;
const MAX_UPLOAD_BYTES: usize = 25_000_000;
const REGULAR_UPLOAD_BYTES: usize = 2_000_000;

pub async fn measure_unresponsive_endpoint(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway().await?;
    let event_count = fixture.scale_count(10_000);
    let catalogue_entries = vec![json!({ "type": "queued" })];
    let probe = LatencyProbe::new(fixture, &gateway, 100, catalogue_entries).await?;
    let sink = Sink::with_response_delay(Duration::from_secs(3600))?;
    seed::create_endpoint(&gateway.api, sink.get_endpoint_url(0), "queued", json!({})).await?;
    let format_message = |index| seed::format_small_message("queued", index);
    seed::publish_messages(&gateway.api, event_count, 1, format_message).await?;

    let label = format!("with {event_count} events for a hanging one");
    probe
        .measure_during(fixture, &gateway, &label, idle_for(fixture.load_duration))
        .await
}

pub async fn measure_looping_plugin(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway().await?;
    gateway
        .api
        .post_json("/api/v2/tenants", json!({ "slug": "noisy" }))
        .await?;
    let tenant_api = gateway.api.with_tenant("noisy");
    fixture.upload_plugin(&tenant_api, "test-family").await?;
    let catalogue = json!({
        "families": { "spin": { "plugin": "test-family", "config": { "do": "loop" } } },
        "events": [{ "type": "spin", "family": "spin" }],
    });
    tenant_api.put_json(CATALOGUE_PATH, catalogue).await?;

    let probe = LatencyProbe::new(fixture, &gateway, 500, Vec::new()).await?;
    let publishers = (0..LOOPING_PUBLISHER_COUNT)
        .map(|_| publish_to_looping_plugin(tenant_api.clone(), fixture.load_duration));
    let publishing = seed::run_jobs(LOOPING_PUBLISHER_COUNT, publishers);
    let label = "at 500/s while another tenant's plugin loops";
    probe
        .measure_during(fixture, &gateway, label, publishing)
        .await
}

/// Publishes for `duration`, and checks that every request is rejected with a retryable status.
async fn publish_to_looping_plugin(api: ApiClient, duration: Duration) -> Result<()> {
    let publish_loop = async {
        loop {
            let message = seed::format_small_message("spin", 0);
            let request = api.build_request(Method::POST, MESSAGES_PATH).body(message);
            let status = request.send().await?.status();
            ensure!(
                status == 503 || status == 429,
                "expected status 429 or 503 for a publish to the looping plugin; got {status}"
            );
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(duration, publish_loop).await.unwrap_or(Ok(()))
}

pub async fn measure_uploads(fixture: &Fixture<'_>) -> Result<()> {
    let gateway = fixture.start_gateway().await?;
    let upload_count = fixture.scale_count(200);
    let probe = LatencyProbe::new(fixture, &gateway, 100, Vec::new()).await?;
    let source_path = create_github_source(&gateway.api).await?;

    let slow_uploads = (0..upload_count).map(|_| {
        send_slow_upload(
            gateway.api.address,
            source_path.clone(),
            fixture.load_duration,
        )
    });
    let uploading = seed::run_jobs(upload_count, slow_uploads);
    let label = format!("during {upload_count} trickling uploads");
    probe
        .measure_during(fixture, &gateway, &label, uploading)
        .await?;

    measure_large_uploads(fixture, &gateway, &probe, &source_path, upload_count).await
}

/// Declares a body of `MAX_UPLOAD_BYTES`, sends 256 KiB of it, and then 100 bytes every 200 ms.
async fn send_slow_upload(address: SocketAddr, path: String, duration: Duration) -> Result<()> {
    let started_at = Instant::now();
    let mut stream = TcpStream::connect(address).await?;
    let request_head = format!(
        "POST {path} HTTP/1.1\r\nhost: {address}\r\ncontent-length: {MAX_UPLOAD_BYTES}\r\n\r\n"
    );
    stream.write_all(request_head.as_bytes()).await?;
    stream.write_all(&vec![b' '; 256 << 10]).await?;
    while started_at.elapsed() < duration {
        stream.write_all(&[b' '; 100]).await?;
        sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// Sends all uploads concurrently. Every tenth has `MAX_UPLOAD_BYTES`.
async fn measure_large_uploads(
    fixture: &Fixture<'_>,
    gateway: &Gateway,
    probe: &LatencyProbe,
    source_path: &str,
    upload_count: usize,
) -> Result<()> {
    let max_upload = SignedUpload::new(MAX_UPLOAD_BYTES);
    let regular_upload = SignedUpload::new(REGULAR_UPLOAD_BYTES);
    let uploading = async {
        let mut tasks = JoinSet::new();
        for index in 0..upload_count {
            let upload = if index % 10 == 0 {
                &max_upload
            } else {
                &regular_upload
            };
            tasks.spawn(
                upload
                    .build_request(&gateway.api, source_path, index)
                    .send(),
            );
        }
        Ok(tasks.join_all().await)
    };
    let label = format!("during {upload_count} large uploads");
    let results = probe
        .measure_during(fixture, gateway, &label, uploading)
        .await?;

    let mut accepted_count = 0;
    let mut retryable_count = 0;
    for response in results.iter().flatten() {
        match response.status().as_u16() {
            202 => accepted_count += 1,
            429 | 503 => retryable_count += 1,
            _ => {}
        }
    }
    fixture.print_row(
        "large uploads accepted / told to retry",
        format!("{accepted_count} / {retryable_count}"),
    );
    let failed_count = upload_count - accepted_count - retryable_count;
    ensure!(
        failed_count == 0,
        "{failed_count} of {upload_count} uploads did not return status 202, 429 or 503"
    );
    Ok(())
}

/// A request body for the GitHub source.
struct SignedUpload {
    signature: String,
    body: Bytes,
}

impl SignedUpload {
    fn new(body_bytes: usize) -> Self {
        let mut body = Vec::new();
        PayloadSet::generate_orders(body_bytes).write_payload(Marker::default(), &mut body);
        Self {
            signature: compute_github_signature(&body),
            body: body.into(),
        }
    }

    fn build_request(
        &self,
        api: &ApiClient,
        source_path: &str,
        delivery_id: usize,
    ) -> RequestBuilder {
        api.build_request(Method::POST, source_path)
            .header("content-type", "application/json")
            .header("x-github-event", "upload")
            .header("x-github-delivery", delivery_id)
            .header("x-hub-signature-256", &self.signature)
            .body(self.body.clone())
    }
}
