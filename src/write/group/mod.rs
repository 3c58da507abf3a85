//! The group commit: a committer takes whatever publishes, receipts and delivery jobs are waiting,
//! and commits them in one transaction. An idle gateway adds no delay, and a busy one makes large
//! groups.

mod commit_mode;
mod commit_queue;
mod job_group;
mod job_list;
mod writer_queue;

pub(super) use commit_mode::CommitMode;
pub use commit_queue::CommitQueue;
pub use job_list::ReplyReceiver;

use super::{
    AcceptedReceipt, CommitEffects, CommitReply, PublishStatus, Published, TenantTransaction,
    TransactionManager, delivery_updates::apply_worker_jobs, publishing::apply_publishes,
    receipts::apply_receipts,
};
use crate::{
    error::{Error, ErrorCode, Result},
    model::{counters::Position, id::TenantId},
    store::{LockMode, WriteConnection},
};
use futures_util::future::join_all;
use job_group::JobGroup;
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};
use writer_queue::{Urgency, WriterQueue};

/// Each kind of job in a group stops growing at this size.
const MAX_GROUP_BYTES: usize = 4 << 20;
/// On PostgreSQL, a tenant with more publishes than this in one job or group moves to a side
/// committer, so that its transactions run in parallel with the other tenants'.
const MAX_MAIN_COMMITTER_BYTES: usize = 1 << 20;
/// After acknowledging this many publishes, a committer waits as long as that commit took, up to
/// `MAX_LINGER`, so that those clients' next requests share one fsync. Otherwise they stay split in
/// two groups, which each pay for it and rewrite the same index pages.
const MIN_PUBLISHES_TO_LINGER: usize = 8;
const MAX_LINGER: Duration = Duration::from_millis(3);
/// How long a job that nobody waits for is delayed, so that a lone publisher's next message need
/// not wait behind it.
const LOW_URGENCY_DELAY: Duration = Duration::from_millis(1);

/// Runs until it is dropped.
pub async fn run_group_committers(queue: Arc<CommitQueue>, transactions: Arc<TransactionManager>) {
    let run_committer = |jobs, lock_mode| {
        let committer = GroupCommitter {
            transactions: &transactions,
            queue: &queue,
            jobs,
            lock_mode,
            positions: HashMap::new(),
            next_connection: None,
        };
        committer.run_loop()
    };
    let side_committers = queue
        .side_queues
        .iter()
        .map(|jobs| run_committer(jobs, LockMode::Wait));
    tokio::join!(
        run_committer(&queue.main_queue, LockMode::SkipLocked),
        join_all(side_committers)
    );
}

/// What one committer knows about who has assigned a tenant's positions.
#[derive(Clone, Copy)]
struct PositionHistory {
    /// The tenant's position after this committer's last commit.
    last_own: Position,
    last_other_writer: Position,
}

struct GroupCommitter<'a> {
    transactions: &'a Arc<TransactionManager>,
    queue: &'a CommitQueue,
    jobs: &'a WriterQueue,
    lock_mode: LockMode,
    positions: HashMap<TenantId, PositionHistory>,
    /// Acquired while lingering.
    next_connection: Option<WriteConnection>,
}

enum GroupOutcome {
    Committed,
    /// An assumption of its [`CommitMode`] may have been wrong.
    Requeued,
    /// A job caused an error, which only that job receives.
    Rejected,
}

struct GroupResults {
    publishes: Vec<Result<Vec<Published>>>,
    receipts: Vec<Result<AcceptedReceipt>>,
    deliveries: Vec<CommitReply>,
    effects: CommitEffects,
}

impl GroupResults {
    fn send_replies(self, group: JobGroup) -> CommitEffects {
        group
            .deliveries
            .send_results(self.deliveries.into_iter().map(Ok));
        group.publishes.send_results(self.publishes);
        group.receipts.send_results(self.receipts);
        self.effects
    }
}

/// A group's error reaches every job in it, so it must not describe one tenant's data.
fn to_group_error(error: Error) -> Error {
    match error.code {
        ErrorCode::StoreUnavailable | ErrorCode::Overloaded | ErrorCode::Internal => error,
        _ => Error::new_internal(error),
    }
}

