//! The task of one endpoint. It decides nothing: it gives its [`WorkerState`] each input, and
//! performs each action.

use super::{
    EventPreparer, MemoryBudget, WorkerRegistry,
    attempt::run_attempt,
    registry::WorkerHandle,
    scheduler::{
        ClaimBudget, CurrentTime, IdleState, MAX_REQUESTED_EVENTS, Retirement, WorkerAction,
        WorkerInput, WorkerState,
    },
};
use crate::{
    config_cache::{TenantCache, TenantSnapshot},
    connectors::Destination,
    error::Result,
    model::{counters::Position, endpoint::Endpoint},
    platform::clock::Clock,
    policy::ordering::{GroupRefill, MAX_ENTRIES_PER_KEY},
    store::{QueueRange, Store},
    telemetry::{self, LogError},
    write::{
        CommitQueue, CommitReply, CommitRequest, EventRecorder, ReplyReceiver, TransactionManager,
        WorkerCommitJob,
    },
};
use std::{sync::Arc, time::Duration};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};
use tracing::Instrument;

const STORE_RETRY_DELAY: Duration = Duration::from_millis(250);
/// A worker that has had nothing to do for this long retires. The next notification starts a new
/// one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// Shared by all of a node's workers.
pub struct WorkerDependencies {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub tenants: Arc<TenantCache>,
    pub transactions: Arc<TransactionManager>,
    pub commit_queue: Arc<CommitQueue>,
    pub registry: Arc<WorkerRegistry>,
    pub memory_budget: Arc<MemoryBudget>,
    /// Held while a worker reads its queue or its configuration. When thousands start at once they
    /// wait here, without a timeout, and not in the connection pool ahead of requests.
    pub read_permits: Semaphore,
    pub preparer: EventPreparer,
    pub destination: Arc<dyn Destination>,
}

struct SubmittedJob {
    /// Kept so that it can be submitted again.
    job: Arc<WorkerCommitJob>,
    reply: ReplyReceiver<CommitReply>,
}

struct EndpointWorker {
    dependencies: Arc<WorkerDependencies>,
    handle: Arc<WorkerHandle>,
    /// The last snapshot that had the endpoint.
    tenant: Arc<TenantSnapshot>,
    endpoint: Arc<Endpoint>,
    state: WorkerState,
    attempts: JoinSet<WorkerInput>,
    submitted: Option<SubmittedJob>,
    is_retired: bool,
}

pub(super) async fn run_worker(dependencies: Arc<WorkerDependencies>, handle: Arc<WorkerHandle>) {
    let Some((tenant, endpoint)) = load_endpoint(&dependencies, &handle).await else {
        return;
    };
    let state = WorkerState::new(
        tenant.id,
        endpoint.clone(),
        handle.fence,
        dependencies.memory_budget.clone(),
    );
    let attempts = JoinSet::new();
    let mut worker = Box::new(EndpointWorker {
        dependencies,
        handle,
        tenant,
        endpoint,
        state,
        attempts,
        submitted: None,
        is_retired: false,
    });
    while !worker.is_retired {
        let result = worker.run_step().await;
        if result
            .log_error("deliver_events", Some(worker.tenant.id))
            .is_none()
        {
            sleep(STORE_RETRY_DELAY).await;
        }
    }
}

/// Returns `None` after retiring the worker of a deleted endpoint.
async fn load_endpoint(
    dependencies: &WorkerDependencies,
    handle: &WorkerHandle,
) -> Option<(Arc<TenantSnapshot>, Arc<Endpoint>)> {
    let find_endpoint = |tenant: Option<Arc<TenantSnapshot>>| {
        let endpoint = tenant
            .as_ref()?
            .routes
            .get_endpoint(handle.endpoint)?
            .clone();
        Some((tenant?, endpoint))
    };
    loop {
        // A new worker reads its whole state from the store, so it needs no earlier notification.
        handle.take_notification();
        if let Some(found) = find_endpoint(dependencies.tenants.get_cached(handle.tenant)) {
            return Some(found);
        }
        // A notification can arrive before the snapshot that has its endpoint.
        let permit = dependencies.read_permits.acquire().await;
        // Another worker may have loaded it meanwhile.
        if let Some(found) = find_endpoint(dependencies.tenants.get_cached(handle.tenant)) {
            return Some(found);
        }
        let latest = dependencies.tenants.find_latest(handle.tenant).await;
        drop(permit);
        match latest
            .log_error("load_endpoint", Some(handle.tenant))
            .map(find_endpoint)
        {
            Some(Some(found)) => return Some(found),
            Some(None) if dependencies.registry.try_retire(handle) => return None,
            Some(None) => {}
            None => sleep(STORE_RETRY_DELAY).await,
        }
    }
}

