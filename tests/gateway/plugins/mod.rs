//! Plugins that users write. The guests named `test-*` are built from `plugins/testing`.

mod authoring;
mod filter;
mod hostile;
mod sources;
mod toolchains;
mod transforms;
mod uploads;

use crate::harness::*;
use http::Method;
use serde_json::{Value, json};
use std::path::Path;
use tokio::process::Command;

const PLUGINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/plugins");

fn get_component_path(name: &str) -> String {
    format!("{PLUGINS}/dist/{name}.wasm")
}

fn read_component(name: &str) -> Vec<u8> {
    std::fs::read(get_component_path(name)).unwrap()
}

async fn upload_component(api: &ApiClient, name: &str, bytes: Vec<u8>) -> ApiResponse {
    api.send_request(Method::PUT, &format!("/plugins/{name}"), bytes)
        .await
}

/// Assigns every event type to `family`, with `email` as its personal field.
async fn set_family(api: &ApiClient, family: Value) -> ApiResponse {
    let events = json!([{"type": "*", "family": "own", "personalData": ["email"]}]);
    api.send_put(
        "/catalogue",
        json!({"families": {"own": family}, "events": events}),
    )
    .await
}

/// Starts a gateway that uses the test family, uploaded as `mine`, for every event type.
async fn start_with_test_family() -> (Gateway, Receiver) {
    let gateway = Gateway::start_default().await;
    upload_component(&gateway, "mine", read_component("test-family"))
        .await
        .expect_success();
    set_family(&gateway, json!({"plugin": "mine"}))
        .await
        .expect_success();
    let receiver = gateway.create_receiver(json!({})).await;
    (gateway, receiver)
}

async fn try_publish(api: &ApiClient, payload: Value) -> ApiResponse {
    api.send_post(
        "/messages",
        json!({"type": "order.placed", "payload": payload}),
    )
    .await
}

#[track_caller]
fn assert_contains(text: impl AsRef<str>, expected: &str) {
    assert!(
        text.as_ref().contains(expected),
        "{expected:?} is not in:\n{}",
        text.as_ref()
    );
}

fn build_plugin_command(directory: &Path, args: &[&str]) -> Command {
    let mut command = build_postern_command();
    command.current_dir(directory).arg("plugin").args(args);
    command
}

/// Runs `command`, asserts that its exit status matches `expects_success`, and returns stdout
/// followed by stderr.
async fn run_and_capture(mut command: Command, expects_success: bool) -> String {
    let output = command.output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.success(), expects_success, "{text}");
    text
}
