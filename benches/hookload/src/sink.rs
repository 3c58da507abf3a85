//! The HTTP server that receives deliveries, on one or more loopback ports. The path of an
//! endpoint is `/<endpoint_index>`.

use crate::{
    api::ApiClient,
    delivery_log::{DeliveryLog, EndpointKind},
    marker::{find_markers, read_clock_us},
    postern::SIGNING_SECRET,
};
use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::{
    HeaderMap, Request, Response, body::Incoming, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use postern_receiver::{Receipt, content_hash};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
    task::JoinSet,
    time::sleep,
};
use tokio_rustls::TlsAcceptor;

/// An endpoint with a response delay returns status 500 if the request body contains this.
pub const FAILURE_TRIGGER: &str = "POISON";
const SLOW_RESPONSE_DELAY: Duration = Duration::from_secs(5);
const RESPONSE_POLL_INTERVAL: Duration = Duration::from_millis(5);
const LISTEN_BACKLOG: u32 = 4096;

#[derive(Clone, Default)]
pub struct SinkConfig {
    /// The response delay of healthy endpoints. Zero by default.
    pub response_delay: Duration,
    /// If set, the sink posts a receipt to this gateway before each response.
    pub receipt_api: Option<ApiClient>,
    pub tls_acceptor: Option<TlsAcceptor>,
    /// Whether each healthy endpoint listens on a separate port.
    pub has_port_per_endpoint: bool,
}

pub struct Sink {
    addresses: Vec<SocketAddr>,
    listener_tasks: Mutex<JoinSet<()>>,
    healthy_endpoint_count: usize,
    config: SinkConfig,
    log: Mutex<DeliveryLog>,
}

impl Sink {
    /// Starts listening. Endpoints from index `healthy_endpoint_count` onwards are slow.
    pub fn new(healthy_endpoint_count: usize, config: SinkConfig) -> Result<Arc<Self>> {
        let port_count = if config.has_port_per_endpoint {
            healthy_endpoint_count
        } else {
            1
        };
        let mut listeners = Vec::new();
        let mut addresses = Vec::new();
        for _ in 0..port_count {
            let listener =
                bind_listener().context("cannot bind a port for the sink; check `ulimit -n`")?;
            addresses.push(listener.local_addr()?);
            listeners.push(listener);
        }
        let sink = Arc::new(Self {
            addresses,
            listener_tasks: Mutex::default(),
            healthy_endpoint_count,
            config,
            log: Mutex::default(),
        });
        for listener in listeners {
            sink.lock_listener_tasks()
                .spawn(sink.clone().accept_connections(listener));
        }
        Ok(sink)
    }

    /// Starts a sink on which every endpoint is healthy and responds after `response_delay`.
    pub fn with_response_delay(response_delay: Duration) -> Result<Arc<Self>> {
        Self::new(
            usize::MAX,
            SinkConfig {
                response_delay,
                ..SinkConfig::default()
            },
        )
    }

    pub fn get_endpoint_url(&self, endpoint_index: usize) -> String {
        let scheme = match self.config.tls_acceptor {
            Some(_) => "https",
            None => "http",
        };
        let address = self.addresses[endpoint_index % self.addresses.len()];
        format!("{scheme}://{address}/{endpoint_index}")
    }

    pub fn lock_log(&self) -> MutexGuard<'_, DeliveryLog> {
        self.log.lock().expect("`log` mutex is poisoned")
    }

    pub fn get_response_count(&self) -> usize {
        self.lock_log().response_count
    }

    /// Waits until the sink has sent a total of `expected_count` successful responses.
    pub async fn wait_for_responses(&self, expected_count: usize) {
        while self.get_response_count() < expected_count {
            sleep(RESPONSE_POLL_INTERVAL).await;
        }
    }

    /// Releases the ports, which otherwise stay open until the process exits.
    pub fn close_listeners(&self) {
        self.lock_listener_tasks().abort_all();
    }

    fn lock_listener_tasks(&self) -> MutexGuard<'_, JoinSet<()>> {
        self.listener_tasks
            .lock()
            .expect("`listener_tasks` mutex is poisoned")
    }

    async fn accept_connections(self: Arc<Self>, listener: TcpListener) {
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    // Continuing would report the sink's failure as the gateway's.
                    eprintln!("the sink cannot accept a connection; check `ulimit -n`: {error}");
                    std::process::exit(1);
                }
            };
            let _ = stream.set_nodelay(true);
            let sink = self.clone();
            tokio::spawn(async move {
                match sink.config.tls_acceptor.clone() {
                    Some(acceptor) => sink.serve_connection(acceptor.accept(stream).await?).await,
                    None => sink.serve_connection(stream).await,
                }
            });
        }
    }

    async fn serve_connection(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<()> {
        let service = service_fn(move |request| self.clone().handle_request(request));
        http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .await?;
        Ok(())
    }

    async fn handle_request(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Empty<Bytes>>> {
        let (parts, body) = request.into_parts();
        let endpoint_index = parts.uri.path().trim_start_matches('/').parse()?;
        let body = body.collect().await?.to_bytes();
        if let Some(api) = &self.config.receipt_api
            && let Err(error) = post_receipt(api, &parts.headers, &body).await
        {
            eprintln!("cannot post a receipt, so the delivery attempt fails: {error}");
            return Err(error);
        }
        self.record_markers(endpoint_index, &body);

        let response_delay = match self.get_endpoint_kind(endpoint_index) {
            EndpointKind::Healthy => self.config.response_delay,
            EndpointKind::Slow => SLOW_RESPONSE_DELAY,
        };
        if !response_delay.is_zero() {
            sleep(response_delay).await;
            if memchr::memmem::find(&body, FAILURE_TRIGGER.as_bytes()).is_some() {
                return Ok(Response::builder().status(500).body(Empty::new())?);
            }
        }
        self.lock_log().response_count += 1;
        Ok(Response::new(Empty::new()))
    }

    fn get_endpoint_kind(&self, endpoint_index: usize) -> EndpointKind {
        if endpoint_index < self.healthy_endpoint_count {
            EndpointKind::Healthy
        } else {
            EndpointKind::Slow
        }
    }

    fn record_markers(&self, endpoint_index: usize, body: &[u8]) {
        let received_at_us = read_clock_us();
        let endpoint_kind = self.get_endpoint_kind(endpoint_index);
        let mut log = self.lock_log();
        for marker in find_markers(body) {
            log.record_delivery(endpoint_index, endpoint_kind, marker, received_at_us);
        }
    }
}

fn bind_listener() -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    socket.listen(LISTEN_BACKLOG)
}

async fn post_receipt(api: &ApiClient, headers: &HeaderMap, body: &[u8]) -> Result<()> {
    let get_header = |name| {
        let value = headers.get(name).and_then(|value| value.to_str().ok());
        value.unwrap_or_default().to_owned()
    };
    let receipt = Receipt {
        delivery_id: get_header("webhook-delivery-id"),
        evt_id: get_header("webhook-id"),
        endpoint_id: get_header("webhook-endpoint-id"),
        inner_event_hash: content_hash(body),
        consumer_signature: String::new(),
    };
    let signed_receipt = receipt.signed(&SIGNING_SECRET.parse()?);
    api.post_json("/api/v2/webhook-receipts", signed_receipt)
        .await?;
    Ok(())
}
