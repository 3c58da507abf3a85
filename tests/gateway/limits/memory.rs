//! Each input keeps the gateway under 512 MiB of resident memory while another tenant's publishes
//! succeed.

use super::*;
use futures_util::future::join_all;
use sqlx::{Connection, Executor, PgConnection, SqliteConnection};
use std::time::Duration;
use tokio::{io::AsyncWriteExt, net::TcpStream};

const MEMORY_CAP_MIB: usize = 512;

/// Runs `load` in the default tenant while a second tenant publishes.
async fn assert_bounded_beside_publishes(gateway: &Gateway, load: impl Future<Output = ()>) {
    let other_tenant = gateway.create_tenant("other").await;
    let publish_small_message = async || {
        other_tenant
            .send_post("/messages", json!({"type": "t", "payload": 1}))
            .await
            .expect_success()
    };
    let publisher = async {
        for _ in 0..10_000 {
            publish_small_message().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = load => {}
        () = publisher => panic!("the load did not finish"),
    }
    publish_small_message().await;
    assert_peak_is_under_cap(gateway);
}

fn assert_peak_is_under_cap(gateway: &Gateway) {
    let peak_mib = gateway.get_peak_memory_mib();
    eprintln!("peak resident memory: {peak_mib} MiB");
    assert!(peak_mib < MEMORY_CAP_MIB, "the peak was {peak_mib} MiB");
}

async fn start_upload(
    gateway: &Gateway,
    path: &str,
    declared_bytes: usize,
    body: &[u8],
) -> TcpStream {
    let mut stream = TcpStream::connect(gateway.url.trim_start_matches("http://"))
        .await
        .unwrap();
    let head = format!(
        "POST {path} HTTP/1.1\r\nx-gitlab-token: token\r\ncontent-length: {declared_bytes}\r\n\r\n"
    );
    _ = stream.write_all(head.as_bytes()).await;
    _ = stream.write_all(body).await;
    stream
}

#[tokio::test]
#[ignore = "needs a limit of 16,000 open files"]
async fn five_thousand_incomplete_uploads_use_bounded_memory() {
    let gateway = Gateway::start_default().await;
    let source = gateway
        .send_post(
            "/sources",
            json!({"name": "s", "plugin": "github", "secrets": ["s"]}),
        )
        .await
        .expect_success();
    let path = format!("/in/{}", expect_string(&source["id"]));
    let body = vec![b' '; 120_000];
    assert_bounded_beside_publishes(&gateway, async {
        let mut streams = Vec::new();
        for _ in 0..5000 {
            streams.push(start_upload(&gateway, &path, 130_000, &body).await);
        }
        // Each upload is refused only after the gateway has read its partial body.
        for stream in &mut streams {
            _ = stream.shutdown().await;
        }
        let count_refusals =
            async || gateway.list_all("/sources").await[0]["refusals"]["count"].take();
        wait_until("every upload to be refused", async || {
            (count_refusals().await == 5000).then_some(())
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn publishers_that_disconnect_during_a_database_stall_use_bounded_memory() {
    let gateway = Gateway::start_default().await;
    // A GitLab source checks only a token and this body is not JSON, so even a debug build ingests
    // it quickly.
    let source = gateway
        .send_post(
            "/sources",
            json!({"name": "s", "plugin": "gitlab", "secrets": ["token"]}),
        )
        .await
        .expect_success();
    let path = format!("/in/{}", expect_string(&source["id"]));
    let body = vec![b'x'; 16 * MIB];
    let hang_up_repeatedly = async || {
        for _ in 0..30 {
            let _stream = start_upload(&gateway, &path, body.len(), &body).await;
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
    };
    let load = join_all((0..4).map(|_| hang_up_repeatedly()));
    if let Database::Postgres(url) = &gateway.database {
        let mut connection = PgConnection::connect(url).await.unwrap();
        connection
            .execute("BEGIN; SELECT 1 FROM tenant_locks FOR UPDATE")
            .await
            .unwrap();
        load.await;
    } else {
        let url = format!(
            "sqlite:{}",
            gateway.get_data_directory().join("postern.db").display()
        );
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        connection.execute("BEGIN IMMEDIATE").await.unwrap();
        load.await;
    }
    let publish_small_message = async || {
        gateway
            .send_post("/messages", json!({"type": "t", "payload": 1}))
            .await
            .status
    };
    wait_until("a publish to succeed", async || {
        (publish_small_message().await == 202).then_some(())
    })
    .await;
    assert_peak_is_under_cap(&gateway);
}

#[tokio::test]
async fn listing_events_with_megabyte_transform_outputs_uses_bounded_memory() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-transform")
        .await
        .expect_success();
    let receiver = gateway
        .create_receiver(json!({"transform": {"plugin": "own", "config": "x".repeat(1_000_000)}}))
        .await;
    assert_bounded_beside_publishes(&gateway, async {
        let messages = vec![json!({"type": "t", "payload": {"do": "rewrite"}}); 150];
        gateway
            .send_post("/messages/batch", json!({"messages": messages}))
            .await
            .expect_success();
        receiver.wait_for_requests(150).await;
        let page = gateway
            .send_get(&receiver.get_endpoint_path("/events?limit=250"))
            .await;
        assert!(
            page.text.len() < 5 * MIB,
            "the page has {} bytes",
            page.text.len()
        );
        let bodies = collect_field(&page.expect_success()["data"], "body");
        assert_eq!(
            bodies
                .as_array()
                .unwrap()
                .iter()
                .filter(|body| body.is_string())
                .count(),
            4
        );
    })
    .await;
}

#[tokio::test]
#[ignore = "takes a minute in a debug build"]
async fn endpoints_with_a_thousand_subscriptions_each_use_bounded_memory() {
    let gateway = Gateway::start_default().await;
    assert_bounded_beside_publishes(&gateway, async {
        for endpoint in 0..761 {
            let subscriptions = (0..1000).map(|index| format!("type.{endpoint}.{index}"));
            let subscriptions = Vec::from_iter(subscriptions);
            let settings = json!({
                "url": "https://example.com",
                "paused": true,
                "subscriptions": subscriptions,
            });
            gateway
                .send_post("/webhooks", settings)
                .await
                .expect_success();
        }
        let published = gateway
            .send_post("/messages", json!({"type": "type.760.999", "payload": 1}))
            .await
            .expect_success();
        assert_eq!(published["events"].as_array().unwrap().len(), 1);
    })
    .await;
}

#[tokio::test]
async fn settings_of_twenty_mebibytes_are_refused_in_bounded_memory() {
    let gateway = Gateway::start_default().await;
    let long_text = "x".repeat(20 * MIB);
    let requests = [
        (
            "/webhooks",
            json!({
                "url": "https://example.com",
                "transform": {"plugin": "cloudevents", "config": long_text},
            }),
        ),
        ("/keys", json!({"scopes": vec!["read"; 2_000_000]})),
    ];
    assert_bounded_beside_publishes(&gateway, async {
        for (path, body) in requests {
            gateway
                .send_post(path, body)
                .await
                .expect_problem(413, "BODY_TOO_LARGE");
        }
        for path in ["/messages", "/catalogue/previews"] {
            let response = gateway.send_post(path, json!({&long_text: 1})).await;
            assert!(
                response
                    .expect_problem(422, "VALIDATION_FAILED")
                    .contains("unknown field")
            );
            assert!(
                response.text.len() < 4096,
                "the refusal has {} bytes",
                response.text.len()
            );
        }
    })
    .await;
}

#[tokio::test]
async fn unread_large_responses_use_bounded_memory() {
    let gateway = Gateway::start_default().await;
    let message_id = gateway
        .send_post(
            "/messages",
            json!({"type": "t", "payload": "x".repeat(20 * MIB)}),
        )
        .await
        .expect_success()["id"]
        .take();
    let request = format!(
        "GET /api/v2/messages/{} HTTP/1.1\r\nauthorization: Bearer {ADMIN_KEY}\r\n\r\n",
        expect_string(&message_id)
    );
    assert_bounded_beside_publishes(&gateway, async {
        let mut streams = Vec::new();
        for _ in 0..30 {
            streams.push(
                TcpStream::connect(gateway.url.trim_start_matches("http://"))
                    .await
                    .unwrap(),
            );
            streams
                .last_mut()
                .unwrap()
                .write_all(request.as_bytes())
                .await
                .unwrap();
        }
        // Each connection receives the start of its response, or of an error response after 20 s.
        join_all(streams.iter().map(TcpStream::readable)).await;
    })
    .await;
}

#[tokio::test]
async fn lists_of_millions_of_entries_are_refused_in_bounded_memory() {
    let gateway = Gateway::start_default().await;
    let names = vec!["a"; 6_000_000];
    let peak_before = gateway.get_peak_memory_mib();
    for (path, body) in [
        (
            "/messages",
            json!({"type": "t", "payload": 1, "consumers": names}),
        ),
        ("/messages/batch", json!({"messages": names})),
        ("/chains/1/reorgs", json!({"removedBlocks": names})),
    ] {
        gateway
            .send_post(path, body)
            .await
            .expect_problem(422, "VALIDATION_FAILED");
    }
    let growth_mib = gateway.get_peak_memory_mib() - peak_before;
    assert!(growth_mib < 100, "memory grew by {growth_mib} MiB");
}
