//! Starts Replays and recoveries. `maintenance::jobs` runs them.

use super::events::build_event_not_found;
use crate::{
    auth::{Authorized, ManageEndpoints, Principal},
    config_cache::TenantSnapshot,
    error::{Error, ErrorCode, Result, check_field},
    maintenance::jobs::{Job, JobRunner, Resubmission, ResubmissionCounts, Selection},
    model::{
        audit::{AuditAction, AuditEntry},
        chain::{BlockNumber, ChainId},
        event::EventKind,
        id::{EndpointId, EventId, JobId, MessageId},
        message::Message,
        time::Time,
    },
    platform::clock::Clock,
    store::{BlockRange, MessageScan, Store},
    write::{EventRecorder, Idempotency, TenantTransaction, TransactionManager},
};
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};
use utoipa::ToSchema;

const MAX_UNCONFIRMED_BLOCKS: i64 = 10_000;
const MAX_STARTS_PER_MINUTE: usize = 10;
const MINUTE: Duration = Duration::from_secs(60);

/// One of `{evtId, chainId?}`, `{chainId, fromBlock, toBlock?, confirmLargeRange?}` and `{since, until?}`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewReplay {
    pub evt_id: Option<EventId>,
    #[schema(value_type = Option<i64>)]
    pub chain_id: Option<ChainId>,
    #[schema(value_type = Option<i64>)]
    pub from_block: Option<BlockNumber>,
    #[schema(value_type = Option<i64>)]
    pub to_block: Option<BlockNumber>,
    pub confirm_large_range: Option<bool>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Replayed)]
pub struct ReplayResult {
    id: JobId,
    replay_id: JobId,
    events_enqueued: usize,
    #[schema(value_type = Option<i64>)]
    snapshot_to_block: Option<BlockNumber>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewRecovery {
    pub since: Time,
    pub until: Option<Time>,
    /// Also record the messages that the endpoint would have got had it existed and been enabled.
    pub include_missed: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Recovered)]
pub struct RecoveryResult {
    events_resent: usize,
    events_recorded: usize,
}

enum ReplayTarget {
    Event(EventId),
    Blocks { chain: ChainId, first: BlockNumber },
    Period { since: Time },
}

impl NewReplay {
    fn build_audit_entry(&self, endpoint: EndpointId) -> AuditEntry {
        AuditEntry::from_action(AuditAction::EndpointReplayed, endpoint)
            .with_parameter("evtId", self.evt_id)
            .with_parameter("chainId", self.chain_id.map(|chain| chain.0))
            .with_parameter("fromBlock", self.from_block.map(|block| block.0))
            .with_parameter("toBlock", self.to_block.map(|block| block.0))
            .with_parameter("since", self.since)
            .with_parameter("until", self.until)
    }

    fn get_target(&self) -> Result<ReplayTarget> {
        let has_blocks = self.from_block.is_some() || self.to_block.is_some();
        let has_period = self.since.is_some() || self.until.is_some();
        match (self.evt_id, self.chain_id, self.from_block, self.since) {
            (Some(event), ..) if !has_blocks && !has_period => Ok(ReplayTarget::Event(event)),
            (None, Some(chain), Some(first), _) if !has_period => {
                Ok(ReplayTarget::Blocks { chain, first })
            }
            (None, None, _, Some(since)) if !has_blocks => Ok(ReplayTarget::Period { since }),
            _ => Err(Error::invalid_field(
                "body",
                "give {evtId}, {chainId, fromBlock, toBlock?} or {since, until?}, and not a mix \
                 of them",
            )),
        }
    }
}

impl ReplayResult {
    fn new(id: JobId, events_enqueued: usize, snapshot_to_block: Option<BlockNumber>) -> Self {
        Self {
            id,
            replay_id: id,
            events_enqueued,
            snapshot_to_block,
        }
    }
}

/// Who starts a Replay or recovery, and for which endpoint.
struct StartRequest<'a, T> {
    principal: &'a Principal,
    endpoint: EndpointId,
    idempotency: Option<Idempotency<T>>,
    audit_entry: AuditEntry,
}

pub struct ReplayService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub jobs: Arc<JobRunner>,
}

