//! One comparison, such as `"atLeast": 100`.

use crate::decimal::Decimal;
use postern_plugin::json;

pub const PREDICATE_USAGE: &str = "use `equals` (a value), `in` or `notIn` (a list), \
    `exists` (true or false), `matches` or `glob` (a string with *), \
    or `atLeast` or `atMost` (a number)";

/// A predicate on the values at a path. Any one value can satisfy it, but `notIn` requires all.
pub enum Predicate {
    In(Vec<Value>),
    NotIn(Vec<Value>),
    Exists(bool),
    Matches(String),
    /// `Matches` for a pattern that would be mistaken for a regular expression.
    Glob(String),
    AtLeast(Decimal),
    AtMost(Decimal),
}

/// A JSON value, prepared for equality comparisons.
pub struct Value {
    canonical: String,
    number: Option<Decimal>,
}

impl Value {
    fn from_json(token: &str) -> Option<Self> {
        Some(Self {
            canonical: json::canonical(token).ok()?,
            number: Decimal::from_json(token),
        })
    }

    /// A number equals a numeric string. Two strings compare as text: `"1.10"` may be a version.
    fn is_equal_to(&self, other: &Self) -> bool {
        let are_both_strings = self.canonical.starts_with('"') && other.canonical.starts_with('"');
        let are_equal_numbers = self.number.is_some() && self.number == other.number;
        self.canonical == other.canonical || (are_equal_numbers && !are_both_strings)
    }
}

impl Predicate {
    pub fn from_member(name: &str, operand: &str) -> Option<Self> {
        let parse_list = || {
            json::elements(operand)?
                .into_iter()
                .map(Value::from_json)
                .collect::<Option<_>>()
        };
        Some(match name {
            "equals" => Self::In(vec![Value::from_json(operand)?]),
            "in" => Self::In(parse_list()?),
            "notIn" => Self::NotIn(parse_list()?),
            "exists" => Self::Exists(operand.parse().ok()?),
            "matches" => Self::Matches(json::unquote(operand)?.into()),
            "glob" => Self::Glob(json::unquote(operand)?.into()),
            "atLeast" => Self::AtLeast(Decimal::from_json(operand)?),
            "atMost" => Self::AtMost(Decimal::from_json(operand)?),
            _ => return None,
        })
    }

    pub fn is_satisfied_by(&self, tokens: &[&str]) -> bool {
        let is_any_listed = |list: &[Value]| {
            let mut values = tokens.iter().filter_map(|token| Value::from_json(token));
            values.any(|value| list.iter().any(|listed| listed.is_equal_to(&value)))
        };
        let mut numbers = tokens.iter().filter_map(|token| Decimal::from_json(token));
        match self {
            Self::In(list) => is_any_listed(list),
            Self::NotIn(list) => !is_any_listed(list),
            Self::Exists(expected) => tokens.is_empty() != *expected,
            Self::Matches(pattern) | Self::Glob(pattern) => tokens
                .iter()
                .filter_map(|token| json::unquote(token))
                .any(|text| json::glob(pattern, &text)),
            Self::AtLeast(bound) => numbers.any(|number| number >= *bound),
            Self::AtMost(bound) => numbers.any(|number| number <= *bound),
        }
    }

    /// Whether no single value can satisfy both predicates.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::AtLeast(minimum), Self::AtMost(maximum)) => minimum > maximum,
            (Self::In(allowed), Self::NotIn(excluded)) => allowed.iter().all(|value| {
                excluded
                    .iter()
                    .any(|listed| listed.canonical == value.canonical)
            }),
            (Self::Exists(false), _) => !other.is_satisfied_by(&[]),
            _ => false,
        }
    }
}
