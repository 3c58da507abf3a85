//! The group commit's work for receipts.

use super::{Idempotency, TenantTransaction, idempotency::UsedKeys};
use crate::{
    error::{Error, ErrorCode, Result},
    model::{
        attempt::{Attempt, AttemptResult, ReceiptState, StoredReceipt},
        endpoint::Endpoint,
        event::{Event, StoredState},
        id::{AttemptId, EndpointId, EventId, ReceiptId, TenantId},
        time::Time,
    },
    policy::retry::RetryPolicy,
    store::{AttemptKey, ReceiptRow},
};
use postern_receiver::Receipt;
use std::collections::{HashMap, HashSet};

/// A receipt for an endpoint that its sender may access.
pub struct ReceiptJob {
    pub tenant: TenantId,
    pub endpoint: EndpointId,
    pub attempt: AttemptKey,
    pub receipt: Receipt,
    pub idempotency: Option<Idempotency<AcceptedReceipt>>,
}

pub struct AcceptedReceipt {
    pub receipt: StoredReceipt,
    /// The attempt already had a valid receipt.
    pub is_repeat: bool,
}

pub fn build_attempt_not_found() -> Error {
    Error::not_found(ErrorCode::WebhookDeliveryNotFound, "such delivery")
}

/// What a group's receipts refer to, read in a few queries and written back in as few.
struct ReceiptBatch {
    used_keys: UsedKeys,
    attempts: HashMap<AttemptKey, Attempt>,
    events: HashMap<EventId, Event>,
    /// The endpoints with failures for a success to clear.
    failing_endpoints: HashSet<EndpointId>,
    changed_attempts: HashSet<AttemptKey>,
    confirmed_events: HashSet<EventId>,
    receipts: HashMap<AttemptId, ReceiptRow>,
}

/// Returns each job's result. The outer error fails the whole transaction.
pub(super) async fn apply_receipts(
    transaction: &mut TenantTransaction,
    jobs: &[&ReceiptJob],
) -> Result<Vec<Result<AcceptedReceipt>>> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let mut batch = ReceiptBatch::load_for_jobs(transaction, jobs).await?;
    let mut previous_states = Vec::with_capacity(jobs.len());
    for job in jobs {
        let tenant = transaction.find_snapshot(job.tenant).await?;
        previous_states.push(
            match tenant
                .as_ref()
                .and_then(|tenant| tenant.routes.get_endpoint(job.endpoint))
            {
                Some(endpoint) => batch.apply_receipt(transaction, endpoint, job).await?,
                None => Err(build_attempt_not_found()),
            },
        );
    }
    let receipts = batch.save_changes(transaction).await?;
    let mut results = Vec::with_capacity(jobs.len());
    for (job, previous_state) in jobs.iter().zip(previous_states) {
        let result = previous_state.map(|previous_state| AcceptedReceipt {
            receipt: receipts[&job.attempt.attempt].receipt.clone(),
            is_repeat: previous_state == ReceiptState::Valid,
        });
        if let Ok(accepted) = &result {
            transaction.store_result(accepted, job.idempotency.as_ref());
        }
        results.push(result);
    }
    Ok(results)
}

fn check_signature_and_window(
    endpoint: &Endpoint,
    attempt: &Attempt,
    receipt: &Receipt,
    now: Time,
) -> Result<()> {
    if !endpoint
        .iter_secrets(now)
        .any(|secret| receipt.is_signed_by(secret))
    {
        let detail = "`consumerSignature` must be the hex HMAC-SHA256 of the receipt's five \
            lines, keyed with the decoded secret";
        return Err(Error::new(ErrorCode::ReceiptInvalidSig, detail));
    }
    if attempt.receipt_state == ReceiptState::Missed
        || attempt.receipt_due_at.is_some_and(|due_at| due_at < now)
    {
        let detail = "this attempt's window for a receipt is closed: send one for the next attempt";
        return Err(Error::new(ErrorCode::ReceiptWindowClosed, detail));
    }
    Ok(())
}