impl ReplayService {
    pub async fn replay_events(
        &self,
        principal: &Authorized<ManageEndpoints>,
        endpoint: EndpointId,
        replay: NewReplay,
        idempotency: Option<Idempotency<ReplayResult>>,
    ) -> Result<ReplayResult> {
        principal.get_endpoint(endpoint)?;
        if let Some(chain) = replay.chain_id
            && principal.tenant.catalogue.get_network(chain).is_none()
        {
            let detail = format!("chain {chain} is not among the catalogue's `networks`");
            return Err(Error::new(
                ErrorCode::WebhookReplayChainNotAvailable,
                detail,
            ));
        }
        let mut request = StartRequest {
            principal,
            endpoint,
            idempotency,
            audit_entry: replay.build_audit_entry(endpoint),
        };
        let scan = match replay.get_target()? {
            ReplayTarget::Event(event) => {
                return self.replay_event(request, event, replay.chain_id).await;
            }
            ReplayTarget::Blocks { chain, first } => {
                let last = self
                    .resolve_last_block(&request, chain, first, &replay)
                    .await?;
                MessageScan {
                    blocks: Some(BlockRange { chain, first, last }),
                    ..self.build_scan(&request, Time::EPOCH, None).await?
                }
            }
            ReplayTarget::Period { since } => {
                self.build_scan(&request, since, replay.until).await?
            }
        };
        let last_block = scan.blocks.map(|range| range.last);
        request.audit_entry = request
            .audit_entry
            .with_parameter("snapshotToBlock", last_block.map(|block| block.0));
        self.start_resubmission(request, Selection::Replay, scan, |id, counts| {
            ReplayResult::new(id, counts.existing_count, last_block)
        })
        .await
    }

    pub async fn recover_events(
        &self,
        principal: &Authorized<ManageEndpoints>,
        endpoint: EndpointId,
        recovery: NewRecovery,
        idempotency: Option<Idempotency<RecoveryResult>>,
    ) -> Result<RecoveryResult> {
        principal.get_endpoint(endpoint)?;
        let selection = if recovery.include_missed == Some(true) {
            Selection::DeadLettersAndMissed
        } else {
            Selection::DeadLetters
        };
        let audit_entry = AuditEntry::from_action(AuditAction::EndpointRecovered, endpoint)
            .with_parameter("since", recovery.since)
            .with_parameter("until", recovery.until)
            .with_parameter("includeMissed", recovery.include_missed);
        let request = StartRequest {
            principal,
            endpoint,
            idempotency,
            audit_entry,
        };
        let scan = self
            .build_scan(&request, recovery.since, recovery.until)
            .await?;
        let build_result = |_, counts: ResubmissionCounts| RecoveryResult {
            events_resent: counts.existing_count,
            events_recorded: counts.missed_count,
        };
        self.start_resubmission(request, selection, scan, build_result)
            .await
    }

