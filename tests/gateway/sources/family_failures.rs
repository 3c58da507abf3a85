//! A verified message whose family is saturated or failing eventually reaches the same state as any
//! other.

use super::*;
use futures_util::future::join_all;

async fn send_json(source: &Source, event_name: &str, payload: Value) {
    let webhook = Webhook::new(JSON, payload.to_string())
        .sign_as_github(event_name, &rand::random::<u64>().to_string());
    assert_eq!(source.send_webhook(&webhook).await.status, 202);
}

async fn recover_all(api: &ApiClient, receiver: &Receiver) -> Value {
    api.send_post(
        &receiver.get_endpoint_path("/recoveries"),
        json!({"since": "2020-01-01T00:00:00Z"}),
    )
    .await
    .expect_success()["eventsResent"]
        .take()
}

fn build_order_catalogue(family_config: Value) -> Value {
    json!({
        "families": {"own": {"plugin": "own", "config": family_config}},
        "events": [
            {"type": "github.placed", "family": "own", "identifiers": ["id"]},
            {
                "type": "github.canceled",
                "family": "own",
                "lifecycle": "retracted",
                "retracts": ["github.placed"],
            },
        ],
    })
}

#[tokio::test]
async fn a_message_that_waits_for_its_family_keeps_its_correlation() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-family")
        .await
        .expect_success();
    gateway
        .put_catalogue(build_order_catalogue(json!({})))
        .await;
    let receiver = gateway.create_receiver(json!({})).await;
    let source = Source::create_default(&gateway, "github").await;

    // Each message occupies one plugin thread for a second, so together they exceed the timeout for
    // acquiring a thread.
    let thread_count = std::thread::available_parallelism()
        .unwrap()
        .get()
        .div_ceil(2);
    let blockers =
        (0..thread_count * 8).map(|_| send_json(&source, "placed", json!({"do": "sleep"})));
    let messages = (0..8).map(|id| send_json(&source, "placed", json!({"id": id})));
    tokio::join!(biased; join_all(blockers), join_all(messages));
    for id in 0..8 {
        send_json(&source, "canceled", json!({"id": id})).await;
    }
    for retraction in &receiver.wait_for_requests(16).await[8..] {
        assert!(
            retraction.parse_json()["supersedes"].is_string(),
            "{}",
            retraction.get_text()
        );
    }
}

#[tokio::test]
async fn recovery_links_a_retraction_whose_family_had_failed() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-family")
        .await
        .expect_success();
    gateway
        .put_catalogue(build_order_catalogue(json!({"do": "panic"})))
        .await;
    let receiver = gateway.create_receiver(json!({})).await;
    let source = Source::create_default(&gateway, "github").await;
    send_json(&source, "placed", json!({"id": 1})).await;
    send_json(&source, "canceled", json!({"id": 1})).await;

    gateway
        .put_catalogue(build_order_catalogue(json!({})))
        .await;
    assert_eq!(recover_all(&gateway, &receiver).await, 2);
    let requests = receiver.wait_for_requests(2).await;
    assert_eq!(
        requests[1].parse_json()["supersedes"],
        requests[0].get_event_id()
    );
    assert_eq!(
        gateway.get_event(&requests[0].get_event_id()).await["replacedBy"],
        requests[1].get_event_id()
    );
}

#[tokio::test]
async fn recovery_does_not_send_a_message_after_its_own_retraction() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-family")
        .await
        .expect_success();
    gateway
        .put_catalogue(build_order_catalogue(json!({"do": "panic"})))
        .await;
    let receiver = gateway.create_receiver(json!({})).await;
    let source = Source::create_default(&gateway, "github").await;
    for id in [1, 2] {
        send_json(&source, "placed", json!({"id": id})).await;
    }
    gateway
        .put_catalogue(build_order_catalogue(json!({})))
        .await;
    send_json(&source, "canceled", json!({"id": 1})).await;
    let retraction_id = receiver.wait_for_nth_request(1).await.get_event_id();

    recover_all(&gateway, &receiver).await;
    let events = gateway.wait_until_drained(&receiver).await;
    assert_eq!(
        collect_field(&events, "state"),
        json!(["delivered", "canceled", "delivered"])
    );
    assert_eq!(events[1]["replacedBy"], retraction_id);
    assert_eq!(
        receiver.wait_for_nth_request(2).await.parse_json()["payload"],
        json!({"id": 2})
    );
}

/// Waits until the only unfinished event of the endpoint is one that is held for finality.
async fn wait_until_one_event_is_held(gateway: &Gateway, receiver: &Receiver) {
    wait_until("the logs to be delivered, held and canceled", async || {
        let events = gateway
            .list_all(&receiver.get_endpoint_path("/events"))
            .await;
        let held_count = events
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["waitingFor"] == "finality")
            .count();
        let unfinished_count = events
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| !event["waitingFor"].is_null())
            .count();
        ((held_count, unfinished_count) == (1, 1)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn recovery_gives_a_chain_log_its_position_so_that_finality_and_reorganisations_apply() {
    let gateway = Gateway::start_default().await;
    let build_catalogue = |is_enabled: bool| {
        json!({
            "networks": [{"chainId": 1, "finalityDepth": 3, "enabled": is_enabled}],
            "events": [
                {"type": "github.log", "family": "chain-log"},
                {
                    "type": "log.retracted",
                    "family": "chain-log",
                    "lifecycle": "retracted",
                    "retracts": ["github.log"],
                },
            ],
        })
    };
    gateway.put_catalogue(build_catalogue(false)).await;
    let receivers = [
        gateway.create_receiver(json!({})).await,
        gateway.create_receiver(json!({})).await,
    ];
    let source = Source::create_default(&gateway, "github").await;
    for (number, hash) in [(1, "0xa1"), (10, "0xb1"), (11, "0xc1")] {
        let log = json!({
            "chainId": 1,
            "blockNumber": number,
            "blockHash": hash,
            "transactionHash": "0xf1",
            "logIndex": 0,
        });
        send_json(&source, "log", log).await;
    }
    gateway.put_catalogue(build_catalogue(true)).await;
    gateway
        .send_post(
            "/chains/1/reorgs",
            json!({"removedBlocks": ["0xc1"], "blockNumber": 11}),
        )
        .await
        .expect_success();

    for receiver in &receivers {
        recover_all(&gateway, receiver).await;
        wait_until_one_event_is_held(&gateway, receiver).await;
        assert_eq!(receiver.received_requests().len(), 1);
    }
    gateway
        .send_post("/chains/1/heads", json!({"blockNumber": 20}))
        .await
        .expect_success();
    for receiver in &receivers {
        gateway.wait_until_drained(receiver).await;
        assert_eq!(
            Vec::from_iter(
                receiver
                    .received_requests()
                    .iter()
                    .map(|log| log.parse_json()["payload"]["blockNumber"].take())
            ),
            [1, 10]
        );
    }
    let reorganised = gateway
        .send_post("/chains/1/reorgs", json!({"removedBlocks": ["0xb1"]}))
        .await
        .expect_success();
    assert_eq!(reorganised["eventsRetracted"], 2);
}
