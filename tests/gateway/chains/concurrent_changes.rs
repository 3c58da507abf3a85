//! Messages that change or are damaged while a reorganisation is under way.

use super::*;
use std::cell::Cell;

async fn run_sql(gateway: &Gateway, statement: &str) {
    let directory = gateway.get_data_directory();
    gateway.database.run_query(&directory, statement).await;
}

/// Runs `statement` when a reorganisation first writes a block, which is after its preparation.
async fn run_sql_after_preparation(gateway: &Gateway, statement: &str) {
    let trigger = "CREATE TRIGGER on_removal AFTER INSERT ON blocks FOR EACH ROW";
    if matches!(gateway.database, Database::Sqlite) {
        return run_sql(gateway, &format!("{trigger} BEGIN {statement}; END")).await;
    }
    let function = format!(
        "CREATE FUNCTION run_statement() RETURNS trigger LANGUAGE plpgsql \
         AS $$ BEGIN {statement}; RETURN NULL; END $$"
    );
    run_sql(gateway, &function).await;
    run_sql(
        gateway,
        &format!("{trigger} EXECUTE FUNCTION run_statement()"),
    )
    .await;
}

/// Returns the id of its event.
async fn deliver_log(gateway: &Gateway, log: Value) -> String {
    let id = gateway.publish_message(PROVISIONAL, log).await;
    gateway.wait_for_event_state(&id, "delivered").await;
    id
}

async fn publish_to_block(gateway: &Gateway, index: i64) -> ApiResponse {
    let message = json!({"type": PROVISIONAL, "payload": build_log(1, "0xa", index)});
    gateway.send_post("/messages", message).await
}

/// Leaves the gateway with a catalogue whose family fails to load, as the gateway's own error.
async fn install_unloadable_family(gateway: &mut Gateway) {
    let upload = gateway.upload_plugin("mine", "test-family").await;
    upload.expect_success();
    let mut catalogue = build_catalogue(FINALITY_DEPTH);
    catalogue["families"] = json!({"own": {"plugin": "mine"}});
    for index in 0..3 {
        catalogue["events"][index]["family"] = json!("own");
    }
    gateway.put_catalogue(catalogue).await;
    gateway.stop_process().await;
    run_sql(gateway, "UPDATE plugins SET component = 'damaged'").await;
    // A symlink to the cache that the tests share.
    std::fs::remove_file(gateway.get_data_directory().join("plugin-cache")).unwrap();
    gateway.start_process().await;
}

#[tokio::test]
async fn the_family_of_a_late_message_runs_after_the_lock_is_released() {
    let mut gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let id = deliver_log(&gateway, build_log(1, "0xa", 0)).await;
    install_unloadable_family(&mut gateway).await;
    run_sql(&gateway, "UPDATE messages SET block_hash = 'hidden'").await;
    run_sql_after_preparation(&gateway, "UPDATE messages SET block_hash = '0xa'").await;

    let reorg = json!({"removedBlocks": ["0xa"]});
    assert!(gateway.send_post("/chains/1/reorgs", reorg).await.status >= 400);
    gateway.put_catalogue(build_catalogue(FINALITY_DEPTH)).await;
    // So the transaction that found the message had committed before the family failed.
    publish_to_block(&gateway, 1)
        .await
        .expect_problem(409, "BLOCK_REMOVED");

    assert_eq!(remove_block(&gateway, "0xa").await, (0, 1));
    let retraction = receiver.wait_for_nth_request(2).await.parse_json();
    assert_eq!(retraction["supersedes"], id);
    assert_eq!(retraction["payload"]["value"], "7");
}

#[tokio::test]
async fn a_reorganisation_completes_while_publishes_to_its_block_continue() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let next_index = Cell::new(0);
    let publish_until_refused = async || {
        loop {
            let response = publish_to_block(&gateway, next_index.replace(next_index.get() + 1));
            let response = response.await;
            if response.status != 202 {
                return response.expect_problem(409, "BLOCK_REMOVED");
            }
        }
    };
    let publishers = futures_util::future::join_all((0..4).map(|_| publish_until_refused()));
    let (_, (_, retracted_count)) = tokio::join!(publishers, async {
        receiver.wait_for_requests(20).await;
        remove_block(&gateway, "0xa").await
    });

    gateway.wait_until_drained(&receiver).await;
    let envelopes = get_envelopes(&receiver);
    let (retractions, logs): (Vec<_>, Vec<_>) = (envelopes.as_array().unwrap().iter())
        .partition(|envelope| envelope["type"] == "log.retracted");
    assert_eq!(retractions.len() as u64, retracted_count);
    for log in logs {
        let retraction = retractions
            .iter()
            .find(|retraction| retraction["supersedes"] == log["evt_id"]);
        assert_eq!(retraction.unwrap()["payload"], log["payload"]);
    }
}

/// Applies the SQL `assignments` to a log after the preparation, and returns its retraction's
/// payload.
async fn retract_changed_log(assignments: &str) -> Value {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    deliver_log(&gateway, build_log(1, "0xa", 0)).await;
    run_sql_after_preparation(&gateway, &format!("UPDATE messages SET {assignments}")).await;
    assert_eq!(remove_block(&gateway, "0xa").await, (0, 1));
    receiver.wait_for_nth_request(2).await.parse_json()["payload"].take()
}

#[tokio::test]
async fn a_payload_that_is_overwritten_after_its_preparation_is_prepared_again() {
    let mut log = build_log(1, "0xa", 0);
    log["value"] = json!("8");
    let assignments = format!("payload = NULL, size = NULL, clear_payload = '{log}'");
    assert_eq!(retract_changed_log(&assignments).await["value"], "8");
}

#[tokio::test]
async fn the_retraction_of_an_undecodable_payload_has_only_its_chain_position() {
    let payload = retract_changed_log("payload = 'damaged'").await;
    assert_eq!(
        (&payload["blockHash"], payload.get("value")),
        (&json!("0xa"), None)
    );
}

#[tokio::test]
async fn an_undecodable_message_is_canceled_and_is_retracted_once_it_is_repaired() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let intact = deliver_log(&gateway, build_log(1, "0xa", 0)).await;
    let delivered = deliver_log(&gateway, build_log(1, "0xb", 0)).await;
    let held = gateway.publish_message(FINAL, build_log(1, "0xb", 0)).await;
    let message_id = expect_string(&gateway.get_event(&delivered).await["messageId"]);
    run_sql(
        &gateway,
        "CREATE TABLE saved AS SELECT id, details FROM messages",
    )
    .await;
    let damage = "UPDATE messages SET details = 'damaged' WHERE block_hash = '0xb'";
    run_sql(&gateway, damage).await;

    let reorg = json!({"removedBlocks": ["0xa", "0xb"]});
    assert_eq!(report_reorg(&gateway, reorg.clone()).await, (1, 1));
    assert!(gateway.read_log().contains(&message_id));
    let retraction = receiver.wait_for_nth_request(3).await.parse_json();
    assert_eq!(retraction["supersedes"], intact);

    let repair = "UPDATE messages SET details = (SELECT details FROM saved WHERE id = messages.id) \
        WHERE block_hash = '0xb'";
    run_sql(&gateway, repair).await;
    assert_eq!(gateway.get_event(&held).await["state"], "canceled");
    assert_eq!(report_reorg(&gateway, reorg.clone()).await, (0, 1));
    let retraction = receiver.wait_for_nth_request(4).await.parse_json();
    assert_eq!(retraction["supersedes"], delivered);
    assert_eq!(report_reorg(&gateway, reorg).await, (0, 0));
}
