//! Several nodes on one PostgreSQL database.

use super::{get_root_path, read_shard_count, start_nodes, wait_until_balanced, wait_until_ready};
use crate::harness::*;
use postern_receiver::Verifier;
use serde_json::json;
use std::process::Stdio;

/// Creates enough receivers that each node almost certainly owns the endpoint of one.
async fn create_receivers(node: &ApiClient, settings: serde_json::Value) -> Vec<Receiver> {
    futures_util::future::join_all((0..12).map(|_| node.create_receiver(settings.clone()))).await
}

/// Publishes through the nodes round-robin, and asserts that every receiver gets exactly those
/// messages in order.
async fn assert_ordered_delivery(nodes: &[Gateway], receivers: &[Receiver]) {
    let before = receivers[0].received_requests().len();
    let count = nodes.len() * 4;
    for (number, node) in nodes.iter().cycle().take(count).enumerate() {
        node.publish_message("step", json!(number)).await;
    }
    for receiver in receivers {
        let requests = receiver.wait_for_requests(before + count).await;
        let payloads = Vec::from_iter(
            requests[before..]
                .iter()
                .map(|request| request.parse_json()["payload"].take()),
        );
        assert_eq!(json!(payloads), json!(Vec::from_iter(0..count)));
        nodes[0].wait_until_drained(receiver).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_together_share_the_work_and_rebalance() {
    // No lease expires within `WAIT_TIMEOUT`, so only a handover can move a shard.
    let url = Database::create_empty_postgres().await;
    let env = [("POSTERN_LEASE_SECONDS", "600")];
    let mut nodes = start_nodes::<3>(&url, &env).await;
    wait_until_balanced(&nodes).await;
    assert_eq!(
        collect_field(&nodes[1].list_all("/tenants").await, "slug"),
        json!(["default"])
    );
    let receivers = create_receivers(&nodes[0], json!({})).await;
    assert_ordered_delivery(&nodes, &receivers).await;

    nodes[2].stop_process().await;
    wait_until_balanced(&nodes[..2]).await;
    assert_ordered_delivery(&nodes[..2], &receivers).await;
    nodes[2].start_process().await;
    assert_ordered_delivery(&nodes, &receivers).await;
    wait_until_balanced(&nodes).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_killed_nodes_request_is_repeated_by_another_node_with_the_same_id() {
    let url = Database::create_empty_postgres().await;
    let [mut first] = start_nodes(&url, &[]).await;
    let receiver = first.create_receiver(json!({})).await;
    let _gate = receiver.hold_requests(200);
    let id = first.publish_message("step", json!(1)).await;
    receiver.wait_for_nth_request(1).await;
    let [second] = start_nodes(&url, &[]).await;
    first.kill_process().await;
    receiver.set_statuses([200]);
    assert_eq!(
        second.wait_for_event_state(&id, "delivered").await["attempts"],
        1
    );
    assert_eq!(receiver.get_event_ids(), [&*id, &*id]);
    wait_until("the remaining node to lease every shard", async || {
        (read_shard_count(&second).await == 64).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_change_on_one_node_applies_to_the_next_publish_on_another() {
    let [one, other] = start_nodes(&Database::create_empty_postgres().await, &[]).await;
    other
        .send_post("/messages", json!({"type": "warm", "payload": 0}))
        .await
        .expect_success();
    let receiver = one.create_receiver(json!({})).await;
    for round in 0..10 {
        let (hidden, kept) = if round % 2 == 0 {
            ("a", "b")
        } else {
            ("b", "a")
        };
        one.put_catalogue(json!({"events": [{"type": "step", "personalData": [hidden]}]}))
            .await;
        let id = other.publish_message("step", json!({"a": 1, "b": 1})).await;
        assert_eq!(
            receiver.wait_for_nth_request(round + 1).await.parse_json()["payload"],
            json!({kept: 1})
        );
        one.wait_for_event_state(&id, "delivered").await;
    }
    one.update_endpoint(&receiver, json!({"disabled": true}))
        .await;
    assert_eq!(
        other
            .send_post("/messages", json!({"type": "step", "payload": {}}))
            .await
            .expect_success()["events"],
        json!([])
    );

    let key = one
        .send_post("/keys", json!({"scopes": ["read"]}))
        .await
        .expect_success();
    let reader = ApiClient {
        key: expect_string(&key["key"]),
        ..other.api.clone()
    };
    reader.send_get("/webhooks").await.expect_success();
    one.send_delete(&format!("/keys/{}", expect_string(&key["id"])))
        .await
        .expect_success();
    wait_until("the key to be refused", async || {
        (reader.send_get("/webhooks").await.status == 401).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_new_url_applies_to_workers_in_backoff_on_other_nodes() {
    let nodes = start_nodes::<2>(&Database::create_empty_postgres().await, &[]).await;
    wait_until_balanced(&nodes).await;
    let receivers = create_receivers(&nodes[0], json!({"retry": {"baseSeconds": 3600}})).await;
    for receiver in &receivers {
        receiver.set_statuses([503]);
    }
    let events = nodes[0]
        .send_post("/messages", json!({"type": "step", "payload": 1}))
        .await
        .expect_success()["events"]
        .take();
    let new_receiver = Receiver::start_server().await;
    for event in events.as_array().unwrap() {
        nodes[0]
            .wait_for_event_state(&expect_string(&event["evtId"]), "retry_scheduled")
            .await;
        nodes[0]
            .send_patch(
                &format!("/webhooks/{}", expect_string(&event["endpointId"])),
                json!({"url": new_receiver.url}),
            )
            .await
            .expect_success();
    }
    assert_eq!(
        new_receiver.wait_for_requests(receivers.len()).await.len(),
        receivers.len()
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_node_accepts_a_receipt_while_the_request_is_in_flight() {
    let nodes = start_nodes::<2>(&Database::create_empty_postgres().await, &[]).await;
    wait_until_balanced(&nodes).await;
    let receiver = nodes[0]
        .create_receiver(json!({"counterSignedReceipts": true, "timeoutSeconds": 30}))
        .await;
    let gate = receiver.hold_requests(200);
    let verifier = Verifier::new([receiver.secret.parse().unwrap()]);
    for (number, node) in (1..).zip(&nodes) {
        let id = nodes[0].publish_message("step", json!(number)).await;
        let request = receiver.wait_for_nth_request(number).await;
        let receipt = verifier
            .verify(&request.headers, &request.body)
            .unwrap()
            .receipt()
            .unwrap();
        node.send_post("/webhook-receipts", json!(receipt))
            .await
            .expect_success();
        gate.add_permits(1);
        assert_eq!(
            node.wait_for_event_state(&id, "delivered").await["attempts"],
            1
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rate_limit_counts_across_nodes() {
    let nodes = start_nodes::<2>(&Database::create_empty_postgres().await, &[]).await;
    wait_until_balanced(&nodes).await;
    let receiver = nodes[0]
        .create_receiver(json!({"ordering": "none", "rateLimitPerSecond": 0.001}))
        .await;
    let first = nodes[0].publish_message("step", json!(1)).await;
    nodes[0].wait_for_event_state(&first, "delivered").await;
    let second = nodes[1].publish_message("step", json!(2)).await;
    for node in &nodes {
        node.wait_for_event_field(&second, "waitingFor", "rate_limit")
            .await;
    }
    assert_eq!(receiver.get_event_ids(), [&*first]);
    nodes[1]
        .update_endpoint(&receiver, json!({"rateLimitPerSecond": 1000}))
        .await;
    nodes[0].wait_until_drained(&receiver).await;
    assert_eq!(receiver.get_event_ids(), [first, second]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_replay_limit_counts_across_nodes() {
    let nodes = start_nodes::<2>(&Database::create_empty_postgres().await, &[]).await;
    let receiver = nodes[0].create_receiver(json!({})).await;
    let id = nodes[1].publish_message("step", json!(1)).await;
    let path = receiver.get_endpoint_path("/replays");
    let replays = nodes
        .iter()
        .cycle()
        .take(14)
        .map(|node| node.send_post(&path, json!({"evtId": id})));
    let (started, refused): (Vec<_>, Vec<_>) = futures_util::future::join_all(replays)
        .await
        .into_iter()
        .partition(|response| response.status == 202);
    assert_eq!(started.len(), 10);
    for response in &refused {
        response.expect_problem(429, "WEBHOOK_REPLAY_RATE_LIMITED");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn nodes_work_behind_pgbouncer_in_transaction_mode() {
    let cluster = PostgresCluster::start_server();
    let directory = tempfile::tempdir().unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    // With round-robin over fewer server connections than clients, a client's transactions use
    // different connections.
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 20\n\
         server_round_robin = 1\n",
        cluster.port
    );
    std::fs::write(directory.path().join("pgbouncer.ini"), settings).unwrap();
    let mut command = tokio::process::Command::from(PostgresCluster::build_shell_command(
        directory.path(),
        "PATH=$PATH:/usr/sbin exec pgbouncer pgbouncer.ini",
    ));
    let mut pgbouncer = command
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    wait_until("PgBouncer to listen", async || {
        assert!(
            pgbouncer.try_wait().unwrap().is_none(),
            "PgBouncer did not start: is it installed?"
        );
        tokio::net::TcpStream::connect(("127.0.0.1", port))
            .await
            .ok()
    })
    .await;

    let url = format!("postgres://postgres@127.0.0.1:{port}/postgres?statement-cache-capacity=0");
    let mut nodes = start_nodes::<2>(&url, &[]).await;
    wait_until_balanced(&nodes).await;
    let receivers = create_receivers(&nodes[0], json!({})).await;
    assert_ordered_delivery(&nodes, &receivers).await;
    nodes[1].stop_process().await;
    assert_ordered_delivery(&nodes[..1], &receivers).await;
    wait_until_ready(&nodes[0]).await;
    assert!(
        !nodes[0].read_log().contains("prepared statement"),
        "{}",
        nodes[0].read_log()
    );
}

/// Simulates a suspension that the node's monotonic clock did not count.
#[tokio::test]
async fn a_worker_fenced_by_a_newer_claim_stops_and_skips_no_event() {
    let node = Gateway::start_default().await;
    let receiver = node.create_receiver(json!({"paused": true})).await;
    let wait_for_worker_count = async |count: usize| {
        let expected = format!("postern_lines {count}");
        wait_until(&expected, async || {
            get_root_path(&node, "/metrics")
                .await
                .text
                .lines()
                .any(|line| line == expected)
                .then_some(())
        })
        .await
    };
    node.publish_message("step", json!(1)).await;
    node.database
        .run_query(
            &node.get_data_directory(),
            "UPDATE events SET claim = 1000000, revision = revision + 1",
        )
        .await;
    node.publish_message("step", json!(2)).await;
    wait_for_worker_count(1).await;
    node.update_endpoint(&receiver, json!({"paused": false}))
        .await;
    wait_for_worker_count(0).await;
    assert!(receiver.received_requests().is_empty());
}
