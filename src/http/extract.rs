//! The arguments of the handlers under `/api/v2`. They are extracted in order, so a handler lists
//! its path and query first, then its principal, and then its body: a caller without the permission
//! is refused before its body is parsed.

use super::{
    pipeline::{RequestContext, get_header_text},
    response::ApiResponse,
};
use crate::{
    auth::{Authorized, Permission, Principal},
    error::{Error, ErrorCode, Result},
    model::{
        chain::ChainId,
        etag::Precondition,
        id::{AttemptId, EndpointId, ErasureId, EventId, KeyId, MessageId, ReceiptId, SourceId},
        json,
    },
    platform::threads::run_cpu_bound,
    services::chains::parse_chain_integer,
    write::{Idempotency, IdempotencyKey},
};
use axum::extract::{FromRequestParts, RawPathParams};
use bytes::Bytes;
use http::request::Parts;
use serde::{Deserialize, de::DeserializeOwned};

fn get_context(parts: &Parts) -> Result<&RequestContext> {
    parts
        .extensions
        .get()
        .ok_or_else(|| Error::new_internal("the route lacks the API's middleware"))
}

/// Implements `FromRequestParts` with a synchronous body.
macro_rules! impl_extractor {
    ($type:ty $(where $parameter:ident: $bound:path)?, |$parts:ident| $extract:expr) => {
        impl<S: Send + Sync $(, $parameter: $bound)?> FromRequestParts<S> for $type {
            type Rejection = Error;

            async fn from_request_parts($parts: &mut Parts, _: &S) -> Result<Self> {
                $extract
            }
        }
    };
}

impl_extractor!(Principal, |parts| Ok(get_context(parts)?.principal.clone()));
impl_extractor!(Authorized<P> where P: Permission, |parts| {
    Authorized::new(get_context(parts)?.principal.clone())
});
impl_extractor!(Precondition, |parts| Ok(Self(
    get_header_text(&parts.headers, "if-match").map(Into::into)
)));

/// The path's parameter number `INDEX`.
pub struct Path<T, const INDEX: usize = 0>(pub T);

pub trait PathParameter: Sized {
    fn parse_parameter(text: &str) -> Result<Self>;
}

impl<S: Send + Sync, T: PathParameter, const INDEX: usize> FromRequestParts<S> for Path<T, INDEX> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let parameters = RawPathParams::from_request_parts(parts, state).await.ok();
        match parameters
            .as_ref()
            .and_then(|parameters| parameters.iter().nth(INDEX))
        {
            Some((_, text)) => T::parse_parameter(text).map(Self),
            None => Err(Error::not_found(ErrorCode::NotFound, "such id")),
        }
    }
}

impl PathParameter for String {
    fn parse_parameter(text: &str) -> Result<Self> {
        Ok(text.into())
    }
}

impl PathParameter for ChainId {
    fn parse_parameter(text: &str) -> Result<Self> {
        parse_chain_integer(text)
            .map(Self)
            .ok_or_else(|| Error::invalid_field("chainId", "must be a whole number"))
    }
}

/// An id that is not well formed names nothing, like any other unknown id.
macro_rules! impl_id_parameters {
    ($($id:ty => $code:ident),+) => {$(
        impl PathParameter for $id {
            fn parse_parameter(text: &str) -> Result<Self> {
                text.parse().map_err(|_| Error::not_found(ErrorCode::$code, "such id"))
            }
        }
    )+};
}

impl_id_parameters! {
    AttemptId => WebhookDeliveryNotFound,
    EndpointId => WebhookNotFound,
    ErasureId => ErasureNotFound,
    EventId => WebhookEventNotFound,
    KeyId => KeyNotFound,
    MessageId => MessageNotFound,
    ReceiptId => WebhookReceiptNotFound,
    SourceId => SourceNotFound
}

pub struct Query<T>(pub T);

impl_extractor!(Query<T> where T: DeserializeOwned, |parts| {
    parse_query(parts.uri.query().unwrap_or_default()).map(Self)
});

fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    let deserializer =
        serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let path = error.path().to_string();
        Error::invalid_field(if path == "." { "query" } else { &path }, error.inner())
    })
}

pub struct RawBody(pub Bytes);

impl_extractor!(RawBody, |parts| Ok(Self(get_context(parts)?.body.clone())));

pub struct Json<T>(pub T);

impl_extractor!(Json<T> where T: DeserializeOwned, |parts| {
    let body = &get_context(parts)?.body;
    run_cpu_bound(body.len(), || json::parse_body(body)).map(Self)
});

/// Like [`Json`], and rejects a repeated key.
pub struct Settings<T>(pub T);

impl_extractor!(Settings<T> where T: DeserializeOwned, |parts| {
    json::parse_settings(&get_context(parts)?.body).map(Self)
});

/// For a `POST` that takes no members. It accepts an empty body and `{}`. A handler lists it first,
/// so a caller that sends members learns that before anything else.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmptyBody {}

impl_extractor!(EmptyBody, |parts| json::parse_optional_body(
    &get_context(parts)?.body
));

/// The request's `Idempotency-Key`, if it has one.
pub struct Idempotent(Option<IdempotencyKey>);

impl_extractor!(Idempotent, |parts| Ok(Self(
    get_context(parts)?.idempotency_key
)));

impl Idempotent {
    /// Renders the result of `operation`, which stores that same response in its own commit.
    pub async fn run_and_render<T: 'static, F: Future<Output = Result<T>>>(
        self,
        render: fn(&T) -> ApiResponse,
        operation: impl FnOnce(Option<Idempotency<T>>) -> F,
    ) -> Result<ApiResponse> {
        let idempotency = self
            .0
            .map(|key| Idempotency::new(key, move |result| render(result).to_stored()));
        Ok(render(&operation(idempotency).await?))
    }
}