fn has_duplicate(result: &Result<Vec<Published>>) -> bool {
    match result {
        Ok(results) => results
            .iter()
            .any(|published| published.status == PublishStatus::Duplicate),
        Err(error) => error.code == ErrorCode::SourceIdConflict,
    }
}

impl GroupCommitter<'_> {
    async fn run_loop(mut self) {
        loop {
            if self.jobs.wait_for_job().await == Urgency::Low && self.queue.has_recent_publishes() {
                self.jobs.wait_for_publishes(1, LOW_URGENCY_DELAY).await;
            }
            let result = self.process_group().await;
            if self.lock_mode == LockMode::SkipLocked {
                self.queue.set_failing(!matches!(
                    result,
                    Ok(GroupOutcome::Committed | GroupOutcome::Requeued)
                ));
            }
            // The waiting jobs would take as long again to fail in the same way.
            if let Err(error) = result {
                self.jobs.fail_all(&error);
            }
        }
    }

    /// Fails if the store is unusable.
    async fn process_group(&mut self) -> Result<GroupOutcome> {
        let started_at = Instant::now();
        let mode = self.queue.conflicts.lock().select_mode();
        let transaction = self.lock_waiting_tenants().await.map_err(to_group_error)?;
        // After locking, so that the jobs which arrived during the wait are included.
        let group = self
            .jobs
            .take_group(MAX_GROUP_BYTES, |tenant| transaction.holds_lock(tenant));
        let publish_bytes = group.publishes.count_bytes();
        let publish_count = group.publishes.count_jobs();
        let results = match self
            .commit_group(transaction, &group, mode)
            .await
            .map_err(to_group_error)
        {
            Ok(results) => results,
            Err(error) if error.code == ErrorCode::Internal && mode != CommitMode::PESSIMISTIC => {
                self.queue.conflicts.lock().last_conflict_at = Some(Instant::now());
                self.jobs.prepend_group(group);
                return Ok(GroupOutcome::Requeued);
            }
            // Bisection waits for locks, which the main committer must not do.
            Err(error) if error.code == ErrorCode::Internal && self.can_use_side_committers() => {
                self.queue.move_group_to_side_queues(group);
                return Ok(GroupOutcome::Rejected);
            }
            Err(error) => {
                Box::pin(self.isolate_failure(group, error)).await?;
                return Ok(GroupOutcome::Rejected);
            }
        };
        let expected_count = (publish_count + self.jobs.count_publishes()) * 3 / 4;
        let duration = started_at.elapsed();
        if publish_bytes > MAX_MAIN_COMMITTER_BYTES && self.transactions.store.is_shared() {
            self.move_large_tenants(&group);
        }
        let effects = results.send_replies(group);
        metrics::histogram!("postern_commit_seconds").record(duration);

        if publish_count >= MIN_PUBLISHES_TO_LINGER && publish_bytes < MAX_GROUP_BYTES / 4 {
            self.linger_for_publishes(expected_count, duration.min(MAX_LINGER), effects)
                .await?;
        } else {
            self.transactions.workers.apply_effects(effects);
        }
        Ok(GroupOutcome::Committed)
    }

    /// On SQLite they would only wait for the same connection.
    fn can_use_side_committers(&self) -> bool {
        self.lock_mode == LockMode::SkipLocked && self.transactions.store.is_shared()
    }

    fn move_large_tenants(&self, group: &JobGroup) {
        for (tenant, byte_count) in group.publishes.count_bytes_by_tenant() {
            if byte_count > MAX_MAIN_COMMITTER_BYTES {
                self.queue.move_to_side_queue(tenant);
            }
        }
    }

    /// Bisects a group that was rolled back with `error`, so that only the jobs which fail alone
    /// receive an error. Fails if the store is unusable.
    async fn isolate_failure(&mut self, group: JobGroup, error: Error) -> Result<()> {
        // The last is committed next.
        let mut parts = Vec::new();
        let mut failure = Some((group, error));
        loop {
            match failure.take() {
                Some((group, error)) if error.code != ErrorCode::Internal => {
                    for part in parts.into_iter().chain([group]) {
                        JobGroup::send_error(part, &error);
                    }
                    return Err(error);
                }
                Some((group, error)) if group.count_jobs() <= 1 => group.send_error(&error),
                Some((mut group, _)) => {
                    let first_half = group.take_first_half();
                    parts.extend([group, first_half]);
                }
                None => {}
            }
            let Some(part) = parts.pop() else {
                return Ok(());
            };
            match self.commit_part(&part).await.map_err(to_group_error) {
                Ok(results) => self
                    .transactions
                    .workers
                    .apply_effects(results.send_replies(part)),
                Err(error) => failure = Some((part, error)),
            }
        }
    }

    async fn commit_part(&mut self, part: &JobGroup) -> Result<GroupResults> {
        let connection = self.transactions.store.acquire_group_writer().await?;
        let tenants = part.list_tenants();
        let manager = self.transactions.clone();
        let transaction =
            TenantTransaction::lock_tenants(manager, connection, &tenants, LockMode::Wait, None)
                .await?;
        self.commit_group(transaction, part, CommitMode::PESSIMISTIC)
            .await
    }

    async fn linger_for_publishes(
        &mut self,
        expected_count: usize,
        timeout: Duration,
        effects: CommitEffects,
    ) -> Result<()> {
        let linger = async {
            self.jobs.wait_for_publishes(expected_count, timeout).await;
            // Only now, so that the workers deliver while the next commit would leave cores idle.
            self.transactions.workers.apply_effects(effects);
        };
        let (connection, ()) = tokio::join!(self.transactions.store.acquire_group_writer(), linger);
        let connection = connection?;
        if self.jobs.count_publishes() > 0 {
            self.next_connection = Some(connection);
        }
        Ok(())
    }

    async fn lock_waiting_tenants(&mut self) -> Result<TenantTransaction> {
        let connection = match self.next_connection.take() {
            Some(connection) => connection,
            None => self.transactions.store.acquire_group_writer().await?,
        };
        let tenants = self.jobs.list_tenants();
        let transaction = TenantTransaction::lock_tenants(
            self.transactions.clone(),
            connection,
            &tenants,
            self.lock_mode,
            None,
        )
        .await?;
        for tenant in tenants {
            if !transaction.holds_lock(tenant) {
                self.queue.move_to_side_queue(tenant);
            }
        }
        Ok(transaction)
    }

    /// `current` is the tenant's position under its lock.
    fn get_other_writer_position(&self, tenant: TenantId, current: Position) -> Position {
        match self.positions.get(&tenant) {
            Some(history) if history.last_own == current => history.last_other_writer,
            _ => current,
        }
    }

    async fn commit_group(
        &mut self,
        mut transaction: TenantTransaction,
        group: &JobGroup,
        mode: CommitMode,
    ) -> Result<GroupResults> {
        transaction.releases_locks_early = self.lock_mode == LockMode::Wait;
        let receipts = Vec::from_iter(group.receipts.iter_jobs());
        let deliveries = Vec::from_iter(group.deliveries.iter_jobs().cloned());
        // Recording consumes them, and `isolate_failure` may need them again. Payloads are shared.
        let publishes = Vec::from_iter(group.publishes.iter_jobs().cloned());
        let other_writer_positions: HashMap<_, _> = transaction
            .iter_locks()
            .map(|lock| {
                (
                    lock.initial.tenant,
                    self.get_other_writer_position(lock.initial.tenant, lock.initial.position),
                )
            })
            .collect();
        // Receipts come first, so that an attempt recorded in the same group sees its receipt.
        let receipts = apply_receipts(&mut transaction, &receipts).await?;
        let deliveries = apply_worker_jobs(&mut transaction, &deliveries, mode).await?;
        let publishes =
            apply_publishes(&mut transaction, publishes, &other_writer_positions, mode).await?;
        if publishes.iter().any(has_duplicate) {
            self.queue.conflicts.lock().last_duplicate_at = Some(Instant::now());
        }

        let counters: Vec<_> = transaction.iter_locks().map(|lock| lock.current).collect();
        let effects = transaction.commit_for_effects().await?;
        for counters in counters {
            let history = PositionHistory {
                last_own: counters.position,
                last_other_writer: other_writer_positions[&counters.tenant],
            };
            self.positions.insert(counters.tenant, history);
        }
        Ok(GroupResults {
            publishes,
            receipts,
            deliveries,
            effects,
        })
    }
}
