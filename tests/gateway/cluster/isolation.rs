//! One row, batch or tenant does not stop the others.

use super::{proxy::Proxy, *};
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection};

async fn corrupt_messages(gateway: &Gateway, event_type: &str) {
    let statement =
        format!("UPDATE messages SET clear_details = 'not JSON' WHERE type = '{event_type}'");
    gateway
        .database
        .run_query(&gateway.get_data_directory(), &statement)
        .await;
}

#[tokio::test]
async fn an_unreadable_message_fails_only_its_own_event_and_is_logged_by_id() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    let first = gateway.publish_message("good", json!(1)).await;
    let corrupt = gateway
        .send_post("/messages", json!({"type": "corrupt", "payload": 2}))
        .await
        .expect_success();
    let last = gateway.publish_message("good", json!(3)).await;
    corrupt_messages(&gateway, "corrupt").await;

    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    gateway.wait_for_event_state(&last, "delivered").await;
    assert_eq!(receiver.get_event_ids(), [first, last]);
    let query = "SELECT error_code FROM attempts WHERE error_code IS NOT NULL";
    let error_codes = gateway
        .database
        .run_query(&gateway.get_data_directory(), query)
        .await;
    assert_eq!(error_codes, [b"MESSAGE_UNREADABLE"]);
    let log = gateway.read_log();
    assert_eq!(
        log.matches(&expect_string(&corrupt["id"])).count(),
        1,
        "{log}"
    );
}

#[tokio::test]
async fn a_publish_that_fails_on_an_unreadable_row_fails_no_other_publish_of_its_group() {
    let gateway = Gateway::start_default().await;
    let other = gateway.create_tenant("other").await;
    let duplicate = json!({"type": "corrupt", "sourceId": "1", "payload": 1});
    gateway
        .send_post("/messages", duplicate.clone())
        .await
        .expect_success();
    let statement = "UPDATE messages SET lifecycle = 99";
    gateway
        .database
        .run_query(&gateway.get_data_directory(), statement)
        .await;

    let publish = async |index: usize| {
        if index.is_multiple_of(5) {
            let response = gateway.send_post("/messages", duplicate.clone()).await;
            response.expect_problem(500, "INTERNAL");
        } else {
            let message = json!({"type": "good", "payload": index});
            other.send_post("/messages", message).await.expect_success();
        }
    };
    futures_util::future::join_all((0..100).map(publish)).await;
    assert_eq!(
        other.list_all("/messages").await.as_array().unwrap().len(),
        80
    );
}

