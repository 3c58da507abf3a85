//! A schema of any draft as a graph of 2020-12 subschemas, with every reference resolved to an
//! edge.

use serde_json::{Map, Value, value::RawValue};
use std::collections::BTreeMap;

pub const ROOT: usize = 0;

pub struct Graph {
    pub subschemas: Vec<Subschema>,
    /// An estimate for the compiled validator, without its regular expressions.
    pub memory_bytes: usize,
}

#[derive(Default)]
pub struct Subschema {
    /// Set for the schemas `true` and `false`.
    pub boolean: Option<bool>,
    /// The keywords that constrain a value and hold no subschema, with their exact text.
    pub assertions: BTreeMap<&'static str, Box<RawValue>>,
    /// `format`, `contentEncoding` and `contentMediaType`, if the subschema's draft asserts them.
    pub string_formats: Map<String, Value>,
    pub annotations: BTreeMap<String, Box<RawValue>>,
    pub edges: Vec<Edge>,
    /// Set if a reference, or more than one edge, leads here.
    pub shared_name: Option<String>,
}

pub struct Edge {
    pub applicator: Applicator,
    /// The key, for an applicator whose value is an object of subschemas.
    pub name: String,
    pub target: usize,
}

/// A keyword that applies subschemas. A reference is an `AllOf`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Applicator {
    AllOf,
    AnyOf,
    OneOf,
    Not,
    If,
    Then,
    Else,
    DependentSchemas,
    Properties,
    PatternProperties,
    AdditionalProperties,
    UnevaluatedProperties,
    PropertyNames,
    PrefixItems,
    Items,
    UnevaluatedItems,
    Contains,
}

/// How an applicator's value holds its subschemas.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Single,
    Array,
    Object,
}

impl Applicator {
    pub const ALL: [Self; 17] = [
        Self::AllOf,
        Self::AnyOf,
        Self::OneOf,
        Self::Not,
        Self::If,
        Self::Then,
        Self::Else,
        Self::DependentSchemas,
        Self::Properties,
        Self::PatternProperties,
        Self::AdditionalProperties,
        Self::UnevaluatedProperties,
        Self::PropertyNames,
        Self::PrefixItems,
        Self::Items,
        Self::UnevaluatedItems,
        Self::Contains,
    ];

    pub fn get_keyword(self) -> &'static str {
        match self {
            Self::AllOf => "allOf",
            Self::AnyOf => "anyOf",
            Self::OneOf => "oneOf",
            Self::Not => "not",
            Self::If => "if",
            Self::Then => "then",
            Self::Else => "else",
            Self::DependentSchemas => "dependentSchemas",
            Self::Properties => "properties",
            Self::PatternProperties => "patternProperties",
            Self::AdditionalProperties => "additionalProperties",
            Self::UnevaluatedProperties => "unevaluatedProperties",
            Self::PropertyNames => "propertyNames",
            Self::PrefixItems => "prefixItems",
            Self::Items => "items",
            Self::UnevaluatedItems => "unevaluatedItems",
            Self::Contains => "contains",
        }
    }

    pub fn get_container(self) -> Container {
        match self {
            Self::AllOf | Self::AnyOf | Self::OneOf | Self::PrefixItems => Container::Array,
            Self::DependentSchemas | Self::Properties | Self::PatternProperties => {
                Container::Object
            }
            _ => Container::Single,
        }
    }

    /// Whether its subschemas apply to the value itself, not to a member, key or element of it.
    pub fn is_in_place(self) -> bool {
        self <= Self::DependentSchemas
    }

    pub fn is_union(self) -> bool {
        matches!(self, Self::AnyOf | Self::OneOf)
    }
}

impl Subschema {
    pub fn iter_edges(&self, applicator: Applicator) -> impl Iterator<Item = &Edge> {
        self.edges
            .iter()
            .filter(move |edge| edge.applicator == applicator)
    }

    pub fn find_target(&self, applicator: Applicator) -> Option<usize> {
        Some(self.iter_edges(applicator).next()?.target)
    }

    /// The edges of each applicator that has any. `edges` is sorted by applicator.
    pub fn group_edges(&self) -> impl Iterator<Item = &[Edge]> {
        self.edges.chunk_by(|a, b| a.applicator == b.applicator)
    }

    /// `None` if the keyword is absent or is not a `T`.
    pub fn parse_assertion<T: serde::de::DeserializeOwned>(&self, keyword: &str) -> Option<T> {
        serde_json::from_str(self.assertions.get(keyword)?.get()).ok()
    }

    /// Empty if any type is allowed.
    pub fn get_types(&self) -> Vec<String> {
        let single = self.parse_assertion("type").map(|name| vec![name]);
        single
            .or_else(|| self.parse_assertion("type"))
            .unwrap_or_default()
    }
}

/// Keys each of `children` by the name of its edge. `dependencies`, `dependentRequired` and
/// `dependentSchemas` may name the same key, and `write_all_of` then combines the two children.
pub fn merge_children_by_name<T>(
    edges: &[Edge],
    children: Vec<T>,
    write_all_of: impl Fn([T; 2]) -> T,
) -> BTreeMap<&str, T> {
    let mut members = BTreeMap::new();
    for (edge, child) in edges.iter().zip(children) {
        let name = edge.name.as_str();
        let merged = match members.remove(name) {
            Some(earlier) => write_all_of([earlier, child]),
            None => child,
        };
        members.insert(name, merged);
    }
    members
}

pub fn to_raw(value: &impl serde::Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("all keys are strings")
}
