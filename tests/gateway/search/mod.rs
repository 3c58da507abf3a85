//! List filters and the search index.

mod model;
mod source_ids;

use crate::{evidence::build_receipt, harness::*};
use serde_json::{Value, json};

/// More than one segment's worth, if none has an event.
const INDEXED_MESSAGE_COUNT: usize = 1100;
const INDEX_TABLES: [&str; 4] = [
    "search_segments",
    "search_postings",
    "search_types",
    "search_changes",
];
const FREQUENT_SWEEPS: (&str, &str) = ("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.2");

async fn publish_all(api: &ApiClient, messages: Vec<Value>) {
    for batch in messages.chunks(500) {
        api.send_post("/messages/batch", json!({"messages": batch}))
            .await
            .expect_success();
    }
}

async fn count_rows(gateway: &Gateway, table: &str) -> usize {
    let (directory, query) = (
        gateway.get_data_directory(),
        format!("SELECT 'x' FROM {table}"),
    );
    gateway.database.run_query(&directory, &query).await.len()
}

async fn wait_until_empty(gateway: &Gateway, table: &str) {
    wait_until(&format!("{table} to be empty"), async || {
        (count_rows(gateway, table).await == 0).then_some(())
    })
    .await;
}

async fn wait_for_segments(gateway: &Gateway, segment_count: usize) {
    wait_until(&format!("{segment_count} segments"), async || {
        (count_rows(gateway, "search_segments").await >= segment_count).then_some(())
    })
    .await;
}

/// Publishes enough messages of the type `filler` that the earlier ones get indexed.
async fn fill_segment(gateway: &Gateway, api: &ApiClient) {
    let segment_count = count_rows(gateway, "search_segments").await;
    let message = json!({"type": "filler", "consumers": ["filler"], "payload": 1});
    publish_all(api, vec![message; INDEXED_MESSAGE_COUNT]).await;
    wait_for_segments(gateway, segment_count + 1).await;
}

async fn list_field(api: &ApiClient, path: &str, field: &str) -> Value {
    collect_field(&api.list_all(path).await, field)
}

#[tokio::test]
async fn retention_and_a_tenants_deletion_remove_its_index() {
    let gateway = Gateway::start_with_env(&[FREQUENT_SWEEPS]).await;
    fill_segment(&gateway, &gateway).await;
    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    for table in INDEX_TABLES {
        wait_until_empty(&gateway, table).await;
    }

    let other = gateway.create_tenant("other").await;
    fill_segment(&gateway, &other).await;
    assert_eq!(gateway.list_all("/messages?type=filler").await, json!([]));
    gateway.send_delete("/tenants/other").await.expect_success();
    for table in INDEX_TABLES {
        wait_until_empty(&gateway, table).await;
    }
}

#[tokio::test]
async fn every_consumer_of_large_audiences_is_indexed_without_its_name() {
    let gateway = Gateway::start_default().await;
    let consumers = Vec::from_iter((0..10_000).map(|index| format!("customer-{index}")));
    let message = json!({"type": "wide", "consumers": consumers, "payload": 1});
    for _ in 0..28 {
        publish_all(&gateway, vec![message.clone()]).await;
    }
    fill_segment(&gateway, &gateway).await;
    // The first segment ends early, after 27 messages.
    wait_for_segments(&gateway, 2).await;
    let found = list_field(&gateway, "/messages?consumer=customer-9999", "type").await;
    assert_eq!(found, json!(vec!["wide"; 28]));
    let tables = gateway.find_tables_containing("customer-").await;
    assert!(
        !tables.iter().any(|table| table.starts_with("search_")),
        "{tables:?}"
    );
}

#[tokio::test]
async fn the_indexer_passes_a_message_that_cannot_be_decoded() {
    let gateway = Gateway::start_default().await;
    let build_message = |name| json!({"type": name, "consumers": ["acme"], "payload": 1});
    publish_all(&gateway, ["damaged", "intact"].map(build_message).into()).await;
    let statement = "UPDATE messages SET details = payload WHERE type = 'damaged'";
    let directory = gateway.get_data_directory();
    gateway.database.run_query(&directory, statement).await;
    fill_segment(&gateway, &gateway).await;
    let found = list_field(&gateway, "/messages?consumer=acme", "type").await;
    assert_eq!(found, json!(["intact"]));
}

#[tokio::test]
async fn an_endpoints_receipts_are_listed_only_for_its_tenant_and_consumer() {
    let gateway = Gateway::start_default().await;
    let mut receivers = Vec::new();
    for consumer in ["acme", "globex"] {
        let settings = json!({"consumer": consumer, "counterSignedReceipts": true});
        receivers.push(gateway.create_receiver(settings).await);
    }
    let message = json!({"type": "t", "consumers": ["*"], "payload": 1});
    publish_all(&gateway, vec![message]).await;
    for receiver in &receivers {
        let receipt = build_receipt(&receiver.secret, &receiver.wait_for_nth_request(1).await);
        let response = gateway.send_post("/webhook-receipts", json!(receipt)).await;
        response.expect_success();
    }
    let acme = (gateway.create_key(json!({"scopes": ["manage"], "consumer": "acme"}))).await;
    let other_tenant = gateway.create_tenant("other").await;
    for (api, receiver, is_visible) in [
        (&gateway.api, &receivers[1], true),
        (&acme, &receivers[0], true),
        (&acme, &receivers[1], false),
        (&other_tenant, &receivers[0], false),
    ] {
        let endpoint = format!("endpointId={}", receiver.id);
        let event = format!("evtId={}", receiver.get_event_ids()[0]);
        for query in [format!("{endpoint}&{event}"), endpoint, event] {
            let found = list_field(api, &format!("/webhook-receipts?{query}"), "endpointId").await;
            let expected = Vec::from_iter(is_visible.then_some(&receiver.id));
            assert_eq!(found, json!(expected), "{query}");
        }
    }
}

#[tokio::test]
async fn the_cli_filters_and_shows_messages() {
    let gateway = Gateway::start_default().await;
    let build_message = |(event_type, consumer)| json!({"type": event_type, "consumers": [consumer], "sourceId": "7", "payload": consumer});
    let messages = [
        ("order.paid", "acme"),
        ("order.sent", "globex"),
        ("user.new", "acme"),
    ];
    publish_all(&gateway, messages.map(build_message).into()).await;
    let run_command = async |command_line: &str| {
        let args = Vec::from_iter(command_line.split(' '));
        let output = gateway.build_command(&args).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let filters = "--type order.* --consumer acme --status unrouted --source-id 7";
    let listed = run_command(&format!("message list --json {filters}")).await;
    assert_eq!(collect_field(&listed, "type"), json!(["order.paid"]));
    let id = expect_string(&listed[0]["id"]);
    let shown = run_command(&format!("message get --json {id}")).await;
    assert_eq!(shown["payload"], "acme");
}
