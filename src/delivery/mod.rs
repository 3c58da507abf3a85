//! From a recorded event to a recorded attempt.
//!
//! A commit notifies the [`WorkerRegistry`], which starts one `EndpointWorker` task for each
//! endpoint that has work. The worker does the I/O that its `scheduler::WorkerState` decides on: it
//! claims events through the group commit, has the [`EventPreparer`] bring their bytes up to date,
//! and sends them to a `Destination`.

mod attempt;
mod memory_budget;
mod preparer;
mod registry;
mod scheduler;
mod worker;

pub use preparer::EventPreparer;
pub use registry::WorkerRegistry;
pub use worker::WorkerDependencies;

use memory_budget::MemoryBudget;
use std::sync::Arc;
use tokio::task::JoinSet;

/// Runs a task for each worker that the registry creates. Returns only if one of them has panicked.
pub async fn run_workers(dependencies: Arc<WorkerDependencies>) {
    let mut workers = JoinSet::new();
    loop {
        tokio::select! {
            handles = dependencies.registry.wait_for_new_workers() => {
                for handle in handles {
                    // Revocation drops the worker, whose `JoinSet` aborts its attempts. A request
                    // that was already written may still reach the endpoint.
                    let revocation = handle.revocation.clone();
                    let worker = worker::run_worker(dependencies.clone(), handle);
                    workers.spawn(revocation.run_until_cancelled_owned(worker));
                }
            }
            Some(result) = workers.join_next() => {
                if result.is_err() {
                    return;
                }
            }
        }
        // The number of endpoint workers. The metric's name is released.
        metrics::gauge!("postern_lines").set(workers.len() as f64);
    }
}
