//! Logs, metrics and traces. None of them ever holds a payload value, a secret, a header value or a
//! URL.

mod counters;
mod errors;
mod export;

pub use counters::register_counters;
pub use errors::LogError;

use crate::{
    config::{Config, LogFormat},
    model::{id::AttemptId, outcome::DeliveryOutcome},
    policy::envelope::LoadedEvent,
};
use anyhow::Context;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt, TracerProvider},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracerProvider};
use std::{
    collections::HashMap,
    io::IsTerminal,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};
use tracing::{Level, Metadata, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, Targets, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

const SPAN_TARGET: &str = "postern::span";
const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// The length that W3C Trace Context asks every vendor to propagate.
const MAX_TRACESTATE_BYTES: usize = 512;
const HISTOGRAM_BUCKETS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0, 86_400.0,
];

/// Spans cost time, so they are made only when something collects them.
static IS_TRACING: AtomicBool = AtomicBool::new(false);

/// Dropping it sends the last spans.
pub struct Telemetry {
    pub metrics: PrometheusHandle,
    provider: Option<SdkTracerProvider>,
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.provider {
            _ = provider.shutdown_with_timeout(Duration::from_secs(3));
        }
    }
}

pub fn start_telemetry(config: &Config) -> anyhow::Result<Telemetry> {
    let filter = EnvFilter::try_new(&config.log)
        .context("POSTERN_LOG is not a valid filter; try `info` or `debug`")?;
    // Libraries log URLs, headers and bytes below WARN, whatever they hold.
    let own_targets = Targets::new()
        .with_default(Level::WARN)
        .with_target("postern", Level::TRACE);
    let logs = fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false);
    let logs = if config.log_format == LogFormat::Json {
        logs.with_ansi(false).json().flatten_event(true).boxed()
    } else {
        logs.boxed()
    };

    let provider = match &config.otlp_endpoint {
        Some(endpoint) => Ok(Some(export::build_provider_for_endpoint(endpoint)?)),
        None => export::build_provider_from_variables(),
    };
    // A platform may set the `OTEL_*` variables for every process, so a mistake in them does not
    // stop the start.
    let (provider, variables_error) = match provider {
        Ok(provider) => (provider, None),
        Err(error) => (None, Some(error)),
    };
    let traces = provider.as_ref().map(|provider| {
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("postern"))
            .with_filter(Targets::new().with_target(SPAN_TARGET, Level::INFO))
    });
    IS_TRACING.store(provider.is_some(), Relaxed);
    // Without a hint, every trace record of every library would be built and then filtered.
    let loggable = filter_fn(is_loggable).with_max_level_hint(Level::TRACE);
    let logs = logs.with_filter(filter.and(own_targets).and(loggable));
    tracing_subscriber::registry()
        .with(logs)
        .with(traces)
        .try_init()?;
    if let Some(error) = variables_error {
        tracing::warn!(%error, "tracing is disabled because an OTEL_* variable is not supported");
    }
    Ok(Telemetry {
        metrics: PrometheusBuilder::new()
            .set_buckets(&HISTOGRAM_BUCKETS)?
            .install_recorder()?,
        provider,
    })
}

/// sqlx logs a malformed line of the password file, with its password, in the field `line`.
pub fn is_loggable(metadata: &Metadata) -> bool {
    !(metadata.target().starts_with("sqlx_postgres") && metadata.fields().field("line").is_some())
}

fn set_remote_parent(span: &Span, traceparent: Option<&str>, tracestate: Option<&str>) {
    let mut carrier = HashMap::new();
    for (name, value) in [(TRACEPARENT, traceparent), (TRACESTATE, tracestate)] {
        carrier.extend(value.map(|value| (name.to_owned(), value.to_owned())));
    }
    _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
}

pub fn create_intake_span(origin: &'static str, headers: &http::HeaderMap) -> Span {
    if !IS_TRACING.load(Relaxed) {
        return Span::none();
    }
    let span = tracing::info_span!(target: SPAN_TARGET, "publish", otel.kind = "server", origin);
    let traceparent = headers
        .get(TRACEPARENT)
        .and_then(|value| value.to_str().ok());
    set_remote_parent(&span, traceparent, Some(&read_tracestate(headers)));
    span
}

/// Joins repeated headers, and drops each list member that would exceed `MAX_TRACESTATE_BYTES`.
fn read_tracestate(headers: &http::HeaderMap) -> String {
    let values = headers
        .get_all(TRACESTATE)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let mut tracestate = String::new();
    for member in values
        .flat_map(|value| value.split(','))
        .map(str::trim)
        .filter(|member| !member.is_empty())
    {
        let separator = if tracestate.is_empty() { "" } else { "," };
        if tracestate.len() + separator.len() + member.len() <= MAX_TRACESTATE_BYTES {
            tracestate.extend([separator, member]);
        }
    }
    tracestate
}

/// A child of the span in which the message was published, whenever and on whichever node that was.
pub fn create_attempt_span(loaded: &LoadedEvent, attempt: AttemptId) -> Span {
    if !IS_TRACING.load(Relaxed) {
        return Span::none();
    }
    let (event, endpoint, message) = (loaded.event.id, loaded.event.endpoint, loaded.message.id);
    let span = tracing::info_span!(
        target: SPAN_TARGET,
        "attempt",
        otel.kind = "client",
        %attempt,
        %event,
        %endpoint,
        message_id = %message
    );
    let details = &loaded.message.details;
    set_remote_parent(
        &span,
        details.traceparent.as_deref(),
        details.tracestate.as_deref(),
    );
    span
}

/// The current span, in the W3C form.
pub fn get_traceparent() -> Option<String> {
    let mut carrier = IS_TRACING.load(Relaxed).then(HashMap::new)?;
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove(TRACEPARENT)
}

/// The current span's W3C `tracestate`, unless it is empty.
pub fn get_tracestate() -> Option<String> {
    if !IS_TRACING.load(Relaxed) {
        return None;
    }
    let tracestate = Span::current()
        .context()
        .span()
        .span_context()
        .trace_state()
        .header();
    Some(tracestate).filter(|tracestate| !tracestate.is_empty())
}

/// `event_age` is the time since the event was queued. `is_dead_letter` is called only while
/// tracing.
pub fn record_attempt(
    span: &Span,
    outcome: &DeliveryOutcome,
    duration: Duration,
    event_age: Duration,
    is_dead_letter: impl FnOnce() -> bool,
) {
    metrics::histogram!("postern_attempt_seconds").record(duration);
    let Some(error_code) = outcome.error_code else {
        // With a literal label, the metric's key is static.
        metrics::counter!("postern_attempts_total", "result" => "success").increment(1);
        metrics::histogram!("postern_delivery_seconds").record(event_age);
        return;
    };
    metrics::counter!("postern_attempts_total", "result" => <&str>::from(outcome.result))
        .increment(1);
    tracing::debug!(error_code, "an attempt failed");
    span.set_attribute("error_code", error_code);
    if !span.is_none() && is_dead_letter() {
        span.set_status(Status::error(format!("gave up: {error_code}")));
    }
}