impl ReceiptBatch {
    async fn load_for_jobs(
        transaction: &mut TenantTransaction,
        jobs: &[&ReceiptJob],
    ) -> Result<Self> {
        let reader = &mut *transaction.store;
        let idempotency_keys = jobs
            .iter()
            .filter_map(|job| Some(job.idempotency.as_ref()?.key))
            .collect();
        let used_keys = UsedKeys::load_keys(reader, idempotency_keys, transaction.now).await?;
        let attempts = reader
            .get_attempts(&Vec::from_iter(jobs.iter().map(|job| job.attempt)))
            .await?;
        let events = reader
            .get_events(&Vec::from_iter(jobs.iter().map(|job| job.attempt.event)))
            .await?;
        let health = reader
            .get_health_by_endpoint(&Vec::from_iter(jobs.iter().map(|job| job.endpoint)))
            .await?;
        Ok(Self {
            used_keys,
            attempts: attempts
                .into_iter()
                .map(|attempt| {
                    (
                        AttemptKey {
                            event: attempt.event,
                            attempt: attempt.id,
                        },
                        attempt,
                    )
                })
                .collect(),
            events: events.into_iter().map(|event| (event.id, event)).collect(),
            failing_endpoints: health
                .into_iter()
                .filter(|(_, health)| health.has_failures())
                .map(|(id, _)| id)
                .collect(),
            changed_attempts: HashSet::new(),
            confirmed_events: HashSet::new(),
            receipts: HashMap::new(),
        })
    }

    /// Returns the attempt's previous receipt state. The outer error is the store's, and the inner
    /// one rejects `job`.
    ///
    /// While the attempt is in flight, only its receipt state changes. Its worker applies that if a
    /// 2xx follows.
    async fn apply_receipt(
        &mut self,
        transaction: &mut TenantTransaction,
        endpoint: &Endpoint,
        job: &ReceiptJob,
    ) -> Result<Result<ReceiptState>> {
        let attempt = match self.validate_job(endpoint, job, transaction.now) {
            Ok(attempt) => attempt,
            Err(error) => return Ok(Err(error)),
        };
        let previous_state = attempt.receipt_state;
        let Some(hash) = attempt
            .content_hash
            .filter(|hash| hash.to_string() == job.receipt.inner_event_hash)
        else {
            if previous_state == ReceiptState::Awaited {
                self.apply_mismatch(transaction, endpoint, job.attempt)
                    .await?;
            }
            let detail = "`innerEventHash` is not the SHA-256 of the body that was sent: hash \
                its exact bytes";
            return Ok(Err(Error::new(ErrorCode::ReceiptHashMismatch, detail)));
        };
        if previous_state != ReceiptState::Valid {
            self.apply_confirmation(transaction, endpoint, job.attempt)
                .await?;
        }
        let receipt = StoredReceipt {
            id: ReceiptId::new(transaction.now),
            evt_id: job.attempt.event,
            delivery_id: job.attempt.attempt,
            endpoint_id: endpoint.id,
            inner_event_hash: hash,
            consumer_signature: job.receipt.consumer_signature.clone(),
            verified_at: transaction.now,
        };
        self.receipts.insert(
            job.attempt.attempt,
            ReceiptRow {
                tenant: job.tenant,
                consumer: endpoint.consumer.clone(),
                receipt,
            },
        );
        self.used_keys.mark_used(job.idempotency.as_ref());
        Ok(Ok(previous_state))
    }

    fn validate_job(&self, endpoint: &Endpoint, job: &ReceiptJob, now: Time) -> Result<&Attempt> {
        self.used_keys.check_unused(job.idempotency.as_ref())?;
        let expects_receipt = |attempt: &&Attempt| {
            attempt.endpoint == endpoint.id
                && attempt.receipt_state != ReceiptState::NotRequested
                && self.events.contains_key(&attempt.event)
        };
        let attempt = self
            .attempts
            .get(&job.attempt)
            .filter(expects_receipt)
            .ok_or_else(build_attempt_not_found)?;
        check_signature_and_window(endpoint, attempt, &job.receipt, now)?;
        Ok(attempt)
    }

    async fn apply_mismatch(
        &mut self,
        transaction: &mut TenantTransaction,
        endpoint: &Endpoint,
        key: AttemptKey,
    ) -> Result<()> {
        let (Some(attempt), Some(event)) =
            (self.attempts.get_mut(&key), self.events.get_mut(&key.event))
        else {
            return Ok(());
        };
        self.changed_attempts.insert(key);
        attempt.receipt_state = ReceiptState::Mismatch;
        if attempt.result.is_some() {
            fail_event(
                transaction,
                endpoint,
                attempt,
                event,
                ReceiptState::Mismatch,
            )
            .await?;
            self.failing_endpoints.insert(endpoint.id);
        }
        Ok(())
    }

