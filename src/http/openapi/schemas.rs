//! Derives schemas from those that `utoipa` generates.

use serde_json::{Map, Value, json};

/// By name.
pub type Schemas = Map<String, Value>;

fn resolve_reference<'a>(schema: &'a Value, schemas: &'a Schemas) -> &'a Value {
    schema["$ref"]
        .as_str()
        .and_then(|path| schemas.get(path.rsplit('/').next()?))
        .unwrap_or(schema)
}

pub fn build_page_schema(array: &Value) -> Value {
    json!({
        "type": "object",
        "required": ["data"],
        "properties": {"data": array, "nextCursor": {"type": ["string", "null"]}},
    })
}

/// The schema of a JSON Merge Patch: at every depth a member is optional, and may be null unless it
/// is required.
pub fn build_patch_schema(schema: &Value, schemas: &Schemas) -> Value {
    let mut patch = resolve_reference(schema, schemas).clone();
    let Some(keywords) = patch.as_object_mut() else {
        return patch;
    };
    let required = keywords.remove("required").unwrap_or_default();
    let allow_null = |schema: Value| json!({"anyOf": [schema, {"type": "null"}]});
    for (name, member) in keywords
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
    {
        let is_required = required
            .as_array()
            .is_some_and(|names| names.iter().any(|other| other == name));
        let member_patch = build_patch_schema(member, schemas);
        *member = if is_required {
            member_patch
        } else {
            allow_null(member_patch)
        };
    }
    if let Some(values) = keywords
        .get_mut("additionalProperties")
        .filter(|values| values.is_object())
    {
        *values = allow_null(values.take());
    }
    for alternative in keywords
        .get_mut("oneOf")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        *alternative = build_patch_schema(alternative, schemas);
    }
    patch
}

/// A struct with a flattened field is generated as `allOf`, in which a closed part would forbid the
/// others' members.
pub fn merge_flattened_parts(schemas: &mut Schemas) {
    let unmerged = schemas.clone();
    for schema in schemas.values_mut() {
        let Some(Value::Array(parts)) = schema
            .as_object_mut()
            .and_then(|schema| schema.remove("allOf"))
        else {
            continue;
        };
        let mut properties = Map::new();
        let mut required = Vec::new();
        for part in parts.iter().map(|part| resolve_reference(part, &unmerged)) {
            properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
            required.extend(part["required"].as_array().cloned().unwrap_or_default());
        }
        schema["type"] = "object".into();
        schema["properties"] = properties.into();
        schema["required"] = required.into();
    }
}