/// Returns how many round trips to PostgreSQL a batch of `count` retractions took, with those of
/// the background tasks meanwhile.
async fn count_retraction_round_trips(node: &Gateway, proxy: &Proxy, count: usize) -> usize {
    let build_batch = |event_type: &str| {
        let messages = (0..count).map(|id| json!({"type": event_type, "payload": {"id": id}}));
        json!({"messages": Value::from_iter(messages)})
    };
    node.send_post("/messages/batch", build_batch("settled"))
        .await
        .expect_success();
    // Later messages with the same correlations, which the retractions do not match.
    node.send_post("/messages/batch", build_batch("amended"))
        .await
        .expect_success();
    let previous_count = proxy.count_round_trips();
    node.send_post("/messages/batch", build_batch("busted"))
        .await
        .expect_success();
    proxy.count_round_trips() - previous_count
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_batch_of_retractions_is_linked_in_far_fewer_round_trips_than_it_has_messages() {
    let proxy = Proxy::start_server(&Database::create_empty_postgres().await).await;
    let [node] = start_nodes(&proxy.url, &[]).await;
    let events = json!([
        {"type": "settled", "identifiers": ["id"]},
        {"type": "amended", "identifiers": ["id"]},
        {"type": "busted", "lifecycle": "retracted", "retracts": ["settled"]},
    ]);
    node.put_catalogue(json!({"events": events})).await;
    node.create_receiver(json!({"paused": true})).await;

    let round_trip_count = count_retraction_round_trips(&node, &proxy, 1000).await;
    println!("{round_trip_count} round trips");
    assert!(round_trip_count < 1000, "{round_trip_count} round trips");
    let query = "SELECT count(DISTINCT cause.id)::text FROM events cause \
        JOIN events retraction ON retraction.supersedes = cause.id AND cause.replaced_by = retraction.id";
    let link_count = node
        .database
        .run_query(&node.get_data_directory(), query)
        .await;
    assert_eq!(link_count, [b"1000"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn takeover_makes_no_round_trip_for_an_idle_tenant() {
    let url = Database::create_empty_postgres().await;
    let [mut first_node] = start_nodes(&url, &[]).await;
    let receiver = first_node.create_receiver(json!({})).await;
    let _gate = receiver.hold_requests(500);
    first_node.publish_message("t", json!(1)).await;
    receiver.wait_for_requests(1).await;
    first_node.kill_process().await;
    receiver.set_statuses([200]);
    let statement = "INSERT INTO tenant_locks SELECT generate_series(1000, 20999)";
    let mut connection = PgConnection::connect(&url).await.unwrap();
    connection.execute(statement).await.unwrap();
    connection
        .execute("DELETE FROM leases; DELETE FROM nodes")
        .await
        .unwrap();

    let proxy = Proxy::start_server(&url).await;
    let _second_node = start_nodes::<1>(&proxy.url, &[]).await;
    receiver.wait_for_requests(2).await;
    let round_trip_count = proxy.count_round_trips();
    println!("{round_trip_count} round trips");
    assert!(
        round_trip_count < 10_000,
        "{round_trip_count} round trips for 20,000 tenants"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn takeover_waits_for_a_tenant_that_is_locked() {
    let url = Database::create_empty_postgres().await;
    let [mut node] = start_nodes(&url, &[]).await;
    node.stop_process().await;
    let mut lock_holder = PgConnection::connect(&url).await.unwrap();
    lock_holder
        .execute("BEGIN; SELECT 1 FROM tenant_locks FOR UPDATE")
        .await
        .unwrap();
    node.start_process().await;
    let query = "SELECT pid::text FROM pg_stat_activity WHERE datname = current_database() \
        AND wait_event_type = 'Lock' AND query LIKE 'SAVEPOINT before_lock%'";
    wait_until("the takeover to wait for the lock", async || {
        node.database
            .run_query(&node.get_data_directory(), query)
            .await
            .pop()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_change_of_configuration_needs_no_lock_that_other_tenants_share() {
    let url = Database::create_empty_postgres().await;
    let [node] = start_nodes(&url, &[]).await;
    wait_until_balanced(std::slice::from_ref(&node)).await;
    let mut lock_holder = PgConnection::connect(&url).await.unwrap();
    lock_holder
        .execute("BEGIN; SELECT 1 FROM gateway FOR UPDATE")
        .await
        .unwrap();

    node.put_catalogue(json!({"events": [{"type": "t"}]})).await;
    let receiver = node.create_receiver(json!({})).await;
    let id = node.publish_message("t", json!(1)).await;
    assert_eq!(receiver.wait_for_nth_request(1).await.get_event_id(), id);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_publish_takes_three_round_trips() {
    const PUBLISH_COUNT: usize = 101;
    let proxy = Proxy::start_server(&Database::create_empty_postgres().await).await;
    let [node] = start_nodes(&proxy.url, &[]).await;
    node.create_receiver(json!({"paused": true})).await;
    let mut counts = Vec::new();
    for index in 0..PUBLISH_COUNT {
        let message = json!({"type": "t", "sourceId": index.to_string(), "payload": 1});
        let previous_count = proxy.count_round_trips();
        node.send_post("/messages", message).await.expect_success();
        counts.push(proxy.count_round_trips() - previous_count);
    }
    counts.sort_unstable();
    // The pool also pings the connection after the commit, and background tasks add to most counts.
    assert!(counts[PUBLISH_COUNT / 10] <= 3 + 1, "{counts:?}");
}
