//! `postern demo`: runs a gateway and a receiver in one process, on loopback and with a temporary
//! data directory.

use super::{
    catalogue::CatalogueFile,
    client::{Client, ConnectionArgs},
    listen::{VerifiedRequest, build_router},
    output::{format_field, print_line},
};
use crate::{config::Settings, model::key, server};
use anyhow::{Context, Result, bail, ensure};
use http::{Method, StatusCode};
use metrics_exporter_prometheus::PrometheusBuilder;
use postern_json::{Paths, member};
use serde_json::{Value, json};
use std::{
    io,
    ops::Range,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

const CATALOGUE: &str = include_str!("../../examples/catalogue.yaml");
const PUSH_MESSAGE: &str = include_str!("../../examples/github-push.json");
/// The zero-based indices of the requests to which the receiver responds with 503.
const FAILING_REQUEST_INDICES: Range<usize> = 1..3;
const ORDER_COUNT: usize = 3;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);

struct ReceivedAttempt {
    request: VerifiedRequest,
    response_status: StatusCode,
}

struct DemoReceiver {
    url: String,
    attempts: mpsc::UnboundedReceiver<ReceivedAttempt>,
    _server_task: AbortOnDropHandle<io::Result<()>>,
}

impl DemoReceiver {
    /// Starts a receiver and creates an endpoint for it.
    async fn start_with_endpoint(client: &Client) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let settings = json!({"url": url, "retry": {"baseSeconds": 0.3}});
        let endpoint = client.post_json(&["webhooks"], &settings).await?;
        let secret = format_field(&endpoint, "secret").parse()?;

        let (sender, attempts) = mpsc::unbounded_channel();
        let request_count = AtomicUsize::new(0);
        let router = build_router(vec![secret], move |request| {
            let index = request_count.fetch_add(1, Ordering::Relaxed);
            let response_status = if FAILING_REQUEST_INDICES.contains(&index) {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::OK
            };
            _ = sender.send(ReceivedAttempt {
                request,
                response_status,
            });
            response_status
        });
        let server_task = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self {
            url,
            attempts,
            _server_task: AbortOnDropHandle::new(server_task),
        })
    }

    async fn receive_attempt(&mut self) -> Result<ReceivedAttempt> {
        match timeout(DELIVERY_TIMEOUT, self.attempts.recv()).await {
            Ok(Some(attempt)) => Ok(attempt),
            Ok(None) | Err(_) => bail!("no delivery was received within {DELIVERY_TIMEOUT:?}"),
        }
    }
}

pub async fn run_demo() -> Result<()> {
    let data_directory = tempfile::tempdir()?;
    let admin_key = key::generate_key().expose_secret().to_owned();
    let shutdown = server::listen_for_stop_signal()?;
    let settings = Settings {
        listen: Some("127.0.0.1:0".into()),
        data_dir: Some(data_directory.path().into()),
        admin_key: Some(admin_key.clone()),
        allow_destinations: Some("127.0.0.1".into()),
        ..Settings::default()
    };
    let config = settings.resolve_config()?;
    let recorder = PrometheusBuilder::new().build_recorder();
    let server = server::Server::from_config(config, recorder.handle()).await?;
    let url = server.get_config().get_public_url();
    print_line(format_args!(
        "1. A gateway is running at {url}, on SQLite in a temporary directory."
    ))?;

    let connection = ConnectionArgs {
        server: url.parse()?,
        api_key: Some(admin_key),
        acting_tenant: None,
    };
    let client = connection.build_client()?;
    let scenario = async {
        // Stops the server when the scenario ends, with or without an error.
        let _shutdown_guard = shutdown.clone().drop_guard();
        shutdown
            .run_until_cancelled(run_scenario(&client))
            .await
            .context("interrupted")?
    };
    let (server_result, scenario_result) =
        tokio::join!(server.run_until(shutdown.clone()), scenario);
    server_result.and(scenario_result)
}

async fn run_scenario(client: &Client) -> Result<()> {
    let file = CatalogueFile::from_text(Path::new("catalogue.yaml"), CATALOGUE.into())?;
    let request = client.build_request(Method::PUT, &["catalogue"]);
    client.send_request(request.body(file.json.clone())).await?;
    let event_type = format_field(PUSH_MESSAGE, "type");
    let personal_fields = file
        .compile_catalogue()?
        .get_rules(&event_type)
        .thin
        .clone();
    print_line(format_args!(
        "2. Its catalogue marks `{}` as personal in GitHub's events.",
        personal_fields.paths.join("`, `")
    ))?;

    let mut receiver = DemoReceiver::start_with_endpoint(client).await?;
    print_line(format_args!(
        "3. A receiver at {} is its endpoint, and checks every signature.",
        receiver.url
    ))?;

    demonstrate_shaping(client, &mut receiver, &personal_fields.matcher).await?;
    demonstrate_ordered_retry(client, &mut receiver).await?;
    print_line("")?;
    print_line("No event was lost or reordered. `postern serve` starts a gateway of your own.")?;
    Ok(())
}

async fn demonstrate_shaping(
    client: &Client,
    receiver: &mut DemoReceiver,
    personal_paths: &Paths,
) -> Result<()> {
    let request = client.build_request(Method::POST, &["messages"]);
    client.send_request(request.body(PUSH_MESSAGE)).await?;
    let received_body = receiver.receive_attempt().await?.request.body;
    let published_count = count_payload_matches(PUSH_MESSAGE, personal_paths)?;
    let received_count = count_payload_matches(&received_body, personal_paths)?;
    ensure!(received_count == 0, "a personal field reached the receiver");

    print_line("")?;
    print_line(format_args!(
        "4. A push with {published_count} email fields is published. \
         A WebAssembly component removes them:"
    ))?;
    for (label, message) in [("published", PUSH_MESSAGE), ("received ", &received_body)] {
        let pusher: Value = format_field(message, "payload.pusher").parse()?;
        print_line(format_args!("   {label}  \"pusher\": {pusher}"))?;
    }
    print_line(format_args!(
        "   The signature is verified, and {received_count} email fields arrived."
    ))?;
    Ok(())
}

fn count_payload_matches(message: &str, paths: &Paths) -> Result<usize> {
    let payload = member(message, "payload").context("the message has no `payload`")?;
    Ok(paths.select(payload)?.len())
}

async fn demonstrate_ordered_retry(client: &Client, receiver: &mut DemoReceiver) -> Result<()> {
    print_line("")?;
    print_line(format_args!(
        "5. The receiver goes down as {ORDER_COUNT} orders are published. \
         The first is retried; the rest wait:"
    ))?;
    let messages: Vec<_> = (1..=ORDER_COUNT)
        .map(|order_id| json!({"type": "order.placed", "payload": {"orderId": order_id}}))
        .collect();
    client
        .post_json(&["messages", "batch"], &json!({"messages": messages}))
        .await?;

    let started_at = Instant::now();
    let mut expected_order_id = 1;
    while expected_order_id <= ORDER_COUNT {
        let attempt = receiver.receive_attempt().await?;
        let order_id = format_field(&attempt.request.body, "payload.orderId");
        print_line(format_args!(
            "   {:4.1} s  order {order_id}  {}  {}",
            started_at.elapsed().as_secs_f64(),
            attempt.request.event_id,
            attempt.response_status
        ))?;
        ensure!(
            order_id == expected_order_id.to_string(),
            "expected order {expected_order_id}, but received order {order_id}"
        );
        if attempt.response_status.is_success() {
            expected_order_id += 1;
        }
    }
    Ok(())
}