    async fn start_resubmission<T: 'static>(
        &self,
        request: StartRequest<'_, T>,
        selection: Selection,
        scan: MessageScan,
        build_result: impl FnOnce(JobId, ResubmissionCounts) -> T,
    ) -> Result<T> {
        let resubmission = Resubmission {
            endpoint: request.endpoint,
            selection,
            scan,
        };
        let counts = self
            .jobs
            .count_resubmission(&request.principal.tenant, resubmission)
            .await?;
        let (mut transaction, tenant) = self.begin_start(&request).await?;
        let entry = request
            .audit_entry
            .with_parameter("eventCount", counts.existing_count + counts.missed_count);
        transaction
            .record_audit_event(request.principal, entry)
            .await?;
        self.jobs
            .start_job(
                transaction,
                tenant.id,
                Job::Resubmit(resubmission),
                |id| build_result(id, counts),
                request.idempotency,
            )
            .await
    }

    /// Fails unless the endpoint's state and the rate limit allow a start. The transaction counts
    /// this one.
    async fn begin_start<T>(
        &self,
        request: &StartRequest<'_, T>,
    ) -> Result<(TenantTransaction, Arc<TenantSnapshot>)> {
        let principal = request.principal;
        let (mut transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, request.idempotency.as_ref())
            .await?;
        let (store, now) = (&mut transaction.store, transaction.now);
        if principal
            .get_endpoint_in(&tenant, request.endpoint)?
            .disabled
        {
            let detail = "the endpoint is disabled: PATCH it with {\"disabled\": false} first";
            return Err(Error::new(ErrorCode::WebhookEndpointDisabled, detail));
        }
        if store
            .get_endpoint_health(request.endpoint)
            .await?
            .open_breaker
            .is_some()
        {
            let detail = "the endpoint's breaker is open: wait for it to close, or close it with \
                PATCH {\"disabled\": false}";
            return Err(Error::new(ErrorCode::WebhookBreakerOpen, detail));
        }
        let consumer = principal.get_consumer().unwrap_or_default();
        store
            .delete_replay_starts_outside(tenant.id, now - MINUTE..now + MINUTE)
            .await?;
        let starts = store.list_replay_starts(tenant.id, consumer).await?;
        if starts.len() >= MAX_STARTS_PER_MINUTE {
            let detail = format!(
                "at most {MAX_STARTS_PER_MINUTE} Replays and recoveries may start in a minute: \
                 wait, or ask for a wider range at once"
            );
            let delay = (starts[0] + MINUTE).duration_since(now);
            return Err(Error::new(ErrorCode::WebhookReplayRateLimited, detail)
                .with_retry_after(delay.as_secs() + 1));
        }
        store.insert_replay_start(tenant.id, consumer, now).await?;
        Ok((transaction, tenant))
    }

    /// Covers the messages that were accepted in a period, up to the last one that exists now.
    async fn build_scan<T>(
        &self,
        request: &StartRequest<'_, T>,
        since: Time,
        until: Option<Time>,
    ) -> Result<MessageScan> {
        let last_timestamp = until.map_or(Time::NEVER, Time::to_inclusive_bound);
        check_field(last_timestamp >= since, "until", "is before `since`")?;
        let timestamps = Some([since.0, last_timestamp.0]);
        let (since, until) = self.clock.widen_range(Some(since), until);
        // It is rolled back. It makes any refusal come before the count, which may take long.
        let (transaction, tenant) = self.begin_start(request).await?;
        let last_accepted_at = transaction
            .get_initial_counters(tenant.id)
            .position
            .to_time();
        Ok(MessageScan {
            blocks: None,
            timestamps,
            after: MessageId::first_at(since.unwrap_or_default()),
            through: MessageId::last_at(
                until
                    .map_or(Time::NEVER, Time::to_inclusive_bound)
                    .min(last_accepted_at),
            ),
        })
    }

    /// `toBlock`, or else the newest block for which the endpoint has an event.
    async fn resolve_last_block<T>(
        &self,
        request: &StartRequest<'_, T>,
        chain: ChainId,
        first: BlockNumber,
        replay: &NewReplay,
    ) -> Result<BlockNumber> {
        check_field(first.0 >= 0, "fromBlock", "cannot be negative")?;
        let last = match replay.to_block {
            Some(last) => last,
            None => {
                let mut reader = self.store.acquire_reader().await?;
                reader
                    .find_newest_block(request.principal.tenant.id, chain, first, request.endpoint)
                    .await?
                    .unwrap_or(first)
            }
        };
        if last < first {
            return Err(Error::new(
                ErrorCode::WebhookReplayRangeReversed,
                "`toBlock` is before `fromBlock`: swap them",
            ));
        }
        if last.0 - first.0 >= MAX_UNCONFIRMED_BLOCKS && replay.confirm_large_range != Some(true) {
            let detail = format!(
                "blocks {} to {} are more than {MAX_UNCONFIRMED_BLOCKS}: narrow the range, or add \
                 \"confirmLargeRange\": true",
                first.0, last.0
            );
            return Err(Error::new(ErrorCode::WebhookReplayRangeTooLarge, detail));
        }
        Ok(last)
    }

    async fn replay_event(
        &self,
        request: StartRequest<'_, ReplayResult>,
        id: EventId,
        chain: Option<ChainId>,
    ) -> Result<ReplayResult> {
        let (mut transaction, tenant) = self.begin_start(&request).await?;
        let event = transaction
            .store
            .get_event(id)
            .await?
            .filter(|event| event.endpoint == request.endpoint);
        let event = event.ok_or_else(|| build_event_not_found(id))?;
        let is_on_chain = |message: &Message| {
            chain
                .zip(message.block.as_ref())
                .is_none_or(|(chain, block)| block.chain == chain)
        };
        let message = transaction
            .store
            .get_message(tenant.id, event.message)
            .await?
            .filter(is_on_chain);
        let message = message.ok_or_else(|| build_event_not_found(id))?;
        check_field(
            event.kind != EventKind::Test,
            "evtId",
            "is a test event: send a new one instead",
        )?;
        let is_replayable = event.is_replayable() && !event.is_expired(transaction.now);
        if is_replayable {
            EventRecorder::new(&mut transaction, &tenant).record_replay(&message, &event);
        }
        let entry = request
            .audit_entry
            .with_parameter("eventCount", usize::from(is_replayable));
        transaction
            .record_audit_event(request.principal, entry)
            .await?;
        let result = ReplayResult::new(JobId::new(transaction.now), is_replayable.into(), None);
        transaction
            .commit_with_result(result, request.idempotency)
            .await
    }
}
