//! Verifies deliveries, applies each event once and, given an API key, sends receipts.
//!
//! `WEBHOOK_SECRET=whsec_… POSTERN_KEY=… cargo run -p postern-receiver --example receiver`

use axum::{Router, body::Bytes, extract::State, routing::post};
use http::{HeaderMap, StatusCode};
use postern_receiver::{Error, MemoryClaims, Verifier};
use std::{env, sync::Arc, time::Duration};

struct AppState {
    verifier: Verifier,
    /// Implement `ClaimStore` on your database to survive restarts.
    claims: MemoryClaims,
    http_client: reqwest::Client,
    gateway_url: String,
    api_key: Option<String>,
}

async fn handle_delivery(
    State(app): State<Arc<AppState>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, StatusCode> {
    let delivery = app
        .verifier
        .verify(&headers, &body)
        .map_err(|_| StatusCode::UNAUTHORIZED)?;
    match delivery.begin_claim(&app.claims).await {
        Ok(claim) => {
            // Apply the event here. On failure return 503: dropping `claim` lets the retry run.
            println!("applied {}", delivery.event_id);
            claim
                .commit()
                .await
                .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        }
        Err(Error::Replayed) => println!("repeat {}", delivery.event_id),
        // An earlier attempt is still being handled, or the store failed.
        Err(_) => return Err(StatusCode::SERVICE_UNAVAILABLE),
    }
    // Send a receipt for a duplicate too: the gateway may not have received the first.
    if let Some(api_key) = &app.api_key {
        let receipt = delivery.receipt().map_err(|_| StatusCode::BAD_REQUEST)?;
        let url = format!("{}/api/v2/webhook-receipts", app.gateway_url);
        let request = app
            .http_client
            .post(url)
            .bearer_auth(api_key)
            .json(&receipt);
        if let Err(error) = request
            .send()
            .await
            .and_then(reqwest::Response::error_for_status)
        {
            eprintln!("the receipt was not taken: {error}");
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let secret = env::var("WEBHOOK_SECRET").map_err(|_| "set WEBHOOK_SECRET")?;
    let app = AppState {
        verifier: Verifier::new([secret.parse()?]),
        claims: MemoryClaims::new(100_000),
        http_client: reqwest::Client::builder()
            .timeout(Duration::from_secs(5))
            .build()?,
        gateway_url: env::var("POSTERN_URL").unwrap_or_else(|_| "http://127.0.0.1:8420".into()),
        api_key: env::var("POSTERN_KEY").ok(),
    };
    let port = env::var("PORT").map_or(Ok(8421), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let router = Router::new()
        .route("/", post(handle_delivery))
        .with_state(Arc::new(app));
    axum::serve(listener, router).await?;
    Ok(())
}
