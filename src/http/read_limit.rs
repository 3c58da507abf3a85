//! Keeps hyper's read buffers small when there are many connections. hyper grows a buffer only
//! after a read has filled it, and an upload that waits for the disk holds up to three buffers.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf, Take};

/// Connections up to this count read without a limit, which is faster for large bodies.
const MAX_UNLIMITED_CONNECTIONS: usize = 1024;
/// Just below hyper's initial buffer size of 8 KiB.
const LIMITED_READ_BYTES: u64 = 8000;

pub struct LimitedReader<R> {
    reader: Take<R>,
    max_bytes_per_read: u64,
}

impl<R: AsyncRead> LimitedReader<R> {
    /// `connection_count` is the number of connections that are already open.
    pub fn new(reader: R, connection_count: usize) -> Self {
        let max_bytes_per_read = if connection_count < MAX_UNLIMITED_CONNECTIONS {
            u64::MAX
        } else {
            LIMITED_READ_BYTES
        };
        Self {
            reader: reader.take(max_bytes_per_read),
            max_bytes_per_read,
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for LimitedReader<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            reader,
            max_bytes_per_read,
        } = self.get_mut();
        reader.set_limit(*max_bytes_per_read);
        Pin::new(reader).poll_read(context, buffer)
    }
}
