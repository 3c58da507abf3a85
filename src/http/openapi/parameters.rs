//! Describes the parameters of operations.

use crate::{http::extract::Query, model::etag::Precondition};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use utoipa::{
    IntoParams, ToSchema,
    openapi::{
        Object, RefOr, Schema, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
    },
};

/// One parameter for each field of `T`, ordered by name.
impl<T: ToSchema> IntoParams for Query<T> {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let RefOr::T(Schema::Object(object)) = T::schema() else {
            return Vec::new();
        };
        let build_parameter = |(name, schema)| {
            ParameterBuilder::new()
                .name(name)
                .parameter_in(ParameterIn::Query)
                .schema(Some(schema))
                .build()
        };
        BTreeMap::from_iter(object.properties)
            .into_iter()
            .map(build_parameter)
            .collect()
    }
}

impl IntoParams for Precondition {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![build_header(
            "If-Match",
            "The `ETag` that was read. If it is stale, the response is 412.",
        )]
    }
}

fn build_header(name: &str, description: &str) -> Parameter {
    let builder = ParameterBuilder::new()
        .name(name)
        .parameter_in(ParameterIn::Header);
    builder
        .description(Some(description))
        .schema(Some(Object::with_type(Type::String)))
        .build()
}

pub fn build_path_parameter(name: &str) -> Value {
    json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}})
}

/// Adds the path's parameters and the shared headers to the `declared` parameters.
pub fn complete_parameters(path: &str, method: &str, declared: &Value) -> Value {
    let (mut optional, headers): (Vec<_>, Vec<_>) = declared
        .as_array()
        .into_iter()
        .flatten()
        .cloned()
        .partition(|parameter| parameter["in"] == "query");
    optional.push(json!(build_header(
        "Postern-Tenant",
        "The tenant in which the admin key acts."
    )));
    if method == "post" {
        optional.push(json!(build_header(
            "Idempotency-Key",
            "A repeat within 24 hours gets the first answer."
        )));
    }
    optional.extend(headers);
    for parameter in optional.iter_mut().filter_map(Value::as_object_mut) {
        // False is the default.
        parameter.remove("required");
    }
    let path_names = path
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    path_names
        .map(build_path_parameter)
        .chain(optional)
        .collect()
}
