//! Only a handler that finished makes a later delivery a duplicate.

use http::HeaderMap;
use postern_receiver::{Claim, Error, MemoryClaims, Secret, Verifier};
use std::{future::pending, sync::Arc, time::UNIX_EPOCH};
use tokio::sync::oneshot;

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

async fn begin_claim(claims: &MemoryClaims, event_id: &str) -> Result<Claim<MemoryClaims>, Error> {
    let secret: Secret = SECRET.parse().unwrap();
    let mut headers = HeaderMap::new();
    headers.insert("webhook-id", event_id.parse().unwrap());
    headers.insert("webhook-timestamp", "0".parse().unwrap());
    headers.insert(
        "webhook-signature",
        secret.sign(event_id, "0", b"{}").parse().unwrap(),
    );
    Verifier::new([secret])
        .verify_at(&headers, b"{}", UNIX_EPOCH)?
        .begin_claim(claims)
        .await
}

/// The pattern of `docs/receiving.md`. Returns the error's code.
async fn handle_event(
    claims: &MemoryClaims,
    event_id: &str,
    handler: impl Future<Output = ()>,
) -> Result<(), &'static str> {
    let claim = begin_claim(claims, event_id)
        .await
        .map_err(|error| error.code())?;
    handler.await;
    claim.commit().await.map_err(|error| error.code())
}

#[tokio::test]
async fn a_finished_handler_makes_the_retry_a_duplicate() {
    let claims = MemoryClaims::new(10);
    assert_eq!(handle_event(&claims, "evt_1", async {}).await, Ok(()));
    assert_eq!(
        handle_event(&claims, "evt_1", async {}).await,
        Err("REPLAYED_EVENT")
    );
}

#[tokio::test]
async fn a_running_or_cancelled_handler_does_not_make_the_retry_a_duplicate() {
    let claims = Arc::new(MemoryClaims::new(10));
    let (started_sender, started_receiver) = oneshot::channel();
    let handler = async {
        started_sender.send(()).unwrap();
        pending().await
    };
    let shared_claims = claims.clone();
    let first_attempt =
        tokio::spawn(async move { handle_event(&shared_claims, "evt_1", handler).await });
    started_receiver.await.unwrap();
    // The second call shows that a rejected retry does not release the running handler's claim.
    for _ in 0..2 {
        assert_eq!(
            handle_event(&claims, "evt_1", async {}).await,
            Err("EVENT_IN_PROGRESS")
        );
    }

    first_attempt.abort();
    assert!(first_attempt.await.unwrap_err().is_cancelled());
    assert_eq!(handle_event(&claims, "evt_1", async {}).await, Ok(()));
}

#[tokio::test]
async fn a_panicked_handler_does_not_make_the_retry_a_duplicate() {
    let claims = Arc::new(MemoryClaims::new(10));
    let shared_claims = claims.clone();
    let first_attempt = tokio::spawn(async move {
        handle_event(&shared_claims, "evt_1", async { panic!("handler bug") }).await
    });
    assert!(first_attempt.await.unwrap_err().is_panic());
    assert_eq!(handle_event(&claims, "evt_1", async {}).await, Ok(()));
}

#[tokio::test]
async fn the_capacity_evicts_the_oldest_committed_id_and_no_running_one() {
    let claims = MemoryClaims::new(1);
    let _running_claim = begin_claim(&claims, "evt_0").await.unwrap();
    for event_id in ["evt_1", "evt_2"] {
        assert_eq!(handle_event(&claims, event_id, async {}).await, Ok(()));
    }
    assert_eq!(
        handle_event(&claims, "evt_0", async {}).await,
        Err("EVENT_IN_PROGRESS")
    );
    assert_eq!(
        handle_event(&claims, "evt_2", async {}).await,
        Err("REPLAYED_EVENT")
    );
    assert_eq!(handle_event(&claims, "evt_1", async {}).await, Ok(()));
}
