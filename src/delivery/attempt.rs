//! The task of one attempt: it builds the content, sends it, and reports the result.

use super::{
    WorkerDependencies,
    scheduler::{AttemptStart, WorkerInput},
};
use crate::{
    config_cache::TenantSnapshot,
    connectors::OutboundEvent,
    model::{
        attempt::ReceiptState,
        endpoint::Endpoint,
        event::{Event, StoredState},
        outcome::Disposition,
        plugin::Digest,
    },
    platform::threads::run_cpu_bound,
    policy::{envelope::LoadedEvent, retry::RetryPolicy},
    shaping::build_content,
    telemetry,
    write::CompletedAttempt,
};
use std::{sync::Arc, time::Duration};
use tracing::Span;

/// `span` is the attempt's own, in which this future runs.
pub async fn run_attempt(
    dependencies: Arc<WorkerDependencies>,
    tenant: Arc<TenantSnapshot>,
    endpoint: Arc<Endpoint>,
    start: AttemptStart,
    span: Span,
) -> WorkerInput {
    let AttemptStart {
        id, loaded, memory, ..
    } = start;
    let (content, content_hash) = run_cpu_bound(loaded.count_bytes(), || {
        let content = build_content(&tenant, &endpoint, &loaded);
        let content_hash = Digest::hash_bytes(&content.body);
        (content, content_hash)
    });
    let is_raw = loaded.is_sent_raw(&endpoint);
    let event = drop_payloads(*loaded);

    let outbound = OutboundEvent {
        tenant_id: tenant.id,
        tenant: &tenant.settings,
        endpoint: &endpoint,
        event_id: event.id,
        attempt_id: id,
        content,
    };
    let outcome = dependencies.destination.send_event(outbound).await;
    drop(memory);
    let receipt_timeout = Duration::from_secs(endpoint.receipt_timeout_seconds.into());
    let attempt = CompletedAttempt {
        id,
        endpoint_version: Some(endpoint.version),
        outcome,
        completed_at: dependencies.clock.read_steady_time(),
        content_hash: Some(content_hash),
        receipt_timeout: start.expects_receipt.then_some(receipt_timeout),
        is_probe: start.is_probe,
        is_raw,
        // The scheduler sets it, since it has the endpoint's current health.
        follows_failures: false,
    };
    if attempt.outcome.disposition != Disposition::Deferred {
        let duration = attempt.completed_at.duration_since(start.started_at);
        let event_age = attempt.completed_at.duration_since(event.window_start);
        let is_dead_letter = || becomes_dead_letter(&event, &attempt, &start.retry_policy);
        telemetry::record_attempt(&span, &attempt.outcome, duration, event_age, is_dead_letter);
    }
    WorkerInput::AttemptCompleted { event, attempt }
}

/// Only the content is kept in memory while the request is in flight.
fn drop_payloads(loaded: LoadedEvent) -> Event {
    loaded.event
}

fn becomes_dead_letter(event: &Event, attempt: &CompletedAttempt, policy: &RetryPolicy) -> bool {
    let mut event = event.clone();
    event.apply_attempt(
        &attempt.to_report(ReceiptState::NotRequested),
        policy,
        attempt.completed_at,
    );
    event.state == StoredState::DeadLetter
}
