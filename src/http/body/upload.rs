//! A request body as it arrives, within its limits of size and time.

use crate::error::{Error, ErrorCode, Result};
use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Upload {
    pub body: Body,
    received_bytes: usize,
    limit: usize,
    deadline: Instant,
}

pub fn build_size_error(limit: usize) -> Error {
    let size = if limit.is_multiple_of(1 << 20) {
        format!("{} MiB", limit >> 20)
    } else {
        format!("{limit} bytes")
    };
    Error::new(
        ErrorCode::BodyTooLarge,
        format!("the body is larger than the limit of {size}"),
    )
}

/// Reads and drops the rest of a refused body for a while. Many clients write all of it before they
/// read, and closing the connection on them would replace the refusal with a reset.
pub fn discard_body(mut body: Body) {
    if !body.is_end_stream() {
        tokio::spawn(timeout(DISCARD_TIMEOUT, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
    }
}

impl Upload {
    pub fn new(body: Body, limit: usize) -> Self {
        Self {
            body,
            received_bytes: 0,
            limit,
            deadline: Instant::now() + UPLOAD_TIMEOUT,
        }
    }

    /// The `Content-Length`, or zero if there is none. Fails if it is over the limit.
    pub fn check_declared_size(&self) -> Result<usize> {
        let declared_bytes = self
            .body
            .size_hint()
            .lower()
            .try_into()
            .unwrap_or(usize::MAX);
        if declared_bytes > self.limit {
            Err(build_size_error(self.limit))
        } else {
            Ok(declared_bytes)
        }
    }

    pub async fn read_chunk(&mut self) -> Result<Option<Bytes>> {
        if self.body.is_end_stream() {
            return Ok(None);
        }
        let frame = timeout_at(
            self.deadline.min(Instant::now() + READ_TIMEOUT),
            self.body.frame(),
        )
        .await;
        let frame = frame.map_err(|_| {
            Error::new(
                ErrorCode::BodyTooSlow,
                "the body must arrive within 5 minutes, with no pause of 30 seconds",
            )
        })?;
        let frame = frame.transpose().map_err(|_| {
            Error::new(
                ErrorCode::BodyIncomplete,
                "the connection ended before the body did",
            )
        })?;
        let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
        self.received_bytes += chunk.as_ref().map_or(0, Bytes::len);
        if self.received_bytes > self.limit {
            Err(build_size_error(self.limit))
        } else {
            Ok(chunk)
        }
    }
}
