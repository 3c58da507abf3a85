//! Sends spans to an OTLP/HTTP collector, as Postern's setting or the standard `OTEL_*` variables
//! direct.

use anyhow::{Context, Result, ensure};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use std::time::{Duration, Instant};
use url::Url;

const TRACES_PATH: &str = "/v1/traces";
const FAILURE_LOG_INTERVAL: Duration = Duration::from_secs(60);

/// For `POSTERN_OTLP_ENDPOINT`, which may already end in `TRACES_PATH`.
pub(super) fn build_provider_for_endpoint(endpoint: &Url) -> Result<SdkTracerProvider> {
    let mut base_url = endpoint.clone();
    base_url.set_path(
        endpoint
            .path()
            .trim_end_matches('/')
            .trim_end_matches(TRACES_PATH),
    );
    build_provider(append_traces_path(base_url)).context("POSTERN_OTLP_ENDPOINT")
}

/// Returns `None` if the variables name no collector or disable tracing.
pub(super) fn build_provider_from_variables() -> Result<Option<SdkTracerProvider>> {
    let is_set_to = |name, expected: &str| {
        get_variable(name).is_some_and(|value| value.eq_ignore_ascii_case(expected))
    };
    if is_set_to("OTEL_SDK_DISABLED", "true") || is_set_to("OTEL_TRACES_EXPORTER", "none") {
        return Ok(None);
    }
    let traces_url = match get_url_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")? {
        Some(url) => Some(url),
        None => get_url_variable("OTEL_EXPORTER_OTLP_ENDPOINT")?.map(append_traces_path),
    };
    let Some(traces_url) = traces_url else {
        return Ok(None);
    };
    let protocol = get_variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        .or_else(|| get_variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
    ensure!(
        protocol.is_none_or(|protocol| protocol.eq_ignore_ascii_case("http/protobuf")),
        "OTEL_EXPORTER_OTLP_PROTOCOL and OTEL_EXPORTER_OTLP_TRACES_PROTOCOL support only \
         `http/protobuf`"
    );
    build_provider(traces_url).map(Some)
}

fn get_variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

fn get_url_variable(name: &str) -> Result<Option<Url>> {
    crate::config::parse_web_url(name, get_variable(name))
}

fn append_traces_path(mut url: Url) -> Url {
    url.set_path(&format!(
        "{}{TRACES_PATH}",
        url.path().trim_end_matches('/')
    ));
    url
}

/// The exporter reads the `_HEADERS` and `_TIMEOUT` variables itself, and the provider
/// `OTEL_TRACES_SAMPLER`.
fn build_provider(traces_url: Url) -> Result<SdkTracerProvider> {
    let builder = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary);
    let exporter = LoggingExporter {
        inner: builder.with_endpoint(traces_url).build()?,
        last_logged_at: Mutex::default(),
    };
    Ok(SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(build_resource())
        .build())
}

/// Later attributes override earlier ones. The SDK's detectors neither percent-decode values nor
/// give `OTEL_SERVICE_NAME` precedence, and the specification requires both.
fn build_resource() -> Resource {
    let attributes = get_variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let attributes = attributes
        .split(',')
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| {
            KeyValue::new(
                key.trim().to_owned(),
                percent_decode_str(value.trim())
                    .decode_utf8_lossy()
                    .into_owned(),
            )
        });
    let service_name =
        get_variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name));
    Resource::builder()
        .with_service_name("postern")
        .with_attributes(attributes)
        .with_attributes(service_name)
        .build()
}

/// Logs failed exports, which the SDK discards.
#[derive(Debug)]
struct LoggingExporter {
    inner: opentelemetry_otlp::SpanExporter,
    last_logged_at: Mutex<Option<Instant>>,
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let span_count = batch.len();
        let result = self.inner.export(batch).await;
        let mut last_logged_at = self.last_logged_at.lock();
        if let Err(error) = &result
            && last_logged_at.is_none_or(|instant| instant.elapsed() >= FAILURE_LOG_INTERVAL)
        {
            *last_logged_at = Some(Instant::now());
            // The error has the status code, but no URL, header or response body.
            tracing::warn!(%error, span_count, "cannot export spans to the OTLP collector");
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
