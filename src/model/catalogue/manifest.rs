//! The catalogue as an AsyncAPI 3 document, for the receivers of its events.

use super::{Catalogue, Entry, schema};
use crate::model::message::Lifecycle;
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};
use std::collections::{BTreeMap, BTreeSet};

/// The budget for making personal fields optional and translating `unevaluated*`, in all schemas
/// together.
const MAX_TRANSLATION_STEPS: usize = 50_000_000;

/// Messages are kept as text, which is exact for any number and much smaller than a tree.
type Messages = BTreeMap<String, Box<RawValue>>;

#[derive(Serialize)]
pub struct Manifest {
    asyncapi: &'static str,
    info: Value,
    channels: Value,
    operations: Value,
    components: Components,
}

#[derive(Serialize)]
struct Components {
    messages: Messages,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    name: &'a str,
    description: &'a str,
    content_type: &'static str,
    payload: Envelope,
    #[serde(rename = "x-personal-data")]
    personal_data: &'a [&'a str],
    #[serde(rename = "x-opt-in")]
    is_opt_in: bool,
    #[serde(rename = "x-retracts")]
    retracts: &'a [String],
}

#[derive(Serialize)]
struct Envelope {
    r#type: &'static str,
    required: [&'static str; 7],
    properties: EnvelopeProperties,
}

#[derive(Serialize)]
struct EnvelopeProperties {
    #[serde(flatten)]
    metadata: Value,
    payload: Box<RawValue>,
}

pub fn build_manifest(catalogue: &Catalogue, tenant_slug: &str) -> Manifest {
    let messages =
        schema::run_compiler(|| write_messages(catalogue)).expect("cannot start a thread");
    let mut references = Map::new();
    for key in messages.keys() {
        let reference = format!("#/components/messages/{key}");
        references.insert(key.clone(), json!({"$ref": reference}));
    }
    Manifest {
        asyncapi: "3.0.0",
        info: json!({
            "title": format!("Events of {tenant_slug}"),
            "version": catalogue.version.0.to_string(),
        }),
        channels: json!({"webhooks": {"address": null, "messages": references}}),
        operations: json!({
            "deliver": {"action": "send", "channel": {"$ref": "#/channels/webhooks"}},
        }),
        components: Components { messages },
    }
}

fn write_messages(catalogue: &Catalogue) -> Messages {
    let mut messages = Messages::new();
    let mut remaining_steps = MAX_TRANSLATION_STEPS;
    for (index, entry) in catalogue.document.events.iter().enumerate() {
        let mut key = schema::sanitize_key(&entry.pattern);
        while messages.contains_key(&key) {
            key += &format!("-{index}");
        }
        let message = write_message(catalogue, entry, &key, &mut remaining_steps);
        messages.insert(key, message);
    }
    messages
}

fn write_message(
    catalogue: &Catalogue,
    entry: &Entry,
    key: &str,
    remaining_steps: &mut usize,
) -> Box<RawValue> {
    let entries = &catalogue.document.events;
    let matching = catalogue.find_matching_indexes(&entry.pattern);
    let paths: BTreeSet<_> = matching
        .flat_map(|index| catalogue.collect_personal_paths(&entries[index]))
        .collect();
    let paths = Vec::from_iter(paths);
    let settings = catalogue
        .find_settings_index(&entry.pattern)
        .map(|index| &entries[index]);
    let properties = EnvelopeProperties {
        metadata: describe_metadata(&entry.pattern, settings.unwrap_or(&Entry::default())),
        payload: write_payload_schema(entry, &paths, key, remaining_steps),
    };
    let required = [
        "evt_id",
        "type",
        "version",
        "timestamp",
        "source_id",
        "lifecycle_state",
        "payload",
    ];
    schema::to_raw(&Message {
        name: &entry.pattern,
        description: entry.description.as_deref().unwrap_or_default(),
        content_type: "application/json",
        payload: Envelope {
            r#type: "object",
            required,
            properties,
        },
        personal_data: &paths,
        is_opt_in: catalogue.is_opt_in(&entry.pattern),
        retracts: &entry.retracts,
    })
}

fn write_payload_schema(
    entry: &Entry,
    paths: &[&str],
    key: &str,
    remaining_steps: &mut usize,
) -> Box<RawValue> {
    let Some(text) = &entry.schema else {
        return schema::to_raw(&json!({}));
    };
    let base = format!("#/components/messages/{key}/payload/properties/payload");
    schema::write_manifest_schema(text.get(), paths, &base, remaining_steps).unwrap_or_else(
        |error| {
            let description = format!("The stored schema cannot be used: {error}");
            schema::to_raw(&json!({"description": description}))
        },
    )
}

/// The schemas of the envelope's members besides `payload`.
fn describe_metadata(pattern: &str, settings: &Entry) -> Value {
    let string_schema = json!({"type": "string"});
    let type_schema = if pattern.contains('*') {
        string_schema.clone()
    } else {
        json!({"const": pattern})
    };
    let lifecycle = settings.parse_lifecycle().unwrap_or_default();
    let mut properties = json!({
        "evt_id": string_schema,
        "type": type_schema,
        "version": {"const": settings.version.unwrap_or(1)},
        "timestamp": {"type": "string", "format": "date-time"},
        "source_id": string_schema,
        "lifecycle_state": {"const": lifecycle},
        "is_replay": {"const": true},
        "request": {"type": "object", "properties": {"idempotency_key": string_schema}},
        "provider": {
            "type": "object",
            "required": ["headers"],
            "properties": {
                "headers": {"type": "object", "additionalProperties": string_schema},
                "query": string_schema,
            },
        },
    });
    if lifecycle == Lifecycle::Retracted {
        properties["supersedes"] = string_schema;
    }
    properties
}
