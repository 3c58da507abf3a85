//! `postern listen`: a webhook receiver for development.

use super::output::{minify_json, print_diagnostic, print_line};
use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use postern_receiver::{Error, MemoryClaims, Secret, Verifier};
use serde::de::IgnoredAny;
use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};
use tokio::net::TcpListener;

/// Fits the largest payload, base64-encoded and in its envelope.
const MAX_BODY_BYTES: usize = 40 << 20;
/// How many event ids are kept to detect duplicates.
const MAX_CLAIMS: usize = 100_000;

#[derive(clap::Args)]
pub struct ListenArgs {
    /// The endpoint's signing secret; repeatable, for a rotation
    #[arg(
        long,
        required = true,
        env = "POSTERN_SIGNING_SECRET",
        hide_env_values = true
    )]
    secret: Vec<String>,
    /// 0 picks a free one
    #[arg(long, default_value_t = 8421)]
    port: u16,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS")]
    host: IpAddr,
    /// The answer to verified requests, to try out failures
    #[arg(long, default_value = "204")]
    status: StatusCode,
    /// Print only the bodies, one to a line
    #[arg(long)]
    json: bool,
}

/// A request with a valid signature.
pub struct VerifiedRequest {
    pub event_id: String,
    /// Whether an earlier request with this `event_id` got a 2xx response.
    pub is_duplicate: bool,
    pub body: String,
}

struct ReceiverState {
    verifier: Verifier,
    claims: MemoryClaims,
    handler: Box<dyn Fn(VerifiedRequest) -> StatusCode + Send + Sync>,
}

type ErrorResponse = (StatusCode, String);

pub async fn run_receiver(args: ListenArgs) -> Result<()> {
    // Not parsed by clap, whose error message would contain the secret.
    let mut secrets = Vec::new();
    for secret in &args.secret {
        secrets.push(secret.parse::<Secret>().context("--secret")?);
    }
    let address = SocketAddr::new(args.host, args.port);
    let shutdown = crate::server::listen_for_stop_signal()?;
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; --port sets another port"))?;
    print_diagnostic(format_args!(
        "Waiting for webhooks on http://{}",
        listener.local_addr()?
    ));

    let router = build_router(secrets, move |request| {
        match print_request(&request, args.json) {
            Ok(()) => args.status,
            // The event was not printed, so the gateway must retry it.
            Err(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    });
    let server = axum::serve(listener, router).into_future();
    if let Some(result) = shutdown.run_until_cancelled(server).await {
        result?;
    }
    Ok(())
}

fn print_request(request: &VerifiedRequest, is_body_only: bool) -> io::Result<()> {
    let body = if serde_json::from_str::<IgnoredAny>(&request.body).is_ok() {
        minify_json(&request.body)
    } else {
        postern_json::quote(&request.body)
    };
    if is_body_only {
        return print_line(body);
    }
    let label = if request.is_duplicate {
        "repeated"
    } else {
        "verified"
    };
    print_line(format_args!("{label} {} {body}", request.event_id))
}

/// Responds with 401 to a request that fails verification, and otherwise with `handler`'s status.
pub fn build_router(
    secrets: Vec<Secret>,
    handler: impl Fn(VerifiedRequest) -> StatusCode + Send + Sync + 'static,
) -> Router {
    let state = ReceiverState {
        verifier: Verifier::new(secrets),
        claims: MemoryClaims::new(MAX_CLAIMS),
        handler: Box::new(handler),
    };
    Router::new()
        .fallback(receive_webhook)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(state))
}

async fn receive_webhook(
    State(state): State<Arc<ReceiverState>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, ErrorResponse> {
    let delivery = match state.verifier.verify(&headers, &body) {
        Ok(delivery) => delivery,
        Err(error) => {
            print_diagnostic(format_args!("rejected a request: {error}"));
            return Err((StatusCode::UNAUTHORIZED, error.to_string()));
        }
    };
    let claim = match delivery.begin_claim(&state.claims).await {
        Ok(claim) => Some(claim),
        Err(Error::Replayed) => None,
        Err(error) => return Err(to_unavailable_response(error)),
    };
    let status = (state.handler)(VerifiedRequest {
        event_id: delivery.event_id.into(),
        is_duplicate: claim.is_none(),
        body: String::from_utf8_lossy(&body).into(),
    });
    if let Some(claim) = claim
        && status.is_success()
    {
        claim.commit().await.map_err(to_unavailable_response)?;
    }
    Ok(status)
}

fn to_unavailable_response(error: Error) -> ErrorResponse {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}
