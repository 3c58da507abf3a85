//! Converts YAML to JSON without rounding numbers.

use super::exact_json::ExactJson;
use anyhow::{Context, Result};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, MapAccess, SeqAccess},
};
use serde_json::value::{RawValue, to_raw_value};
use serde_saphyr::{Location, Spanned};
use std::{collections::BTreeMap, fmt};

pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    // With `strict_booleans`, `no` and `on` are strings: either may be a field name.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    Ok(serde_saphyr::from_str_with_options(text, options)?)
}

/// Returns pretty-printed JSON with sorted keys.
pub fn convert_to_json(text: &str) -> Result<String> {
    let root = convert_value(parse_yaml(text)?, text)?;
    Ok(serde_json::to_string_pretty(&root)?)
}

enum YamlValue {
    Exact(ExactJson),
    /// Rounded by the YAML parser, so the digits must be read from the source text.
    Float(f64),
    Sequence(Vec<Spanned<Self>>),
    Mapping(BTreeMap<String, Spanned<Self>>),
}

fn convert_value(spanned: Spanned<YamlValue>, text: &str) -> Result<ExactJson> {
    match spanned.value {
        YamlValue::Exact(value) => Ok(value),
        YamlValue::Float(rounded) => {
            let literal = read_exact_number(text, spanned.defined, rounded).with_context(|| {
                let line = spanned.defined.line();
                format!("the number at line {line} must be written in JSON syntax")
            })?;
            Ok(ExactJson::Literal(literal))
        }
        YamlValue::Sequence(elements) => {
            let mut array = Vec::new();
            for element in elements {
                array.push(convert_value(element, text)?);
            }
            Ok(ExactJson::Array(array))
        }
        YamlValue::Mapping(members) => {
            let mut object = BTreeMap::new();
            for (key, value) in members {
                object.insert(key, convert_value(value, text)?);
            }
            Ok(ExactJson::Object(object))
        }
    }
}

/// Returns the number at `location` as a JSON literal, provided that it parses as `rounded`.
fn read_exact_number(text: &str, location: Location, rounded: f64) -> Option<Box<RawValue>> {
    let span = location.span();
    let start = span.byte_offset()? as usize;
    let end = start + span.byte_len()? as usize;
    let literal = convert_number(text.get(start..end)?)?;
    (literal.get().parse() == Ok(rounded)).then_some(literal)
}

/// Converts the forms that only YAML allows: `+1.5`, `.5`, `5.`, `01.5` and `1_000.5`.
fn convert_number(source: &str) -> Option<Box<RawValue>> {
    let source = source.replace('_', "");
    let sign = if source.starts_with('-') { "-" } else { "" };
    let unsigned = source.trim_start_matches(['+', '-']);
    let exponent_index = unsigned.find(['e', 'E']).unwrap_or(unsigned.len());
    let (mantissa, exponent) = unsigned.split_at(exponent_index);
    let mantissa = mantissa.trim_start_matches('0').trim_end_matches('.');
    let needs_leading_zero = mantissa.is_empty() || mantissa.starts_with('.');
    let leading_zero = if needs_leading_zero { "0" } else { "" };
    RawValue::from_string(format!("{sign}{leading_zero}{mantissa}{exponent}")).ok()
}

impl<'de> Deserialize<'de> for YamlValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

fn make_literal<E: de::Error>(value: impl Serialize) -> Result<YamlValue, E> {
    let literal = to_raw_value(&value).map_err(E::custom)?;
    Ok(YamlValue::Exact(ExactJson::Literal(literal)))
}

macro_rules! visit_literals {
    ($($method:ident($type:ty)),+) => {
        $(fn $method<E: de::Error>(self, value: $type) -> Result<YamlValue, E> {
            make_literal(value)
        })+
    };
}

impl<'de> de::Visitor<'de> for YamlVisitor {
    type Value = YamlValue;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    visit_literals!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128)
    );

    fn visit_unit<E: de::Error>(self) -> Result<YamlValue, E> {
        make_literal(())
    }

    fn visit_none<E: de::Error>(self) -> Result<YamlValue, E> {
        make_literal(())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<YamlValue, E> {
        Ok(YamlValue::Float(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<YamlValue, E> {
        Ok(YamlValue::Exact(ExactJson::String(value.into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<YamlValue, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = sequence.next_element()? {
            elements.push(element);
        }
        Ok(YamlValue::Sequence(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<YamlValue, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((key, value)) = mapping.next_entry()? {
            members.insert(key, value);
        }
        Ok(YamlValue::Mapping(members))
    }
}
