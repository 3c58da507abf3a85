//! Routes each job to the main committer, or to a side committer while its tenant's lock is
//! contended or its publishes are large.

use super::{
    MAX_MAIN_COMMITTER_BYTES, commit_mode::ConflictHistory, job_group::JobGroup,
    job_list::ReplyReceiver, writer_queue::WriterQueue,
};
use crate::{
    error::Result,
    model::id::TenantId,
    store::GROUP_WRITER_COUNT,
    write::{AcceptedReceipt, CommitReply, PublishJob, Published, ReceiptJob, WorkerCommitJob},
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// How long a tenant's new jobs go to a side queue after it was moved there.
const SIDE_QUEUE_PERIOD: Duration = Duration::from_secs(1);
/// The tenant gets the same side queue again for as long as that committer may still be waiting for
/// its lock.
const ASSIGNMENT_LIFETIME: Duration = Duration::from_secs(6);
const RECENT_PUBLISH_PERIOD: Duration = Duration::from_secs(1);
const RECEIPT_BYTES: usize = 2 << 10;

#[derive(Clone, Copy)]
struct SideAssignment {
    /// When the tenant was last moved.
    moved_at: Instant,
    queue_index: usize,
}

#[derive(Default)]
pub struct CommitQueue {
    /// Whether committers can write in parallel, as they can on PostgreSQL.
    is_parallel: bool,
    /// Its committer never waits for a tenant's lock, so one tenant's long write delays no other's.
    pub(super) main_queue: WriterQueue,
    /// Their committers wait for locks.
    pub(super) side_queues: [WriterQueue; GROUP_WRITER_COUNT - 1],
    assignments: Mutex<HashMap<TenantId, SideAssignment>>,
    last_publish_at: Mutex<Option<Instant>>,
    is_failing: AtomicBool,
    pub(super) conflicts: Mutex<ConflictHistory>,
}

impl CommitQueue {
    pub fn new(is_parallel: bool) -> Self {
        Self {
            is_parallel,
            ..Self::default()
        }
    }

    pub async fn commit_publish(&self, job: PublishJob) -> Result<Vec<Published>> {
        *self.last_publish_at.lock() = Some(Instant::now());
        let tenant = job.tenant.id;
        let byte_count = job.estimate_bytes();
        if self.is_parallel && byte_count > MAX_MAIN_COMMITTER_BYTES {
            self.move_to_side_queue(tenant);
        }
        self.add_job(tenant, |jobs| {
            jobs.publishes.push_job(tenant, byte_count, job)
        })
        .receive_reply()
        .await
    }

    pub async fn commit_receipt(&self, job: ReceiptJob) -> Result<AcceptedReceipt> {
        let tenant = job.tenant;
        self.add_job(tenant, |jobs| {
            jobs.receipts.push_job(tenant, RECEIPT_BYTES, job)
        })
        .receive_reply()
        .await
    }

    pub fn submit_worker_job(&self, job: Arc<WorkerCommitJob>) -> ReplyReceiver<CommitReply> {
        let tenant = job.tenant.id;
        let byte_count = job.estimate_bytes();
        self.add_job(tenant, |jobs| {
            jobs.deliveries.push_job(tenant, byte_count, job)
        })
    }

    fn add_job<T>(&self, tenant: TenantId, push: impl FnOnce(&mut JobGroup) -> T) -> T {
        let assignment = self.assignments.lock().get(&tenant).copied();
        let queue = match assignment {
            Some(assignment) if assignment.moved_at.elapsed() < SIDE_QUEUE_PERIOD => {
                &self.side_queues[assignment.queue_index]
            }
            _ => &self.main_queue,
        };
        queue.add_jobs(push)
    }

    /// Moves the tenant's jobs to the side queue with the fewest tenants, where its next jobs will
    /// also go.
    pub(super) fn move_to_side_queue(&self, tenant: TenantId) {
        let mut assignments = self.assignments.lock();
        assignments.retain(|_, assignment| assignment.moved_at.elapsed() < ASSIGNMENT_LIFETIME);
        let count_tenants = |index: &usize| {
            assignments
                .values()
                .filter(|other| other.queue_index == *index)
                .count()
        };
        let queue_index = match assignments.get(&tenant) {
            Some(assignment) => assignment.queue_index,
            None => (0..self.side_queues.len())
                .min_by_key(count_tenants)
                .unwrap_or_default(),
        };
        assignments.insert(
            tenant,
            SideAssignment {
                moved_at: Instant::now(),
                queue_index,
            },
        );
        let jobs = self
            .main_queue
            .take_group(usize::MAX, |other| other == tenant);
        self.side_queues[queue_index].append_group(jobs);
    }

    pub(super) fn move_group_to_side_queues(&self, mut group: JobGroup) {
        for tenant in group.list_tenants() {
            self.move_to_side_queue(tenant);
            let moved = group.take_group(usize::MAX, |other| other == tenant);
            self.add_job(tenant, |jobs| jobs.append_group(moved));
        }
    }

    /// Whether there is live traffic, which background work should yield to.
    pub fn has_recent_publishes(&self) -> bool {
        self.last_publish_at
            .lock()
            .is_some_and(|instant| instant.elapsed() < RECENT_PUBLISH_PERIOD)
    }

    pub(super) fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Relaxed);
    }

    /// Whether the store failed the main committer's last group.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }
}
