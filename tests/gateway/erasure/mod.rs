//! Erasure by subject.

mod api;
mod copies;
mod deliveries;
mod index;

use crate::{consent::build_fat_settings, harness::*};
use serde_json::{Value, json};

const ORDER: &str = "order.placed";

fn build_catalogue(subjects: &[&str]) -> Value {
    json!({"events": [{"type": ORDER, "personalData": ["customer.email"], "subjects": subjects}]})
}

async fn start_order_gateway() -> Gateway {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(build_catalogue(&["customer.id"]))
        .await;
    gateway
}

fn build_fat_order(customer: &str) -> Value {
    json!({"customer": {"id": customer, "email": format!("{customer}@example.com")}, "total": 5})
}

fn build_thin_order(customer: &str) -> Value {
    json!({"customer": {"id": customer}, "total": 5})
}

/// Creates an endpoint that has acknowledged every personal field.
async fn create_fat_receiver(api: &ApiClient, settings: Value) -> Receiver {
    let receiver = api.create_receiver(settings).await;
    let consent = api
        .send_get(&receiver.get_endpoint_path("/consent"))
        .await
        .expect_success();
    api.update_endpoint(&receiver, build_fat_settings(&consent["fields"]))
        .await;
    receiver
}

/// Returns the message's id.
async fn publish_payload(api: &ApiClient, event_type: &str, payload: Value) -> String {
    let message = json!({"type": event_type, "payload": payload});
    expect_string(&api.send_post("/messages", message).await.expect_success()["id"])
}

async fn publish_orders(api: &ApiClient, payloads: impl Iterator<Item = Value>) {
    let messages =
        Vec::from_iter(payloads.map(|payload| json!({"type": ORDER, "payload": payload})));
    for batch in messages.chunks(1000) {
        api.send_post("/messages/batch", json!({"messages": batch}))
            .await
            .expect_success();
    }
}

async fn get_message(api: &ApiClient, id: &str) -> Value {
    api.send_get(&format!("/messages/{id}"))
        .await
        .expect_success()
}

async fn wait_for_erasure(api: &ApiClient, id: &str) -> Value {
    wait_until("the erasure to finish", async || {
        let erasure = api
            .send_get(&format!("/erasures/{id}"))
            .await
            .expect_success();
        (erasure["state"] == "done").then_some(erasure)
    })
    .await
}

/// Starts an erasure, and returns it once it has finished.
async fn run_erasure(api: &ApiClient, request: Value) -> Value {
    let response = api.send_post("/erasures", request).await;
    assert_eq!(response.status, 202, "{}", response.text);
    wait_for_erasure(api, &expect_string(&response.json["id"])).await
}

/// Erases the personal data of `subject`, and returns `messagesErased`.
async fn erase_subject(api: &ApiClient, subject: impl Into<Value>) -> Value {
    run_erasure(api, json!({"subject": subject.into()})).await["messagesErased"].take()
}

async fn count_rows(gateway: &Gateway, table: &str) -> usize {
    let query = format!("SELECT 'row' FROM {table}");
    gateway
        .database
        .run_query(&gateway.get_data_directory(), &query)
        .await
        .len()
}

async fn wait_for_row_count(gateway: &Gateway, table: &str, expected: usize) {
    wait_until(&format!("{expected} rows in {table}"), async || {
        (count_rows(gateway, table).await == expected).then_some(())
    })
    .await;
}

async fn resend_event(api: &ApiClient, id: &str) {
    let response = api
        .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
        .await;
    assert_eq!(response.expect_success()["scheduled"], true);
}

async fn wait_for_payload(receiver: &Receiver, request_number: usize) -> Value {
    receiver
        .wait_for_nth_request(request_number)
        .await
        .parse_json()["payload"]
        .take()
}
