//! The jobs that wait for one committer. A request's memory is bounded where its body is read, and
//! a worker has one job at a time, so the queue needs no bound of its own.

use super::job_group::JobGroup;
use crate::{error::Error, model::id::TenantId};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::sync::Notify;

#[derive(PartialEq)]
pub enum Urgency {
    /// Nobody is waiting for the commit.
    Low,
    High,
}

#[derive(Default)]
struct QueueState {
    jobs: JobGroup,
    /// The committer is not woken while there are fewer publishes than this.
    awaited_publish_count: usize,
}

#[derive(Default)]
pub struct WriterQueue {
    state: Mutex<QueueState>,
    notify: Notify,
}

impl WriterQueue {
    pub fn add_jobs<T>(&self, push: impl FnOnce(&mut JobGroup) -> T) -> T {
        let mut state = self.state.lock();
        let result = push(&mut state.jobs);
        let should_wake = state.jobs.publishes.count_jobs() >= state.awaited_publish_count;
        drop(state);
        if should_wake {
            self.notify.notify_one();
        }
        result
    }

    pub fn append_group(&self, group: JobGroup) {
        self.add_jobs(|jobs| jobs.append_group(group));
    }

    pub fn prepend_group(&self, group: JobGroup) {
        self.add_jobs(|jobs| {
            let later_jobs = std::mem::replace(jobs, group);
            jobs.append_group(later_jobs);
        });
    }

    /// `None` if there are no jobs.
    fn get_urgency(&self) -> Option<Urgency> {
        let jobs = &self.state.lock().jobs;
        let has_requests = jobs.publishes.count_jobs() + jobs.receipts.count_jobs() > 0;
        if has_requests || jobs.deliveries.iter_jobs().any(|job| job.is_urgent()) {
            return Some(Urgency::High);
        }
        (jobs.deliveries.count_jobs() > 0).then_some(Urgency::Low)
    }

    pub async fn wait_for_job(&self) -> Urgency {
        loop {
            if let Some(urgency) = self.get_urgency() {
                return urgency;
            }
            self.notify.notified().await;
        }
    }

    pub async fn wait_for_publishes(&self, expected_count: usize, timeout: Duration) {
        self.state.lock().awaited_publish_count = expected_count;
        let arrival = async {
            while self.count_publishes() < expected_count {
                self.notify.notified().await;
            }
        };
        _ = tokio::time::timeout(timeout, arrival).await;
        self.state.lock().awaited_publish_count = 0;
    }

    pub fn count_publishes(&self) -> usize {
        self.state.lock().jobs.publishes.count_jobs()
    }

    pub fn list_tenants(&self) -> Vec<TenantId> {
        self.state.lock().jobs.list_tenants()
    }

    pub fn take_group(&self, max_bytes: usize, is_selected: impl Fn(TenantId) -> bool) -> JobGroup {
        self.state.lock().jobs.take_group(max_bytes, is_selected)
    }

    pub fn fail_all(&self, error: &Error) {
        let jobs = std::mem::take(&mut self.state.lock().jobs);
        jobs.send_error(error);
    }
}
