//! Converts Rust values to parameters, and columns to Rust values.

mod shape;

use super::error::{Result, StoreError};
use crate::model::{
    attempt::{AttemptResult, ReceiptState},
    audit::{ActorId, AuditAction},
    chain::{BlockNumber, ChainId},
    counters::{CatalogueVersion, ConfigVersion, Fence, Position},
    deduplication::DeduplicationKey,
    erasure::ErasureScope,
    event::{EventFlags, EventKind, RequestedAction, Shape, StoredState},
    id::{
        AttemptId, AuditEventId, EndpointId, ErasureId, EventId, JobId, KeyId, MessageId, NodeId,
        ReceiptId, SourceId, TenantId,
    },
    message::{BodySlot, Lifecycle, OrderingKeyHash},
    plugin::{Digest, World},
    subject::SubjectHash,
    time::Time,
};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use sqlx::{Decode, Postgres, Row as _, Sqlite, postgres::PgRow, sqlite::SqliteRow};
use std::{any::type_name, borrow::Cow};
use uuid::Uuid;

/// A null keeps its type, which PostgreSQL needs.
pub enum Parameter<'a> {
    Integer(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
    Id(Option<u128>),
}

pub trait ToParameter<'a> {
    const NULL: Parameter<'a>;

    fn to_parameter(&self) -> Parameter<'a>;
}

impl<'a, T: ToParameter<'a>> ToParameter<'a> for Option<T> {
    const NULL: Parameter<'a> = T::NULL;

    fn to_parameter(&self) -> Parameter<'a> {
        self.as_ref().map_or(T::NULL, T::to_parameter)
    }
}

pub trait FromColumn: Sized {
    /// A type that both drivers decode.
    type Stored: for<'r> Decode<'r, Sqlite> + for<'r> Decode<'r, Postgres>;

    /// `None` if `stored` is not a valid value.
    fn from_column(stored: Self::Stored) -> Option<Self>;
}

impl<T: FromColumn> FromColumn for Option<T> {
    type Stored = Option<T::Stored>;

    fn from_column(stored: Self::Stored) -> Option<Self> {
        match stored {
            Some(stored) => T::from_column(stored).map(Some),
            None => Some(None),
        }
    }
}

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get_column<T: FromColumn>(&self, name: &str) -> Result<T> {
        let stored = match self {
            Self::Sqlite(row) => row.try_get_unchecked(name)?,
            Self::Postgres(row) => row.try_get_unchecked(name)?,
        };
        T::from_column(stored).ok_or_else(|| build_decode_error::<T>(name))
    }

    /// For a column of JSON text.
    pub fn get_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        // Not serde's message, which can quote the text.
        serde_json::from_str(&self.get_column::<String>(name)?)
            .map_err(|_| build_decode_error::<T>(name))
    }
}

fn build_decode_error<T>(column: &str) -> StoreError {
    StoreError::InvalidData(format!(
        "column `{column}` does not hold a valid {}",
        type_name::<T>()
    ))
}

macro_rules! impl_to_parameter {
    ($variant:ident, |$value:ident| $encode:expr, for $($type:ty),+) => {$(
        impl<'a> ToParameter<'a> for $type {
            const NULL: Parameter<'a> = Parameter::$variant(None);

            fn to_parameter(&self) -> Parameter<'a> {
                let $value = self;
                Parameter::$variant(Some($encode))
            }
        }
    )+};
}

macro_rules! impl_from_column {
    (|$stored:ident: $stored_type:ty| $decode:expr, for $($type:ty),+) => {$(
        impl FromColumn for $type {
            type Stored = $stored_type;

            fn from_column($stored: $stored_type) -> Option<Self> {
                $decode
            }
        }
    )+};
}

impl_to_parameter!(Integer, |number| *number, for i64);
impl_from_column!(|number: i64| Some(number), for i64);

impl_to_parameter!(Integer, |number| *number as i64, for u16, u32, usize);
impl_from_column!(|number: i64| number.try_into().ok(), for u16, u32, usize);

impl_to_parameter!(Integer, |flag| i64::from(*flag), for bool);
impl_from_column!(|number: i64| Some(number != 0), for bool);

impl_to_parameter!(Integer, |newtype| newtype.0,
    for Time, TenantId, NodeId, Position, ConfigVersion, CatalogueVersion, Fence, ChainId,
    BlockNumber, BodySlot, OrderingKeyHash);
impl_from_column!(|number: i64| Some(Self(number)),
    for Time, TenantId, NodeId, Position, ConfigVersion, CatalogueVersion, Fence, ChainId,
    BlockNumber, BodySlot, OrderingKeyHash);

impl_to_parameter!(Integer, |variant| *variant as i64,
    for StoredState, EventKind, RequestedAction, Lifecycle, World, AttemptResult, ReceiptState,
    ErasureScope);
impl_from_column!(|discriminant: i64| Self::from_repr(discriminant),
    for StoredState, EventKind, RequestedAction, Lifecycle, World, AttemptResult, ReceiptState,
    ErasureScope);

impl_to_parameter!(Integer, |flags| flags.bits(), for EventFlags);
impl_from_column!(|bits: i64| Self::from_bits(bits), for EventFlags);

impl_to_parameter!(Id, |id| id.0,
    for MessageId, EventId, AttemptId, EndpointId, SourceId, ReceiptId, KeyId, JobId, AuditEventId,
    ErasureId, SubjectHash);
impl_from_column!(|id: Uuid| Some(Self(id.as_u128())),
    for MessageId, EventId, AttemptId, EndpointId, SourceId, ReceiptId, KeyId, JobId, AuditEventId,
    ErasureId, SubjectHash);

impl_to_parameter!(Id, |id| *id, for u128);
impl_from_column!(|id: Uuid| Some(id.as_u128()), for u128);

impl_to_parameter!(Text, |text| Cow::Borrowed(*text), for &'a str);
impl_to_parameter!(Text, |text| text.clone().into(), for String);
impl_from_column!(|text: String| Some(text), for String);

impl_to_parameter!(Text, |name| name.to_string().into(), for ActorId, AuditAction);
impl_from_column!(|text: String| text.parse().ok(), for ActorId, AuditAction);

impl_to_parameter!(Text, |key| key.to_stored().into(), for &DeduplicationKey);
impl_from_column!(|text: String| Some(Self::from_stored(text)), for DeduplicationKey);

impl_to_parameter!(Bytes, |bytes| Cow::Borrowed(*bytes), for &'a [u8]);
impl_to_parameter!(Bytes, |bytes| bytes.to_vec().into(), for Bytes);
impl_from_column!(|bytes: Vec<u8>| Some(bytes.into()), for Bytes);

impl_to_parameter!(Bytes, |digest| digest.0.to_vec().into(), for Digest);
impl_from_column!(|bytes: Vec<u8>| bytes.try_into().ok().map(Self), for Digest);

impl_to_parameter!(Bytes, |shape| shape::encode_shape(shape).into(), for Shape);
impl_from_column!(|bytes: Vec<u8>| shape::decode_shape(&bytes), for Shape);

/// Moves an owned value into a row, where `row!` would copy it.
pub fn into_parameter<'a>(bytes: impl Into<Option<Vec<u8>>>) -> Parameter<'a> {
    Parameter::Bytes(bytes.into().map(Cow::Owned))
}
