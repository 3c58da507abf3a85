//! Successful responses.

use crate::{
    model::{
        etag::{ETag, Tagged},
        json::to_text,
    },
    platform::quota::QuotaPermit,
    services::response_budget::Reserved,
};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;

pub struct ApiResponse {
    status: StatusCode,
    /// JSON.
    body: Bytes,
    etag: Option<ETag>,
    has_permit: bool,
}

/// A response extension: the body holds a share of the response budget.
#[derive(Clone)]
pub struct HasPermit;

struct ReservedBody {
    bytes: Bytes,
    _permit: QuotaPermit,
}

impl AsRef<[u8]> for ReservedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps `permit` until `bytes` have been written or their connection has closed.
pub fn attach_permit(bytes: Bytes, permit: Option<QuotaPermit>) -> Bytes {
    match permit {
        Some(permit) => Bytes::from_owner(ReservedBody {
            bytes,
            _permit: permit,
        }),
        None => bytes,
    }
}

impl ApiResponse {
    pub fn new(status: StatusCode, body: &impl Serialize) -> Self {
        Self::from_json_text(status, to_text(body))
    }

    pub fn from_json_text(status: StatusCode, body: impl Into<Bytes>) -> Self {
        Self {
            status,
            body: body.into(),
            etag: None,
            has_permit: false,
        }
    }

    #[must_use]
    pub fn with_etag(self, etag: &ETag) -> Self {
        Self {
            etag: Some(etag.clone()),
            ..self
        }
    }

    #[must_use]
    pub fn with_permit(self, permit: Option<QuotaPermit>) -> Self {
        Self {
            has_permit: permit.is_some(),
            body: attach_permit(self.body, permit),
            ..self
        }
    }

    /// The form that is stored for an `Idempotency-Key`: the status as a big-endian `u16`, and the
    /// body.
    pub fn to_stored(&self) -> Vec<u8> {
        [&self.status.as_u16().to_be_bytes()[..], &self.body].concat()
    }

    pub fn from_stored(stored: &[u8]) -> Option<Self> {
        let (status, body) = stored.split_first_chunk()?;
        Some(Self::from_json_text(
            StatusCode::from_u16(u16::from_be_bytes(*status)).ok()?,
            body.to_vec(),
        ))
    }
}

impl IntoResponse for ApiResponse {
    fn into_response(self) -> Response {
        let mut response = Response::new(self.body.into());
        *response.status_mut() = self.status;
        response.headers_mut().insert(
            header::CONTENT_TYPE,
            const { HeaderValue::from_static("application/json") },
        );
        if let Some(Ok(etag)) = self.etag.map(|etag| HeaderValue::from_str(etag.as_str())) {
            response.headers_mut().insert(header::ETAG, etag);
        }
        if self.has_permit {
            response.extensions_mut().insert(HasPermit);
        }
        response
    }
}

pub fn render_ok<T: Serialize>(value: &T) -> ApiResponse {
    ApiResponse::new(StatusCode::OK, value)
}

pub fn render_created<T: Serialize>(value: &T) -> ApiResponse {
    ApiResponse::new(StatusCode::CREATED, value)
}

pub fn render_accepted<T: Serialize>(value: &T) -> ApiResponse {
    ApiResponse::new(StatusCode::ACCEPTED, value)
}

pub fn render_tagged<T: Serialize>(tagged: &Tagged<T>) -> ApiResponse {
    render_ok(&tagged.value).with_etag(&tagged.etag)
}

pub fn render_reserved<T: Serialize>(reserved: Reserved<T>) -> ApiResponse {
    render_ok(&reserved.value).with_permit(reserved.permit)
}
