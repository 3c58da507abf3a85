//! Intake, the group commit and delivery each have their own runtime, so that many ready tasks in
//! one never delay another's.

use std::{io, thread::available_parallelism};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio_util::sync::CancellationToken;

/// Work on this many bytes takes about a millisecond.
const MAX_INLINE_COST_BYTES: usize = 256 << 10;

/// A runtime that can use every core but one, which is left to the other runtimes.
pub fn build_multi_thread_runtime(thread_name: &str) -> io::Result<Runtime> {
    let core_count = available_parallelism().map_or(1, usize::from);
    let mut builder = Builder::new_multi_thread();
    #[cfg(test)]
    super::fail_point::share_with_runtime(&mut builder);
    builder
        .worker_threads((core_count - 1).max(1))
        .thread_name(thread_name)
        .enable_all()
        .build()
}

pub fn build_single_thread_runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Runs `task` until it ends or this future is dropped.
pub async fn run_on_dedicated_runtime(
    build_runtime: fn() -> io::Result<Runtime>,
    task: impl Future<Output = ()> + Send + 'static,
) {
    let stop = CancellationToken::new();
    let _stop_on_drop = stop.clone().drop_guard();
    let run_task =
        move || io::Result::Ok(build_runtime()?.block_on(stop.run_until_cancelled(task)));
    if let Ok(Err(error)) = tokio::task::spawn_blocking(run_task).await {
        tracing::error!(%error, "cannot start threads");
    }
}

/// Runs `work`, which takes as long as reading `cost_bytes` of a payload, without delaying this
/// thread's other tasks.
pub fn run_cpu_bound<T>(cost_bytes: usize, work: impl FnOnce() -> T) -> T {
    if cost_bytes > MAX_INLINE_COST_BYTES
        && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread
    {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}
