//! Publishes events over keep-alive connections. Failed requests are not retried.

use crate::{
    api::ApiClient,
    marker::{Marker, read_clock_us},
    payload::PayloadSet,
    publish_log::{PublishLog, Rejection, RequestOutcome},
    target::Target,
    workload::WorkloadConfig,
};
use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, StatusCode, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const DELAY_AFTER_FAILURE: Duration = Duration::from_millis(10);
/// Buffer capacity for the JSON that surrounds a payload.
const ENVELOPE_BYTES: usize = 128;

pub struct Publisher<T> {
    target: T,
    headers: HeaderMap,
    payloads: PayloadSet,
}

impl<T: Target> Publisher<T> {
    pub fn new(target: T, api: &ApiClient, workload: &WorkloadConfig) -> Result<Arc<Self>> {
        let authorization = format!("Bearer {}", api.bearer_token);
        let headers = HeaderMap::from_iter([
            (header::HOST, api.address.to_string().parse()?),
            (header::AUTHORIZATION, authorization.parse()?),
            (header::CONTENT_TYPE, "application/json".parse()?),
        ]);
        let payloads = target.create_payloads(workload);
        Ok(Arc::new(Self {
            target,
            headers,
            payloads,
        }))
    }

    /// Opens every connection before the phase's clock starts, and then spawns one publishing task
    /// per connection.
    pub async fn start_phase(
        self: &Arc<Self>,
        phase_id: u64,
        workload: WorkloadConfig,
        node_addresses: &[SocketAddr],
    ) -> Result<RunningPhase> {
        let mut connections = Vec::new();
        for &address in node_addresses
            .iter()
            .cycle()
            .take(workload.connection_count.into())
        {
            connections.push(open_connection(address).await?);
        }
        let schedule = Arc::new(PublishSchedule {
            phase_id,
            workload,
            started_at_us: read_clock_us(),
            is_stopped: AtomicBool::new(false),
            next_sequence: AtomicU64::new(0),
        });
        let mut tasks = JoinSet::new();
        for connection in connections {
            tasks.spawn(self.clone().run_publish_loop(connection, schedule.clone()));
        }
        Ok(RunningPhase { schedule, tasks })
    }

    async fn run_publish_loop(
        self: Arc<Self>,
        mut connection: Connection,
        schedule: Arc<PublishSchedule>,
    ) -> Vec<RequestOutcome> {
        let mut outcomes = Vec::new();
        while let Some(marker) = schedule.wait_for_next_event().await {
            let request = self.send_request(&mut connection, &schedule.workload, marker);
            let acked_at_us = timeout(REQUEST_TIMEOUT, request).await.unwrap_or_else(|_| {
                Err(anyhow!(
                    "publish request timed out after {REQUEST_TIMEOUT:?}"
                ))
            });
            if acked_at_us.is_err() {
                sleep(DELAY_AFTER_FAILURE).await;
            }
            outcomes.push(RequestOutcome {
                first_sequence: marker.sequence,
                acked_at_us,
            });
        }
        outcomes
    }

    /// Returns the time of the acknowledgement, in microseconds.
    async fn send_request(
        &self,
        connection: &mut Connection,
        workload: &WorkloadConfig,
        marker: Marker,
    ) -> Result<u64> {
        let mut body = Vec::with_capacity(workload.payload_bytes + ENVELOPE_BYTES);
        let mut request = self
            .target
            .build_publish_request(workload, marker, &self.payloads, &mut body)
            .body(Full::from(body))?;
        request.headers_mut().extend(self.headers.clone());

        if connection.sender.ready().await.is_err() {
            *connection = open_connection(connection.address).await?;
        }
        let response = connection.sender.send_request(request).await?;
        let acked_at_us = read_clock_us();
        let status = response.status();
        let has_retry_after = response.headers().contains_key(header::RETRY_AFTER);
        let response_body = response.into_body().collect().await?.to_bytes();
        if status != StatusCode::ACCEPTED {
            let error = anyhow!("{:.200}", String::from_utf8_lossy(&response_body));
            return Err(error.context(Rejection {
                status,
                has_retry_after,
            }));
        }
        Ok(acked_at_us)
    }
}

/// The publishing tasks of one phase. Dropping it aborts them.
pub struct RunningPhase {
    schedule: Arc<PublishSchedule>,
    tasks: JoinSet<Vec<RequestOutcome>>,
}

impl RunningPhase {
    /// Waits for the requests in flight, and returns the outcome of every request of the phase.
    pub async fn stop_publishing(mut self) -> Result<PublishLog> {
        self.schedule.is_stopped.store(true, Relaxed);
        let mut log = PublishLog {
            started_at_us: self.schedule.started_at_us,
            ..PublishLog::default()
        };
        while let Some(outcomes) = self.tasks.join_next().await {
            for outcome in outcomes? {
                log.record_outcome(outcome, self.schedule.workload.batch_size);
            }
        }
        Ok(log)
    }
}

/// Assigns sequence numbers and send times to all the connections of one phase.
struct PublishSchedule {
    phase_id: u64,
    workload: WorkloadConfig,
    started_at_us: u64,
    is_stopped: AtomicBool,
    next_sequence: AtomicU64,
}

impl PublishSchedule {
    /// Waits until the next event is due. Returns `None` once the phase has been stopped.
    async fn wait_for_next_event(&self) -> Option<Marker> {
        let sequence = self
            .next_sequence
            .fetch_add(self.workload.batch_size, Relaxed);
        let now_us = read_clock_us();
        let due_at_us = match self.workload.events_per_second {
            Some(rate) => self.started_at_us + sequence * 1_000_000 / u64::from(rate),
            None => now_us,
        };
        let sent_at_us = if due_at_us > now_us {
            sleep(Duration::from_micros(due_at_us - now_us)).await;
            // Read the clock again, so that timer slack does not count as gateway latency.
            read_clock_us()
        } else {
            // An event that busy connections delayed is timed from `due_at_us`. Otherwise the
            // latency of a stalled gateway would go unmeasured (coordinated omission).
            due_at_us
        };
        if self.is_stopped.load(Relaxed) {
            return None;
        }
        Some(Marker {
            phase_id: self.phase_id,
            sequence,
            sent_at_us,
        })
    }
}

struct Connection {
    address: SocketAddr,
    sender: http1::SendRequest<Full<Bytes>>,
}

async fn open_connection(address: SocketAddr) -> Result<Connection> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, io_task) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(io_task);
    Ok(Connection { address, sender })
}
