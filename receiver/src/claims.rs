//! The interface of stores that record handled events, for deduplication.

use crate::Error;

/// Records which events were handled. Back it with your database to survive restarts.
pub trait ClaimStore {
    type Error: std::error::Error + Send + Sync + 'static;
    /// Locks one event id while its handler runs. If it is dropped, or the process exits, the id
    /// must be released, as it is when an open database transaction rolls back.
    type Transaction: Send;

    /// Acquires `event_id` atomically, for example with `INSERT … ON CONFLICT DO NOTHING` in a new
    /// transaction. If another transaction holds it, either wait for that one to end or return
    /// [`ClaimState::InProgress`].
    fn begin(
        &self,
        event_id: &str,
    ) -> impl Future<Output = Result<ClaimState<Self::Transaction>, Self::Error>> + Send;

    /// Records the transaction's event as handled.
    fn commit(
        transaction: Self::Transaction,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// The state of an event id, as returned by [`ClaimStore::begin`].
#[derive(Debug)]
pub enum ClaimState<T> {
    /// The id was unclaimed, and this transaction now holds it.
    Acquired(T),
    /// Another transaction holds the id, and may still roll back.
    InProgress,
    /// The event was already handled.
    Committed,
}

/// The exclusive right to handle an event. Dropping it without [`Claim::commit`] lets the retry
/// be handled.
#[must_use = "call `commit` once the event is applied, or every repeat is applied again"]
pub struct Claim<S: ClaimStore> {
    /// Apply the event in this transaction to make its effects and its claim atomic.
    pub transaction: S::Transaction,
}

impl<S: ClaimStore> Claim<S> {
    /// Makes every later delivery of the event an [`Error::Replayed`].
    pub async fn commit(self) -> Result<(), Error> {
        S::commit(self.transaction)
            .await
            .map_err(|error| Error::Store(error.into()))
    }
}
