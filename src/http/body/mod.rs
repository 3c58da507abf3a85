//! Reads request bodies in bounded memory. A body is within a budget from its first byte until its
//! request has been committed, so slow, large or many uploads hold up no small request.

mod encrypted_file;
mod gzip;
mod spool;
mod upload;

pub use upload::discard_body;

use crate::{
    error::{Error, ErrorCode, Result},
    model::{id::TenantId, source::MAX_BODY_BYTES},
    platform::quota::{Quota, QuotaPermit},
    sandbox::COMPONENT_LIMIT,
};
use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::HeaderMap;
use spool::{Spool, Spooler, Storage};
use std::path::PathBuf;
use upload::{Upload, build_size_error};

/// A larger body always waits on disk until it is complete.
const SMALL_BODY_BYTES: usize = 128 << 10;
/// The budgets for complete bodies, in KiB. One tenant can hold half of each.
const SMALL_BUDGET_KIB: usize = 32 << 10;
const LARGE_BUDGET_KIB: usize = 64 << 10;
/// What a request takes besides its body.
const REQUEST_OVERHEAD_KIB: usize = 4;
/// Work on a large body takes a thread, which keeps memory of its own, so 16 at once are enough.
const MIN_LARGE_KIB: usize = LARGE_BUDGET_KIB / 16;
const MAX_CONCURRENT_DECODINGS: usize = 4;

pub struct BodyReader {
    spooler: Spooler,
    small: Quota,
    large: Quota,
    /// For plugins, which keep their reservation while they wait to be compiled.
    plugins: Quota,
    decodings: Quota,
}

/// A complete body, with its share of the budget.
pub struct RequestBody {
    /// As it arrived.
    pub bytes: Bytes,
    /// Present if it was declared as gzip. The error says why it is not gzip after all.
    pub decoded: Option<Result<Bytes, String>>,
    _permit: QuotaPermit,
}

impl RequestBody {
    /// The bytes without their content encoding.
    pub fn get_content(&self) -> Result<Bytes> {
        self.decoded
            .clone()
            .unwrap_or_else(|| Ok(self.bytes.clone()))
            .map_err(|reason| {
                Error::new(
                    ErrorCode::MalformedGzip,
                    format!("`Content-Encoding` is gzip, but the body is not: {reason}"),
                )
            })
    }
}

impl BodyReader {
    pub fn new(spool_directory: PathBuf) -> Self {
        let create_quota = |total| Quota::new(total, total / 2);
        Self {
            spooler: Spooler::new(spool_directory),
            small: create_quota(SMALL_BUDGET_KIB),
            large: create_quota(LARGE_BUDGET_KIB),
            plugins: create_quota(COMPONENT_LIMIT >> 10),
            decodings: create_quota(MAX_CONCURRENT_DECODINGS),
        }
    }

    /// `limit` applies to the body both as it arrives and as decoded.
    pub async fn read_body(
        &self,
        tenant: TenantId,
        headers: &HeaderMap,
        body: Body,
        limit: usize,
    ) -> Result<RequestBody> {
        let mut upload = Upload::new(body, limit);
        let spool = self
            .receive_upload(&mut upload)
            .await
            .inspect_err(|_| discard_body(upload.body))?;
        if spool.byte_count > 0 && gzip::is_declared(headers) {
            return Box::pin(self.decode_gzip(tenant, spool, limit)).await;
        }
        let permit = self.reserve_memory(tenant, spool.byte_count, limit).await?;
        let bytes = match spool.storage {
            Storage::Memory(bytes) => bytes.into(),
            Storage::File(_) => {
                Box::pin(self.spooler.run_file_operation(|| spool.into_bytes())).await?
            }
        };
        Ok(RequestBody {
            bytes,
            decoded: None,
            _permit: permit,
        })
    }

    /// The bytes are copied, so that a stored payload does not keep a connection's whole buffer
    /// alive.
    async fn receive_upload(&self, upload: &mut Upload) -> Result<Spool> {
        let declared_bytes = upload.check_declared_size()?;
        let mut chunk = upload.read_chunk().await?;
        if upload.body.is_end_stream() {
            return Ok(Spool::from_complete(&chunk.unwrap_or_default()));
        }
        let mut spool = self.spooler.create_spool(match declared_bytes {
            0 => SMALL_BODY_BYTES,
            1..=SMALL_BODY_BYTES => declared_bytes,
            _ => 0,
        });
        while let Some(bytes) = chunk {
            spool = self.spooler.append_chunk(spool, bytes).await?;
            chunk = upload.read_chunk().await?;
        }
        if let Storage::Memory(bytes) = &mut spool.storage {
            bytes.shrink_to_fit();
        }
        Ok(spool)
    }

    async fn reserve_memory(
        &self,
        tenant: TenantId,
        byte_count: usize,
        limit: usize,
    ) -> Result<QuotaPermit> {
        let kib = byte_count.div_ceil(1024);
        if byte_count <= SMALL_BODY_BYTES {
            return self
                .small
                .acquire_permit(tenant, kib + REQUEST_OVERHEAD_KIB)
                .await;
        }
        let quota = if limit > MAX_BODY_BYTES {
            &self.plugins
        } else {
            &self.large
        };
        quota.acquire_permit(tenant, kib.max(MIN_LARGE_KIB)).await
    }

    /// Decodes twice, since the memory must be reserved first and a gzip trailer's size cannot be
    /// trusted.
    async fn decode_gzip(
        &self,
        tenant: TenantId,
        mut spool: Spool,
        limit: usize,
    ) -> Result<RequestBody> {
        let decoding = self.decodings.acquire_permit(tenant, 1).await?;
        let measure = move || {
            let measured = gzip::count_decoded_bytes(spool.open_reader()?, limit)
                .map_err(|error| error.to_string());
            drop(decoding);
            Ok((spool, measured))
        };
        let (spool, measured) = self.spooler.run_file_operation(measure).await?;
        let decoded_bytes = *measured.as_ref().unwrap_or(&0);
        if decoded_bytes > limit {
            return Err(build_size_error(limit));
        }
        let permit = self
            .reserve_memory(tenant, spool.byte_count + decoded_bytes, limit)
            .await?;
        let decode = move || {
            let bytes = spool.into_bytes()?;
            let decoded = measured.and_then(|size| {
                gzip::decode_body(&bytes, size).map_err(|error| error.to_string())
            });
            Ok(RequestBody {
                bytes,
                decoded: Some(decoded.map(Into::into)),
                _permit: permit,
            })
        };
        self.spooler.run_file_operation(decode).await
    }
}
