//! Captures what a guest writes to the `log` interface, stdout and stderr.

use super::HostState;
use crate::sandbox::bindings;
use bytes::Bytes;
use parking_lot::Mutex;
use std::sync::Arc;
use wasmtime_wasi::{
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

const MAX_LOG_BYTES: usize = 8 << 10;
/// The size of one write to stdout or stderr.
const MAX_WRITE_BYTES: usize = 1 << 20;

/// The first `MAX_LOG_BYTES` of a guest's output. The rest is discarded without an error.
#[derive(Clone, Default)]
pub struct LogBuffer(Arc<Mutex<Vec<u8>>>);

impl LogBuffer {
    fn append_bytes(&self, bytes: &[u8]) {
        let mut buffer = self.0.lock();
        let remaining_capacity = MAX_LOG_BYTES - buffer.len();
        buffer.extend_from_slice(&bytes[..bytes.len().min(remaining_capacity)]);
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }
}

impl bindings::log::Host for HostState {
    fn write(&mut self, line: String) {
        self.log.append_bytes(line.as_bytes());
        self.log.append_bytes(b"\n");
    }
}

impl IsTerminal for LogBuffer {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogBuffer {
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for LogBuffer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append_bytes(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for LogBuffer {
    async fn ready(&mut self) {}
}
