//! The waiting jobs of one kind, and the choice of those that go into the next group.

use crate::{
    error::{Error, Result},
    model::id::TenantId,
};
use std::collections::HashMap;
use tokio::sync::oneshot;

struct WaitingJob<J, R> {
    tenant: TenantId,
    byte_count: usize,
    job: J,
    reply: oneshot::Sender<Result<R>>,
}

pub struct ReplyReceiver<R>(oneshot::Receiver<Result<R>>);

impl<R> ReplyReceiver<R> {
    /// It may be cancelled and called again, until it has returned.
    pub async fn receive_reply(&mut self) -> Result<R> {
        // The sender is dropped only at shutdown.
        (&mut self.0)
            .await
            .unwrap_or_else(|_| Err(Error::new_overloaded()))
    }
}

/// Jobs of type `J` with replies of type `R`, in arrival order.
pub struct JobList<J, R> {
    jobs: Vec<WaitingJob<J, R>>,
    /// The last group left out the oldest job, so the next one starts with it.
    is_oldest_overdue: bool,
}

impl<J, R> Default for JobList<J, R> {
    fn default() -> Self {
        Self::from_jobs(Vec::new())
    }
}

impl<J, R> JobList<J, R> {
    fn from_jobs(jobs: Vec<WaitingJob<J, R>>) -> Self {
        Self {
            jobs,
            is_oldest_overdue: false,
        }
    }

    pub fn push_job(&mut self, tenant: TenantId, byte_count: usize, job: J) -> ReplyReceiver<R> {
        let (reply, receiver) = oneshot::channel();
        self.jobs.push(WaitingJob {
            tenant,
            byte_count,
            job,
            reply,
        });
        ReplyReceiver(receiver)
    }

    pub fn append_list(&mut self, mut other: Self) {
        self.jobs.append(&mut other.jobs);
    }

    pub fn count_jobs(&self) -> usize {
        self.jobs.len()
    }

    pub fn count_bytes(&self) -> usize {
        self.jobs.iter().map(|waiting| waiting.byte_count).sum()
    }

    pub fn count_bytes_by_tenant(&self) -> HashMap<TenantId, usize> {
        let mut byte_counts = HashMap::new();
        for waiting in &self.jobs {
            *byte_counts.entry(waiting.tenant).or_default() += waiting.byte_count;
        }
        byte_counts
    }

    pub fn iter_jobs(&self) -> impl Iterator<Item = &J> {
        self.jobs.iter().map(|waiting| &waiting.job)
    }

    pub fn iter_tenants(&self) -> impl Iterator<Item = TenantId> {
        self.jobs.iter().map(|waiting| waiting.tenant)
    }

    /// `results` are in the order of the jobs.
    pub fn send_results(self, results: impl IntoIterator<Item = Result<R>>) {
        for (waiting, result) in self.jobs.into_iter().zip(results) {
            // A caller that was cancelled needs no reply.
            _ = waiting.reply.send(result);
        }
    }

    pub fn send_error(self, error: &Error) {
        self.send_results(std::iter::repeat_with(|| Err(error.clone())));
    }

    /// Removes the first `count` jobs, or all of them if there are fewer.
    pub fn take_first_jobs(&mut self, count: usize) -> Self {
        Self::from_jobs(self.jobs.drain(..count.min(self.jobs.len())).collect())
    }

    /// Removes about `max_bytes` of the selected tenants' jobs. Each tenant's jobs keep their
    /// order.
    pub fn take_jobs(&mut self, max_bytes: usize, is_selected: impl Fn(TenantId) -> bool) -> Self {
        let mut is_taken = Vec::from_iter(self.iter_tenants().map(is_selected));
        if self.count_bytes() > max_bytes {
            is_taken = self.select_fair_share(max_bytes, &is_taken);
        }
        self.is_oldest_overdue = is_taken.first() == Some(&false);
        let mut flags = is_taken.into_iter();
        Self::from_jobs(
            self.jobs
                .extract_if(.., |_| flags.next() == Some(true))
                .collect(),
        )
    }

    /// Fair queueing: a job's rank is the size of its tenant's jobs up to and including it. So a
    /// tenant with little to write goes ahead of another's backlog.
    fn select_fair_share(&self, max_bytes: usize, is_eligible: &[bool]) -> Vec<bool> {
        let mut tenant_bytes = HashMap::<TenantId, usize>::new();
        let mut ranked_indexes = Vec::new();
        for (index, waiting) in self.jobs.iter().enumerate() {
            let rank = tenant_bytes.entry(waiting.tenant).or_default();
            *rank += waiting.byte_count;
            if is_eligible[index] {
                let is_overdue = index == 0 && self.is_oldest_overdue;
                ranked_indexes.push((if is_overdue { 0 } else { *rank }, index));
            }
        }
        ranked_indexes.sort_unstable();

        let mut is_taken = vec![false; self.jobs.len()];
        let mut group_bytes = 0;
        let mut first_tenant = None;
        let mut has_several_tenants = false;
        for (_, index) in ranked_indexes {
            let waiting = &self.jobs[index];
            has_several_tenants |= *first_tenant.get_or_insert(waiting.tenant) != waiting.tenant;
            // The last job may exceed `max_bytes` only if it delays no other tenant's reply.
            let exceeds_limit = group_bytes + waiting.byte_count > max_bytes;
            if group_bytes >= max_bytes || (exceeds_limit && has_several_tenants) {
                break;
            }
            group_bytes += waiting.byte_count;
            is_taken[index] = true;
        }
        is_taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const MAX_BYTES: usize = 100;

    fn take_group(list: &mut JobList<usize, ()>) -> Vec<usize> {
        list.take_jobs(MAX_BYTES, |_| true)
            .iter_jobs()
            .copied()
            .collect()
    }

    #[test]
    fn a_small_job_goes_ahead_of_another_tenants_backlog_and_shares_no_group_with_it() {
        let mut list = JobList::default();
        for job in 0..3 {
            list.push_job(TenantId(1), 250, job);
        }
        list.push_job(TenantId(2), 1, 3);
        assert_eq!(take_group(&mut list), [3]);
        list.push_job(TenantId(2), 1, 4);
        // The groups alternate, so a stream of small jobs cannot starve the large ones.
        for expected in [0, 4, 1, 2] {
            assert_eq!(take_group(&mut list), [expected]);
        }
    }

    #[test]
    fn each_tenants_jobs_keep_their_order_and_the_oldest_waits_at_most_one_group() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut list = JobList::<usize, ()>::default();
            let mut job_count = 0;
            let mut last_jobs = HashMap::new();
            let mut previous_oldest = None;
            for _ in 0..100 {
                for _ in 0..random.random_range(1..4) {
                    let byte_count = [1, 10, 60, 250][random.random_range(0..4)];
                    list.push_job(TenantId(random.random_range(0..4)), byte_count, job_count);
                    job_count += 1;
                }
                let oldest = list.jobs[0].job;
                let group = list.take_jobs(MAX_BYTES, |_| true);
                assert!(group.count_jobs() > 0, "seed {seed}");
                assert!(
                    group.count_bytes() <= MAX_BYTES || group.count_bytes_by_tenant().len() == 1,
                    "seed {seed}"
                );
                for waiting in &group.jobs {
                    let last_job = last_jobs.insert(waiting.tenant, waiting.job);
                    assert!(last_job < Some(waiting.job), "seed {seed}");
                }
                if previous_oldest.replace(oldest) == Some(oldest) {
                    assert_eq!(group.jobs[0].job, oldest, "seed {seed}");
                }
            }
        }
    }
}
