//! A loopback TCP proxy that adds 1 ms to each round trip. It uses threads, because the resolution
//! of tokio's timer is 1 ms.

use anyhow::Result;
use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpStream},
    sync::{Arc, Mutex, MutexGuard, mpsc},
    thread,
    time::{Duration, Instant},
};
use tokio::{net::TcpListener, task::JoinSet};

/// 1 ms, less Linux's default timer slack and the approximate cost of the additional hop.
const REQUEST_DELAY: Duration = Duration::from_micros(900);
const BUFFER_BYTES: usize = 64 << 10;

/// The bytes of one read from either side of a connection.
pub struct Transfer {
    pub connection_index: usize,
    pub is_request: bool,
    pub received_at: Instant,
    pub bytes: Vec<u8>,
}

/// Holds `None` while recording is off.
#[derive(Default)]
struct TransferLog(Mutex<Option<Vec<Transfer>>>);

impl TransferLog {
    fn lock_transfers(&self) -> MutexGuard<'_, Option<Vec<Transfer>>> {
        self.0.lock().expect("`TransferLog` mutex is poisoned")
    }
}

/// Dropping it closes the listener. A connection's threads end when either side closes it.
pub struct LatencyProxy {
    pub port: u16,
    log: Arc<TransferLog>,
    _listener_task: JoinSet<()>,
}

impl LatencyProxy {
    pub async fn start_listening(server_port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let log = Arc::<TransferLog>::default();
        let mut listener_task = JoinSet::new();
        listener_task.spawn(accept_connections(listener, server_port, log.clone()));
        Ok(Self {
            port,
            log,
            _listener_task: listener_task,
        })
    }

    pub fn start_recording(&self) {
        *self.log.lock_transfers() = Some(Vec::new());
    }

    /// Returns the transfers since [`Self::start_recording`], in order of arrival.
    pub fn stop_recording(&self) -> Vec<Transfer> {
        self.log.lock_transfers().take().unwrap_or_default()
    }
}

async fn accept_connections(listener: TcpListener, server_port: u16, log: Arc<TransferLog>) {
    for index in 0.. {
        let connection = ProxiedConnection {
            index,
            log: log.clone(),
        };
        let result = listener
            .accept()
            .await
            .and_then(|(client, _)| connection.spawn_threads(client.into_std()?, server_port));
        if let Err(error) = result {
            eprintln!("the proxy cannot forward a connection to port {server_port}: {error}");
            return;
        }
    }
}

#[derive(Clone)]
struct ProxiedConnection {
    index: usize,
    log: Arc<TransferLog>,
}

impl ProxiedConnection {
    /// Requests are read and written by separate threads, so that the delays of pipelined requests
    /// overlap as they do on a network.
    fn spawn_threads(self, client: TcpStream, server_port: u16) -> io::Result<()> {
        client.set_nonblocking(false)?;
        client.set_nodelay(true)?;
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
        server.set_nodelay(true)?;
        let (client_reader, server_writer) = (client.try_clone()?, server.try_clone()?);
        let (sender, receiver) = mpsc::channel();

        let connection = self.clone();
        thread::spawn(move || {
            connection.read_until_closed(&client_reader, true, |bytes| {
                let due_at = Instant::now() + REQUEST_DELAY;
                sender.send((due_at, bytes.to_vec())).is_ok()
            });
        });
        thread::spawn(move || write_delayed_requests(&receiver, &server_writer));
        thread::spawn(move || {
            self.read_until_closed(&server, false, |bytes| (&client).write_all(bytes).is_ok());
            let _ = client.shutdown(Shutdown::Both);
        });
        Ok(())
    }

    /// Also stops if `forward_bytes` returns false.
    fn read_until_closed(
        &self,
        mut stream: &TcpStream,
        is_request: bool,
        forward_bytes: impl Fn(&[u8]) -> bool,
    ) {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let Ok(length @ 1..) = stream.read(&mut buffer) {
            let bytes = &buffer[..length];
            if let Some(transfers) = &mut *self.log.lock_transfers() {
                transfers.push(Transfer {
                    connection_index: self.index,
                    is_request,
                    received_at: Instant::now(),
                    bytes: bytes.to_vec(),
                });
            }
            if !forward_bytes(bytes) {
                return;
            }
        }
    }
}

fn write_delayed_requests(requests: &mpsc::Receiver<(Instant, Vec<u8>)>, mut server: &TcpStream) {
    for (due_at, bytes) in requests {
        thread::sleep(due_at.saturating_duration_since(Instant::now()));
        if server.write_all(&bytes).is_err() {
            break;
        }
    }
    let _ = server.shutdown(Shutdown::Both);
}
