//! Asks a `Deserialize` implementation whether it knows a field.

use serde::de::{
    self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor, value::MapDeserializer,
};
use std::fmt::Display;

/// Whether `T` rejects a name in `path` as an unknown field.
pub fn is_unknown_field<T: DeserializeOwned>(path: &[&str]) -> bool {
    matches!(
        T::deserialize(NestedNull(path)),
        Err(ProbeError::UnknownField)
    )
}

/// `serde_json` reports this distinction only in its message.
#[derive(Debug, thiserror::Error)]
enum ProbeError {
    #[error("unknown field")]
    UnknownField,
    #[error("another error")]
    Other,
}

impl de::Error for ProbeError {
    fn custom<T: Display>(_message: T) -> Self {
        Self::Other
    }

    fn unknown_field(_field: &str, _expected: &'static [&'static str]) -> Self {
        Self::UnknownField
    }
}

/// The document `{path[0]: {path[1]: … null}}`.
struct NestedNull<'a>(&'a [&'a str]);

impl<'de> Deserializer<'de> for NestedNull<'_> {
    type Error = ProbeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeError> {
        match self.0.split_first() {
            Some((name, rest)) => {
                visitor.visit_map(MapDeserializer::new([(*name, Self(rest))].into_iter()))
            }
            None => visitor.visit_unit(),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ProbeError> {
        if self.0.is_empty() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq
        tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, ProbeError> for NestedNull<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