impl EndpointWorker {
    /// Every input is processed before every action, so a change applies to the very next attempt.
    /// After an error the state is unchanged, and asks for the action again.
    async fn run_step(&mut self) -> Result<()> {
        let clock = &self.dependencies.clock;
        let now = CurrentTime {
            steady: clock.read_steady_time(),
            earlier: clock.read_earlier_time(),
        };
        self.process_notifications(now);
        while !self.state.is_flushing_for_reload()
            && let Some(completed) = self.attempts.try_join_next()
        {
            self.state.handle_input(
                completed.expect("an attempt's task does not panic"),
                now.steady,
            );
        }
        match self.state.next_action(now) {
            WorkerAction::RefreshConfig(version) => {
                self.dependencies
                    .tenants
                    .find_at_version(self.tenant.id, version)
                    .await?;
            }
            WorkerAction::Reload => Box::pin(self.reload_state()).await?,
            WorkerAction::LoadPage { after, limit } => {
                Box::pin(self.load_page(after, limit)).await?
            }
            WorkerAction::LoadGroupPage(range) => Box::pin(self.load_group_page(range)).await?,
            WorkerAction::SubmitCommit(request) => self.submit_commit(request),
            WorkerAction::AwaitCommit => {
                let reply = receive_commit_reply(&mut self.submitted).await;
                self.handle_commit_reply(reply).await;
            }
            WorkerAction::Prepare(request) => {
                let event = request.loaded.event.id;
                let result = self
                    .dependencies
                    .preparer
                    .prepare_event(&self.tenant, &self.endpoint, request)
                    .await?;
                self.apply_input(WorkerInput::Prepared { event, result });
            }
            WorkerAction::StartAttempt(start) => {
                let span = telemetry::create_attempt_span(&start.loaded, start.id);
                let attempt = run_attempt(
                    self.dependencies.clone(),
                    self.tenant.clone(),
                    self.endpoint.clone(),
                    start,
                    span.clone(),
                );
                self.attempts.spawn(attempt.instrument(span));
            }
            WorkerAction::RecordProbe => Box::pin(self.record_probe()).await?,
            WorkerAction::Idle(idle) => self.wait_for_input(idle, now).await,
        }
        Ok(())
    }

    fn apply_input(&mut self, input: WorkerInput) {
        self.state
            .handle_input(input, self.dependencies.clock.read_steady_time());
    }

    fn process_notifications(&mut self, now: CurrentTime) {
        // The notification is taken first: the cache already has the configuration of the commit
        // that sent it.
        let notification = self.handle.take_notification();
        let mut is_deleted = true;
        if let Some(tenant) = self.dependencies.tenants.get_cached(self.tenant.id)
            && let Some(endpoint) = tenant.routes.get_endpoint(self.endpoint.id)
        {
            self.endpoint = endpoint.clone();
            self.tenant = tenant;
            is_deleted = false;
        }
        let environment = WorkerInput::EnvironmentRead {
            endpoint: (!is_deleted).then(|| self.endpoint.clone()),
            config_version: self.tenant.version,
            lease: self
                .dependencies
                .registry
                .get_lease_status(self.endpoint.id),
        };
        self.state.handle_input(environment, now.steady);
        self.state
            .handle_input(WorkerInput::Notified(notification), now.steady);
    }

    async fn reload_state(&mut self) -> Result<()> {
        let permit = self.dependencies.read_permits.acquire().await;
        let mut reader = self.dependencies.store.acquire_reader().await?;
        let counters = reader.get_tenant_counters(self.tenant.id).await?;
        let health = reader.get_endpoint_health(self.endpoint.id).await?;
        let requested = reader
            .list_requested_events(self.endpoint.id, MAX_REQUESTED_EVENTS)
            .await?;
        drop((reader, permit));
        // One commit on another node may end a backoff and set a new URL. The worker must see both
        // or neither.
        self.dependencies
            .tenants
            .find_at_version(self.tenant.id, counters.version)
            .await?;
        self.apply_input(WorkerInput::Reloaded {
            health,
            requested,
            tenant_position: counters.position,
        });
        Ok(())
    }

