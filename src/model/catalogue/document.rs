//! The catalogue's JSON document, and its OpenAPI schema.

use super::{
    STANDARD_FAMILY, build_catalogue_error,
    limits::{
        self, MAX_FAMILIES, MAX_IDENTIFIERS, MAX_NAME_CHARS, MAX_PATH_CHARS, MAX_PERSONAL_PATHS,
        MAX_RETRACTS, MAX_SUBJECT_PATHS,
    },
};
use crate::{
    error::Result,
    model::{json, message::Lifecycle},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::{collections::BTreeMap, sync::Arc};
use utoipa::{
    ToSchema,
    openapi::{ObjectBuilder, Schema, Type, schema::ArrayBuilder},
};

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = Catalogue)]
pub struct Document {
    #[schema(max_items = 10_000)]
    pub networks: Vec<Network>,
    #[schema(schema_with = describe_families)]
    pub families: BTreeMap<String, Family>,
    #[schema(max_items = 10_000)]
    pub events: Vec<Entry>,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Network {
    #[schema(minimum = 0)]
    pub chain_id: i64,
    #[schema(maximum = 4_294_967_295_u32)]
    pub finality_depth: u32,
    pub enabled: Option<bool>,
    #[schema(max_length = 255)]
    pub name: Option<String>,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Family {
    /// `name` or `name@version`.
    #[schema(max_length = 255)]
    pub plugin: String,
    /// At most 1 MiB.
    #[schema(value_type = Option<Value>)]
    pub config: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Entry {
    /// A type, or a pattern with `*`.
    #[serde(rename = "type")]
    #[schema(max_length = 255)]
    pub pattern: String,
    #[schema(max_length = 16_384)]
    pub description: Option<String>,
    #[schema(minimum = 1, maximum = 4_294_967_295_u32)]
    pub version: Option<u32>,
    #[schema(value_type = Option<Lifecycle>)]
    pub lifecycle: Option<String>,
    #[schema(max_length = 255)]
    pub family: Option<String>,
    pub opt_in: Option<bool>,
    /// A JSON Schema of at most 4 MiB.
    #[schema(value_type = Option<Value>)]
    pub schema: Option<Arc<RawValue>>,
    #[schema(schema_with = describe_identifiers)]
    pub identifiers: Vec<String>,
    #[schema(schema_with = describe_personal_data)]
    pub personal_data: Vec<String>,
    #[schema(schema_with = describe_subjects)]
    pub subjects: Vec<String>,
    #[schema(schema_with = describe_retracts)]
    pub retracts: Vec<String>,
}

impl Document {
    /// Parses a document that is being saved, in bounded memory, and checks its size limits.
    pub fn parse_json(text: &str) -> Result<Self> {
        limits::check_unparsed_text(text)?;
        let document: Self = json::parse_object(text)?;
        limits::check_limits(&document).map_err(|findings| build_catalogue_error(&findings))?;
        Ok(document)
    }
}

impl Entry {
    /// Returns `None` if `lifecycle` is invalid. The default is `final`.
    pub fn parse_lifecycle(&self) -> Option<Lifecycle> {
        match self.lifecycle.as_deref() {
            Some(name) => serde_json::from_value(name.into()).ok(),
            None => Some(Lifecycle::Final),
        }
    }

    pub(super) fn get_family_name(&self) -> &str {
        self.family.as_deref().unwrap_or(STANDARD_FAMILY)
    }
}

fn describe_string(max_chars: usize) -> ObjectBuilder {
    ObjectBuilder::new()
        .schema_type(Type::String)
        .max_length(Some(max_chars))
}

fn describe_strings(max_count: usize, max_chars: usize) -> Schema {
    ArrayBuilder::new()
        .items(describe_string(max_chars))
        .max_items(Some(max_count))
        .into()
}

fn describe_identifiers() -> Schema {
    describe_strings(MAX_IDENTIFIERS, MAX_PATH_CHARS)
}

fn describe_personal_data() -> Schema {
    describe_strings(MAX_PERSONAL_PATHS, MAX_PATH_CHARS)
}

fn describe_subjects() -> Schema {
    describe_strings(MAX_SUBJECT_PATHS, MAX_PATH_CHARS)
}

fn describe_retracts() -> Schema {
    describe_strings(MAX_RETRACTS, MAX_NAME_CHARS)
}

fn describe_families() -> Schema {
    let family = <Family as utoipa::PartialSchema>::schema();
    let names = describe_string(MAX_NAME_CHARS);
    let families = ObjectBuilder::new()
        .property_names(Some(names))
        .additional_properties(Some(family));
    families.max_properties(Some(MAX_FAMILIES)).into()
}
