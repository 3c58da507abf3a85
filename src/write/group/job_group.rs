//! The jobs of every kind that wait for a committer, or that share one transaction.

use super::job_list::JobList;
use crate::{
    error::Error,
    model::id::TenantId,
    write::{AcceptedReceipt, CommitReply, PublishJob, Published, ReceiptJob, WorkerCommitJob},
};
use std::sync::Arc;

#[derive(Default)]
pub struct JobGroup {
    pub publishes: JobList<PublishJob, Vec<Published>>,
    pub receipts: JobList<ReceiptJob, AcceptedReceipt>,
    pub deliveries: JobList<Arc<WorkerCommitJob>, CommitReply>,
}

impl JobGroup {
    pub fn count_jobs(&self) -> usize {
        self.publishes.count_jobs() + self.receipts.count_jobs() + self.deliveries.count_jobs()
    }

    /// The tenants that have jobs here, sorted.
    pub fn list_tenants(&self) -> Vec<TenantId> {
        let tenants = self
            .publishes
            .iter_tenants()
            .chain(self.receipts.iter_tenants())
            .chain(self.deliveries.iter_tenants());
        let mut tenants: Vec<_> = tenants.collect();
        tenants.sort_unstable();
        tenants.dedup();
        tenants
    }

    pub fn append_group(&mut self, other: Self) {
        self.publishes.append_list(other.publishes);
        self.receipts.append_list(other.receipts);
        self.deliveries.append_list(other.deliveries);
    }

    /// Removes about `max_bytes` of each kind of the selected tenants' jobs.
    pub fn take_group(&mut self, max_bytes: usize, is_selected: impl Fn(TenantId) -> bool) -> Self {
        Self {
            publishes: self.publishes.take_jobs(max_bytes, &is_selected),
            receipts: self.receipts.take_jobs(max_bytes, &is_selected),
            deliveries: self.deliveries.take_jobs(max_bytes, &is_selected),
        }
    }

    /// Removes the first half of the jobs, in the order in which a transaction applies them.
    pub fn take_first_half(&mut self) -> Self {
        let count = self.count_jobs() / 2;
        let receipts = self.receipts.take_first_jobs(count);
        let deliveries = self
            .deliveries
            .take_first_jobs(count - receipts.count_jobs());
        let publish_count = count - receipts.count_jobs() - deliveries.count_jobs();
        Self {
            publishes: self.publishes.take_first_jobs(publish_count),
            receipts,
            deliveries,
        }
    }

    pub fn send_error(self, error: &Error) {
        self.publishes.send_error(error);
        self.receipts.send_error(error);
        self.deliveries.send_error(error);
    }
}
