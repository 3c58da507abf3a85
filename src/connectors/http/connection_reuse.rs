//! Wraps the HTTP client's connector, to learn whether a request opened a connection or reused one.

use crate::platform::descriptors;
use futures_util::FutureExt;
use reqwest::{Client, Request, Response};
use std::cell::Cell;
use tower::BoxError;

tokio::task_local! {
    static OPENED_CONNECTION: Cell<bool>;
}

/// Runs the connector's future. If a pooled connection becomes free first, the client moves this
/// future to another task, where it marks no request.
pub async fn observe_connection<T>(
    connecting: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    descriptors::check_available()?;
    let connection = connecting.await?;
    _ = OPENED_CONNECTION.try_with(|flag| flag.set(true));
    Ok(connection)
}

/// Sends `request`, and also returns whether it used a pooled connection. Not an `async fn`, whose
/// future would hold `request` twice.
pub fn execute_detecting_reuse(
    client: &Client,
    request: Request,
) -> impl Future<Output = (reqwest::Result<Response>, bool)> {
    let response = client
        .execute(request)
        .map(|result| (result, !OPENED_CONNECTION.with(Cell::get)));
    OPENED_CONNECTION.scope(Cell::new(false), response)
}
