//! The catalogue's limits, its schemas and its manifest.

mod generator;
mod limits;
mod lookups;
mod property;
mod schema_bounds;
mod schema_semantics;

use crate::harness::*;
use http::Method;
use serde_json::{Map, Value, json};
use std::fmt::Display;

/// Saves a catalogue whose one type, `t`, has `schema`.
async fn put_schema(api: &ApiClient, schema: impl Display) -> ApiResponse {
    api.send_request(
        Method::PUT,
        "/catalogue",
        format!(r#"{{"events": [{{"type": "t", "schema": {schema}}}]}}"#),
    )
    .await
}

/// Publishes a message of type `t` with `payload` as its verbatim JSON text.
async fn publish_text(api: &ApiClient, payload: impl Display) -> ApiResponse {
    api.send_request(
        Method::POST,
        "/messages",
        format!(r#"{{"type": "t", "payload": {payload}}}"#),
    )
    .await
}

/// A schema whose root refers to `d0`. `link` builds each definition from a reference to the next
/// one.
fn build_chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let get_reference = |index: usize| json!({"$ref": format!("#/$defs/d{index}")});
    let mut definitions: Map<_, _> = (0..length)
        .map(|index| (format!("d{index}"), link(get_reference(index + 1))))
        .collect();
    definitions.insert(format!("d{length}"), last);
    json!({"$ref": "#/$defs/d0", "$defs": definitions})
}

fn join_items<T: Display>(count: usize, make_item: impl Fn(usize) -> T) -> String {
    (0..count)
        .map(|index| make_item(index).to_string())
        .collect::<Vec<_>>()
        .join(",")
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(
        text.contains(expected),
        "expected `{expected}` in: {text:.1000}"
    );
}

#[track_caller]
fn assert_peak_memory_is_bounded(gateway: &Gateway) {
    // Only Linux has this file.
    let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", gateway.get_pid())) else {
        return;
    };
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    let peak_mib = line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10;
    println!("peak resident memory: {peak_mib} MiB");
    assert!(peak_mib < 512, "peak resident memory: {peak_mib} MiB");
}