    async fn load_page(&mut self, after: Position, limit: usize) -> Result<()> {
        let permit = self.dependencies.read_permits.acquire().await;
        let mut reader = self.dependencies.store.acquire_reader().await?;
        // Positions are assigned under the tenant's lock, so everything up to this one is
        // committed.
        let through = reader.get_tenant_counters(self.tenant.id).await?.position;
        let events = reader
            .list_queued_events(
                self.endpoint.id,
                QueueRange {
                    key: None,
                    after,
                    through,
                    limit,
                },
            )
            .await?;
        drop((reader, permit));
        self.apply_input(WorkerInput::PageLoaded {
            events,
            tenant_position: through,
        });
        Ok(())
    }

    async fn load_group_page(&mut self, range: GroupRefill) -> Result<()> {
        let query = QueueRange {
            key: range.key,
            after: range.after,
            through: range.through,
            limit: MAX_ENTRIES_PER_KEY,
        };
        let permit = self.dependencies.read_permits.acquire().await;
        let events = self
            .dependencies
            .store
            .acquire_reader()
            .await?
            .list_queued_events(self.endpoint.id, query)
            .await?;
        drop(permit);
        self.apply_input(WorkerInput::GroupPageLoaded {
            group: range.group,
            events,
        });
        Ok(())
    }

    async fn record_probe(&mut self) -> Result<()> {
        let (mut transaction, tenant) = self
            .dependencies
            .transactions
            .begin_with_snapshot(self.tenant.id)
            .await?;
        let probe = EventRecorder::new(&mut transaction, &tenant)
            .record_test_event(self.endpoint.id)
            .await?;
        // Before the commit, which may happen even if it reports an error.
        self.apply_input(WorkerInput::ProbeRecorded(probe.event.id));
        transaction.commit_and_notify().await
    }

    fn submit_commit(&mut self, request: CommitRequest) {
        if !request.claims.is_empty() {
            // These claims use the capacity that was offered to publishes.
            self.handle.set_claim_budget(ClaimBudget::default());
        }
        let job = WorkerCommitJob {
            tenant: self.tenant.clone(),
            endpoint: self.endpoint.clone(),
            fence: self.handle.fence,
            request,
        };
        self.submit_job(Arc::new(job));
    }

    fn submit_job(&mut self, job: Arc<WorkerCommitJob>) {
        let reply = self
            .dependencies
            .commit_queue
            .submit_worker_job(job.clone());
        self.submitted = Some(SubmittedJob { job, reply });
    }

    /// A job is submitted until it succeeds, so the state never sees a failed commit.
    async fn handle_commit_reply(&mut self, reply: Result<CommitReply>) {
        let Some(SubmittedJob { job, .. }) = self.submitted.take() else {
            return;
        };
        if let Some(reply) = reply.log_error("commit_deliveries", Some(self.tenant.id)) {
            self.apply_input(WorkerInput::Committed(reply));
        } else {
            sleep(STORE_RETRY_DELAY).await;
            self.submit_job(job);
        }
    }

    async fn wait_for_input(&mut self, idle: IdleState, now: CurrentTime) {
        self.handle.set_claim_budget(idle.claim_budget);
        if idle.retirement == Retirement::Immediate {
            self.dependencies
                .destination
                .release_endpoint(self.endpoint.id);
            self.is_retired = self.dependencies.registry.try_retire(&self.handle);
            return;
        }
        let delay = idle.next_wakeup_at.duration_since(now.steady);
        tokio::select! {
            biased;
            Some(completed) = self.attempts.join_next() => {
                self.apply_input(completed.expect("an attempt's task does not panic"));
            }
            reply = receive_commit_reply(&mut self.submitted) => {
                self.handle_commit_reply(reply).await;
            }
            () = self.handle.wait_for_notification() => {}
            () = sleep(delay.min(IDLE_TIMEOUT)) => {
                if idle.retirement == Retirement::AfterIdleTimeout && delay >= IDLE_TIMEOUT {
                    self.is_retired = self.dependencies.registry.try_retire(&self.handle);
                }
            }
        }
    }
}

/// Never returns if no job is submitted.
async fn receive_commit_reply(submitted: &mut Option<SubmittedJob>) -> Result<CommitReply> {
    match submitted {
        Some(submitted) => submitted.reply.receive_reply().await,
        None => std::future::pending().await,
    }
}