    async fn apply_confirmation(
        &mut self,
        transaction: &mut TenantTransaction,
        endpoint: &Endpoint,
        key: AttemptKey,
    ) -> Result<()> {
        let (Some(attempt), Some(event)) =
            (self.attempts.get_mut(&key), self.events.get_mut(&key.event))
        else {
            return Ok(());
        };
        self.changed_attempts.insert(key);
        attempt.receipt_state = ReceiptState::Valid;
        if attempt.result.is_none() {
            return Ok(());
        }
        attempt.result = Some(AttemptResult::Success);
        attempt.error_code = None;
        let has_failures = self.failing_endpoints.contains(&endpoint.id);
        // Otherwise nothing that the worker has in memory changes.
        if has_failures || event.state == StoredState::Queued || event.replaced_by.is_some() {
            transaction.request_reload(event.tenant, endpoint.id);
        }
        event.confirm_delivery(transaction.now);
        self.confirmed_events.insert(event.id);
        if has_failures {
            transaction
                .track_health()
                .record_attempt(endpoint, event, attempt.id, None)
                .await?;
        }
        Ok(())
    }

    /// Returns the receipts as they are stored.
    async fn save_changes(
        mut self,
        transaction: &mut TenantTransaction,
    ) -> Result<HashMap<AttemptId, ReceiptRow>> {
        self.events
            .retain(|id, _| self.confirmed_events.contains(id));
        transaction
            .update_events(&mut Vec::from_iter(self.events.into_values()))
            .await?;
        self.attempts
            .retain(|key, _| self.changed_attempts.contains(key));
        transaction
            .rows
            .attempts
            .extend(self.attempts.into_values());
        // The workers' jobs in this group must see them.
        transaction.flush_rows().await?;
        let stored_ids = transaction
            .store
            .save_receipts(&Vec::from_iter(self.receipts.values()))
            .await?;
        for (attempt, id) in stored_ids {
            self.receipts
                .entry(attempt)
                .and_modify(|row| row.receipt.id = id);
        }
        Ok(self.receipts)
    }
}

/// Fails an attempt whose receipt did not come in time. `endpoint` is `None` if it has been
/// deleted.
pub async fn apply_receipt_failure(
    transaction: &mut TenantTransaction,
    endpoint: Option<&Endpoint>,
    mut attempt: Attempt,
) -> Result<()> {
    if let Some(endpoint) = endpoint
        && let Some(mut event) = transaction.store.get_event(attempt.event).await?
    {
        fail_event(
            transaction,
            endpoint,
            &mut attempt,
            &mut event,
            ReceiptState::Missed,
        )
        .await?;
    } else {
        attempt.fail_receipt(ReceiptState::Missed);
    }
    transaction.rows.attempts.push(attempt);
    Ok(())
}

/// Turns a 2xx into a failure. It writes `event`, and the caller writes `attempt`.
async fn fail_event(
    transaction: &mut TenantTransaction,
    endpoint: &Endpoint,
    attempt: &mut Attempt,
    event: &mut Event,
    receipt_state: ReceiptState,
) -> Result<()> {
    let now = transaction.now;
    let previous_state = event.state;
    let error_code = attempt.fail_receipt(receipt_state);
    let mut tracker = transaction.track_health();
    if receipt_state == ReceiptState::Mismatch {
        event.apply_receipt_mismatch(attempt.id, now);
    } else {
        let resumed_at = tracker.get_health_mut(endpoint.id).await?.resumed_at;
        let policy = RetryPolicy::new(endpoint.retry, resumed_at).with_jitter(rand::random());
        event.apply_receipt_timeout(attempt.id, &policy, now);
    }
    tracker
        .record_attempt(endpoint, event, attempt.id, Some(error_code))
        .await?;
    tracker
        .record_dead_letter(previous_state, event, error_code)
        .await?;
    transaction
        .update_events_and_reload(std::slice::from_mut(event))
        .await
}
