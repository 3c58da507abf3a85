//! A slow or silently broken network between the gateway and PostgreSQL.

use super::*;
use crate::cluster::proxy::Proxy;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_24_mib_message_crosses_a_slow_link() {
    let proxy = Proxy::start_server(&Database::create_empty_postgres().await).await;
    let mut gateway = Gateway::start_on_database(Database::Postgres(proxy.url.clone()), &[]).await;
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    // 40 Mbit/s, so that each transfer outlasts the 4 s timeout by a margin.
    proxy.limit_bandwidth(5_000_000);
    let payload = json!("x".repeat(24 << 20));
    let response = gateway
        .send_post("/messages", json!({"type": "t", "payload": payload}))
        .await;
    assert_eq!(response.status, 202, "{}", response.text);

    let message_path = format!("/messages/{}", expect_string(&response.json["id"]));
    let stored = gateway.send_get(&message_path).await.expect_success();
    assert!(stored["payload"] == payload, "the stored payload differs");
    // After a restart the delivery must read the payload from the database. As behind a pooler,
    // that read is then a transaction, to which the server's idle timeout applies.
    gateway.env.insert(
        "POSTERN_DATABASE_URL".into(),
        format!("{}?pool_mode=transaction", proxy.url),
    );
    gateway.restart_process().await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    assert!(
        receiver.wait_for_nth_request(1).await.parse_json()["payload"] == payload,
        "the delivered payload differs"
    );
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&receiver).await, "attempts"),
        json!([1])
    );
    gateway
        .send_delete(&format!("{message_path}/payload"))
        .await
        .expect_success();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn listen_and_publishing_recover_after_a_silent_failover() {
    let url = Database::create_empty_postgres().await;
    let proxy = Proxy::start_server(&url).await;
    let gateway = Gateway::start_on_database(Database::Postgres(proxy.url.clone()), &[]).await;
    let wait_for_listener = async || {
        wait_until("a LISTEN", async || {
            (proxy.count_listens() > 0).then_some(())
        })
        .await
    };
    wait_for_listener().await;

    proxy.silence_open_connections();
    wait_for_listener().await;
    let message = json!({"type": "t", "payload": 1});
    wait_until("a publish", async || {
        (gateway.send_post("/messages", message.clone()).await.status == 202).then_some(())
    })
    .await;
}
