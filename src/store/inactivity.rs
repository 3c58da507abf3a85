//! A timeout that restarts whenever a future makes progress.

use futures_util::task::AtomicWaker;
use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// Distinguishes the wrapped future's wakeups from those of other futures in the same task.
struct ActivityWaker {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for ActivityWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.task.wake();
    }
}

/// Returns `None` once `future` has not been woken for `timeout`.
///
/// sqlx does not expose its socket, but a query is woken only when that socket has received or
/// drained bytes. A transfer of any size therefore completes, and a silent server is still detected
/// after `timeout`.
pub(super) async fn run_with_inactivity_timeout<F: Future>(
    timeout: Duration,
    future: F,
) -> Option<F::Output> {
    let activity = Arc::new(ActivityWaker {
        is_woken: AtomicBool::new(true),
        task: AtomicWaker::new(),
    });
    let waker = Waker::from(activity.clone());
    let mut future = pin!(future);
    let mut deadline = pin!(sleep(timeout));
    poll_fn(|context| {
        activity.task.register(context.waker());
        if activity.is_woken.swap(false, Ordering::AcqRel) {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Poll::Ready(Some(output));
            }
            deadline.as_mut().reset(Instant::now() + timeout);
        }
        deadline.as_mut().poll(context).map(|()| None)
    })
    .await
}
