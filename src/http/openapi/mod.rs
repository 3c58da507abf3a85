//! Completes the OpenAPI document that the handlers' attributes describe with what all routes
//! share, so that no handler repeats it:
//!
//! - The path's parameters, `Postern-Tenant`, `Idempotency-Key` on a `POST`, the tag and the
//!   problem response.
//! - A response that is declared as an array is a page of that type.
//! - The body of a `PATCH` is a JSON Merge Patch of the declared type.

mod parameters;
mod schemas;

use super::{error::Problem, v2::PATH_PREFIX};
use crate::model::json::to_value;
use http::StatusCode;
use schemas::{Schemas, build_page_schema, build_patch_schema, merge_flattened_parts};
use serde_json::{Value, json};
use utoipa::{PartialSchema, openapi::OpenApi};

const JSON_SCHEMA_POINTER: &str = "/content/application~1json/schema";

pub fn build_document(api: &OpenApi) -> Value {
    let mut schemas: Schemas = api
        .components
        .iter()
        .flat_map(|components| &components.schemas)
        .map(|(name, schema)| (name.clone(), to_value(schema)))
        .collect();
    schemas.insert("Problem".into(), to_value(&Problem::schema()));
    let mut paths = to_value(&api.paths);
    for (path, item) in paths.as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            complete_operation(path, method, operation, &schemas);
        }
    }
    merge_flattened_parts(&mut schemas);
    add_public_routes(&mut paths);
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Postern",
            "version": env!("CARGO_PKG_VERSION"),
            "license": {"name": "MIT", "identifier": "MIT"},
        },
        "security": [{"key": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    })
}

fn complete_operation(path: &str, method: &str, operation: &mut Value, schemas: &Schemas) {
    operation["tags"] = json!([path.trim_start_matches(PATH_PREFIX).split('/').nth(1)]);
    operation["parameters"] =
        parameters::complete_parameters(path, method, &operation["parameters"]);
    if method == "patch"
        && let Some(schema) = operation["requestBody"].pointer_mut(JSON_SCHEMA_POINTER)
    {
        *schema = build_patch_schema(schema, schemas);
    }
    for (status, response) in operation["responses"].as_object_mut().into_iter().flatten() {
        response["description"] = json!(
            status
                .parse()
                .ok()
                .and_then(|status: StatusCode| status.canonical_reason())
        );
        match response.pointer_mut(JSON_SCHEMA_POINTER) {
            Some(schema) if schema["type"] == "array" => *schema = build_page_schema(schema),
            Some(_) => {}
            None => response["content"] = json!({}),
        }
    }
    operation["responses"]["default"] = json!({
        "description": "A problem.",
        "content": {
            "application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}},
        },
    });
}

/// The routes outside `/api/v2`.
fn add_public_routes(paths: &mut Value) {
    let build_operation = |summary| {
        let responses =
            json!({"200": {"description": "OK"}, "default": {"description": "A problem."}});
        json!({"summary": summary, "security": [], "responses": responses})
    };
    paths["/healthz"]["get"] = build_operation("Whether the process is alive");
    paths["/readyz"]["get"] = build_operation("Whether it can accept and deliver");
    paths["/openapi.json"]["get"] = build_operation("This document");
    paths["/.well-known/jwks.json"]["get"] = build_operation("The keys that sign attestations");
    paths["/metrics"]["get"] =
        build_operation("Prometheus metrics, for the admin key or the scope `metrics`");
    paths["/metrics"]["get"]["security"] = json!([{"key": []}]);
    paths["/in/{id}"] = json!({
        "parameters": [parameters::build_path_parameter("id")],
        "get": build_operation("Receive a provider's GET callback"),
        "post": build_operation("Receive a provider's webhook"),
    });
}
