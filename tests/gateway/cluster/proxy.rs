//! A loopback proxy in front of PostgreSQL that closes, pauses or throttles its connections.

use crate::harness::wait_until;
use parking_lot::Mutex;
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::RwLock,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[derive(Default)]
struct Controls {
    close_token: Mutex<CancellationToken>,
    commits_to_interrupt: AtomicUsize,
    /// Forwarding pauses while the write lock is held.
    forwarding_lock: RwLock<()>,
    /// For each connection; 0 is unlimited.
    bytes_per_second: AtomicUsize,
    /// Connections that were opened under an earlier value forward nothing.
    generation: AtomicUsize,
    listen_count: AtomicUsize,
    round_trip_count: AtomicUsize,
}

impl Controls {
    /// Decrements `commits_to_interrupt`, and returns false if it was already 0.
    fn try_interrupt_commit(&self) -> bool {
        self.commits_to_interrupt
            .fetch_update(SeqCst, SeqCst, |remaining| remaining.checked_sub(1))
            .is_ok()
    }
}

pub struct Proxy {
    pub url: String,
    controls: Arc<Controls>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start_server(database_url: &str) -> Self {
        let mut url = url::Url::parse(database_url).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = url.port().unwrap();
        let controls = Arc::<Controls>::default();
        url.set_port(Some(listener.local_addr().unwrap().port()))
            .unwrap();
        let server_controls = controls.clone();
        let server = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let close_token = server_controls.close_token.lock().clone();
                tokio::spawn(close_token.run_until_cancelled_owned(forward_connection(
                    client,
                    port,
                    server_controls.clone(),
                )));
            }
        });
        Self {
            url: url.into(),
            controls,
            _server: AbortOnDropHandle::new(server),
        }
    }

    pub fn close_connections(&self) {
        std::mem::take(&mut *self.controls.close_token.lock()).cancel();
    }

    /// Forwards the next `count` commits, and closes their connections instead of forwarding the
    /// responses.
    pub async fn close_after_commits(&self, count: usize) {
        self.controls.commits_to_interrupt.store(count, SeqCst);
        wait_until("the commits to be interrupted", async || {
            (self.controls.commits_to_interrupt.load(SeqCst) == 0).then_some(())
        })
        .await;
    }

    pub fn limit_bandwidth(&self, bytes_per_second: usize) {
        self.controls
            .bytes_per_second
            .store(bytes_per_second, SeqCst);
    }

    /// Simulates a failover with no TCP reset: open connections never respond again, and new ones
    /// work.
    pub fn silence_open_connections(&self) {
        self.controls.generation.fetch_add(1, SeqCst);
        self.controls.listen_count.store(0, SeqCst);
    }

    /// Counts the `LISTEN` statements on connections that still forward data.
    pub fn count_listens(&self) -> usize {
        self.controls.listen_count.load(SeqCst)
    }

    /// Counts the requests that followed a response, or began a connection.
    pub fn count_round_trips(&self) -> usize {
        self.controls.round_trip_count.load(SeqCst)
    }

    /// Connections stay open and forward nothing until the returned guard is dropped.
    pub async fn pause_forwarding(&self) -> impl Drop {
        self.controls.forwarding_lock.write().await
    }
}

async fn forward_connection(
    mut client: TcpStream,
    port: u16,
    controls: Arc<Controls>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut request_buffer = vec![0; 64 << 10];
    let mut response_buffer = vec![0; 64 << 10];
    let mut drops_response = false;
    let mut awaits_response = false;
    let generation = controls.generation.load(SeqCst);
    let mut link_free_at = Instant::now();
    loop {
        let (bytes, destination) = tokio::select! {
            read = client.read(&mut request_buffer) => {
                let bytes = &request_buffer[..read?];
                drops_response |= bytes.ends_with(b"COMMIT\0") && controls.try_interrupt_commit();
                if !std::mem::replace(&mut awaits_response, true) {
                    controls.round_trip_count.fetch_add(1, SeqCst);
                }
                (bytes, &mut server)
            }
            read = server.read(&mut response_buffer) => {
                awaits_response = false;
                let length = if drops_response { 0 } else { read? };
                (&response_buffer[..length], &mut client)
            }
        };
        drop(controls.forwarding_lock.read().await);
        if bytes.is_empty() {
            return Ok(());
        }
        if controls.generation.load(SeqCst) != generation {
            drop(server);
            return tokio::io::copy(&mut client, &mut tokio::io::sink())
                .await
                .map(drop);
        }
        if bytes
            .get(5..)
            .is_some_and(|query| query.starts_with(b"LISTEN "))
        {
            controls.listen_count.fetch_add(1, SeqCst);
        }
        if let Some(microseconds) =
            (bytes.len() * 1_000_000).checked_div(controls.bytes_per_second.load(SeqCst))
        {
            link_free_at =
                link_free_at.max(Instant::now()) + Duration::from_micros(microseconds as u64);
            sleep_until(link_free_at).await;
        }
        destination.write_all(bytes).await?;
    }
}
