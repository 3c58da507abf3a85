//! Where a request's work runs once its body has been read.

use crate::{
    error::{Error, Result},
    model::id::TenantId,
    platform::quota::Quota,
};
use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

const MAX_THREADS: usize = 128;
const MAX_THREADS_PER_TENANT: usize = 32;

/// Gives each management request a thread of its own, so that its CPU work delays no other request.
pub struct RequestThreads {
    quota: Quota,
    /// The runtime cannot shut down while one of these threads is waiting.
    shutdown: CancellationToken,
}

impl RequestThreads {
    pub fn new(shutdown: CancellationToken) -> Self {
        Self {
            quota: Quota::new(MAX_THREADS, MAX_THREADS_PER_TENANT),
            shutdown,
        }
    }

    /// Once it has started, `work` runs to completion even if this future is dropped.
    pub async fn run_on_thread<T: Send + 'static>(
        &self,
        tenant: TenantId,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let permit = self.quota.acquire_permit(tenant, 1).await?;
        let work = self.shutdown.clone().run_until_cancelled_owned(work);
        let result =
            tokio::task::spawn_blocking(move || (Handle::current().block_on(work), permit).0)
                .await?;
        result.unwrap_or_else(|| Err(Error::new_overloaded()))
    }
}

/// Polls a future in place, and moves it to a task of its own if it is dropped unfinished. A client
/// that disconnects then cannot release its body's reservation while that body still waits for the
/// commit.
pub struct RunToCompletion<T: Send + 'static>(Option<Pin<Box<dyn Future<Output = T> + Send>>>);

impl<T: Send> RunToCompletion<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(work)))
    }
}

impl<T: Send> Future for RunToCompletion<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let output = ready!(
            self.0
                .as_mut()
                .expect("a finished future is not polled")
                .as_mut()
                .poll(context)
        );
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for RunToCompletion<T> {
    fn drop(&mut self) {
        if let (Some(work), Ok(runtime), false) = (
            self.0.take(),
            Handle::try_current(),
            std::thread::panicking(),
        ) {
            runtime.spawn(work);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    #[tokio::test]
    async fn dropped_work_keeps_what_it_holds_until_it_has_finished() {
        let ((commit, committed), (reservation, mut released)) =
            (oneshot::channel::<u8>(), oneshot::channel());
        let work = RunToCompletion::new(async move { reservation.send(committed.await) });
        assert!(work.now_or_never().is_none());
        assert_eq!(
            released.try_recv(),
            Err(oneshot::error::TryRecvError::Empty)
        );
        commit.send(7).unwrap();
        assert_eq!(released.await, Ok(Ok(7)));
    }
}
