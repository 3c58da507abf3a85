use super::*;

#[tokio::test]
async fn a_reorganisation_retracts_delivered_events_and_cancels_the_rest() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let message = json!({
        "type": PROVISIONAL,
        "payload": build_log(10, "0xa", 0),
        "request": {"idempotencyKey": "call-1"},
    });
    let delivered = expect_string(
        &gateway
            .send_post("/messages", message)
            .await
            .expect_success()["events"][0]["evtId"],
    );
    let held = gateway
        .publish_message(FINAL, build_log(10, "0xa", 0))
        .await;
    let in_other_block = gateway.publish_message(FINAL, build_log(9, "0x9", 0)).await;
    gateway.wait_for_event_state(&delivered, "delivered").await;
    report_head(&gateway, 11).await;

    assert_eq!(
        report_reorg(
            &gateway,
            json!({"removedBlocks": ["0xA"], "blockNumber": 9})
        )
        .await,
        (1, 1)
    );
    assert_eq!(remove_block(&gateway, "0xa").await, (0, 0));
    assert_eq!(report_head(&gateway, 10).await["blockNumber"], 10);
    let retraction = receiver.wait_for_nth_request(2).await.parse_json();
    let expected = json!({
        "evt_id": retraction["evt_id"],
        "timestamp": retraction["timestamp"],
        "type": "log.retracted",
        "version": 1,
        "source_id": "log.retracted:v1:log.provisional:v1:1:0xa:0xf1:0",
        "lifecycle_state": "retracted",
        "supersedes": delivered,
        "request": {"idempotency_key": "call-1"},
        "payload": receiver.wait_for_nth_request(1).await.parse_json()["payload"],
    });
    assert_eq!(retraction, expected);
    assert_eq!(retraction["payload"].get("from"), None);
    assert_eq!(
        gateway.wait_for_event_state(&delivered, "delivered").await["replacedBy"],
        retraction["evt_id"]
    );
    assert_eq!(
        gateway.wait_for_event_state(&held, "canceled").await["replacedBy"],
        Value::Null
    );

    for id in [&delivered, &held] {
        assert_eq!(
            gateway
                .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
                .await
                .expect_success()["scheduled"],
            false
        );
    }
    gateway
        .send_post(
            "/messages",
            json!({"type": FINAL, "payload": build_log(10, "0xa", 1)}),
        )
        .await
        .expect_problem(409, "BLOCK_REMOVED");
    report_head(&gateway, 100).await;
    gateway.wait_until_drained(&receiver).await;
    assert_eq!(receiver.get_event_ids()[2..], [in_other_block]);
}

#[tokio::test]
async fn only_possibly_delivered_events_are_retracted() {
    let gateway = start_chain_gateway().await;
    let failing = gateway.create_receiver(build_all_events_settings()).await;
    let hanging = gateway.create_receiver(build_all_events_settings()).await;
    failing.set_statuses([500, 200]);
    let gate = hanging.hold_requests(200);
    // Bound but not listening, so that connections are refused and no other test can take the port.
    let closed_socket = tokio::net::TcpSocket::new_v4().unwrap();
    closed_socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", closed_socket.local_addr().unwrap());
    gateway
        .send_post("/webhooks", json!({"url": url, "subscriptions": ["log.*"]}))
        .await
        .expect_success();
    gateway
        .create_receiver(json!({"subscriptions": ["log.*"], "paused": true}))
        .await;

    let events = gateway
        .send_post(
            "/messages",
            json!({"type": PROVISIONAL, "payload": build_log(1, "0xa", 0)}),
        )
        .await
        .expect_success();
    let [failed, in_flight, refused, unsent] =
        [0, 1, 2, 3].map(|index| expect_string(&events["events"][index]["evtId"]));
    gateway
        .wait_for_event_state(&failed, "retry_scheduled")
        .await;
    gateway
        .wait_for_event_state(&refused, "retry_scheduled")
        .await;
    hanging.wait_for_requests(1).await;
    assert_eq!(remove_block(&gateway, "0xa").await, (4, 2));
    gate.close();

    for (receiver, id) in [(&failing, &failed), (&hanging, &in_flight)] {
        assert_eq!(
            receiver.wait_for_nth_request(2).await.parse_json()["supersedes"],
            **id
        );
        assert_eq!(
            collect_field(&gateway.wait_until_drained(receiver).await, "state"),
            json!(["canceled", "delivered"])
        );
    }
    for id in [refused, unsent] {
        assert_eq!(
            gateway.wait_for_event_state(&id, "canceled").await["replacedBy"],
            Value::Null
        );
    }
}

#[tokio::test]
async fn an_attempt_interrupted_by_a_crash_counts_as_possibly_delivered() {
    let mut gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let gate = receiver.hold_requests(200);
    let id = gateway
        .publish_message(PROVISIONAL, build_log(1, "0xa", 0))
        .await;
    receiver.wait_for_requests(1).await;
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    gateway.kill_and_restart().await;
    gate.close();
    assert_eq!(remove_block(&gateway, "0xa").await, (1, 1));
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(2).await.parse_json()["supersedes"],
        id
    );
}

#[tokio::test]
async fn a_replayed_final_event_gets_one_retraction_despite_endpoint_changes() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(json!({})).await;
    report_head(&gateway, 100).await;
    let id = gateway.publish_message(FINAL, build_log(1, "0xa", 0)).await;
    gateway
        .send_post(
            &receiver.get_endpoint_path("/replays"),
            json!({"evtId": id}),
        )
        .await
        .expect_success();
    receiver.wait_for_requests(2).await;
    gateway.wait_until_drained(&receiver).await;
    gateway
        .update_endpoint(
            &receiver,
            json!({"subscriptions": ["note"], "disabled": true}),
        )
        .await;

    assert_eq!(remove_block(&gateway, "0xa").await, (0, 1));
    gateway
        .update_endpoint(&receiver, json!({"disabled": false}))
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(3).await.parse_json()["supersedes"],
        id
    );
    // Only the retraction is left to replay.
    let replay = gateway
        .send_post(
            &receiver.get_endpoint_path("/replays"),
            json!({"chainId": 1, "fromBlock": 0}),
        )
        .await
        .expect_success();
    assert_eq!(replay["eventsEnqueued"], 1);
    assert_eq!(
        receiver.wait_for_nth_request(4).await.parse_json()["supersedes"],
        id
    );
}

#[tokio::test]
async fn a_restored_block_restores_no_events_and_its_logs_get_new_source_ids() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    for (generation, suffix) in ["", ":r1", ":r2"].into_iter().enumerate() {
        let id = gateway
            .publish_message(PROVISIONAL, build_log(1, "0xa", 0))
            .await;
        assert_eq!(
            gateway
                .publish_message(PROVISIONAL, build_log(1, "0xa", 0))
                .await,
            id
        );
        let source_id = format!("log.provisional:v1:1:0xa:0xf1:0{suffix}");
        assert_eq!(
            receiver
                .wait_for_nth_request(2 * generation + 1)
                .await
                .parse_json()["source_id"],
            source_id
        );
        assert_eq!(remove_block(&gateway, "0xa").await.1, 1);
        let retraction = receiver
            .wait_for_nth_request(2 * generation + 2)
            .await
            .parse_json();
        assert_eq!(
            retraction["source_id"],
            format!("log.retracted:v1:{source_id}")
        );
        assert_eq!(retraction["supersedes"], id);
        for _ in 0..2 {
            assert_eq!(
                report_reorg(
                    &gateway,
                    json!({"removedBlocks": [], "restoredBlocks": ["0xa"]})
                )
                .await,
                (0, 0)
            );
        }
    }
    assert_eq!(
        gateway
            .wait_until_drained(&receiver)
            .await
            .as_array()
            .unwrap()
            .len(),
        6
    );
    let new_receiver = gateway.create_receiver(build_all_events_settings()).await;
    let missed = json!({"since": "2020-01-01T00:00:00Z", "includeMissed": true});
    assert_eq!(
        gateway
            .send_post(&new_receiver.get_endpoint_path("/recoveries"), missed)
            .await
            .expect_success()["eventsRecorded"],
        0
    );
}

#[tokio::test]
async fn the_retraction_of_an_erased_log_has_only_its_chain_position() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let mut payload_paths = Vec::new();
    for index in 0..2 {
        let id = gateway
            .publish_message(PROVISIONAL, build_log(1, "0xa", index))
            .await;
        payload_paths.push(format!(
            "/messages/{}/payload",
            expect_string(&gateway.wait_for_event_state(&id, "delivered").await["messageId"])
        ));
    }
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    gateway
        .send_delete(&payload_paths[0])
        .await
        .expect_success();
    assert_eq!(remove_block(&gateway, "0xa").await, (0, 2));
    gateway
        .send_delete(&payload_paths[1])
        .await
        .expect_success();
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    for index in 0..2 {
        let position = json!({
            "chainId": 1,
            "blockNumber": 1,
            "blockHash": "0xa",
            "transactionHash": "0xf1",
            "logIndex": index,
        });
        assert_eq!(
            receiver.wait_for_nth_request(3 + index).await.parse_json()["payload"],
            position
        );
    }
    assert_eq!(gateway.find_tables_containing("0xpayer").await, [""; 0]);
}

#[tokio::test]
async fn a_delivered_retraction_keeps_its_custody_when_its_log_is_erased() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let event = gateway
        .wait_for_event_state(
            &gateway
                .publish_message(PROVISIONAL, build_log(1, "0xa", 0))
                .await,
            "delivered",
        )
        .await;
    remove_block(&gateway, "0xa").await;
    let id = receiver.wait_for_nth_request(2).await.get_event_id();
    gateway.wait_for_event_state(&id, "delivered").await;
    let custody = format!("/webhooks/events/{id}/chain-of-custody");
    let before = gateway.send_get(&custody).await.expect_success();
    gateway
        .send_delete(&format!(
            "/messages/{}/payload",
            expect_string(&event["messageId"])
        ))
        .await
        .expect_success();
    let after = gateway.send_get(&custody).await.expect_success();
    assert_eq!(
        (&after["pluginDigests"], &after["catalogueVersion"]),
        (&before["pluginDigests"], &json!(1))
    );

    gateway
        .send_post(&format!("/webhooks/events/{id}/retries"), json!({}))
        .await
        .expect_success();
    assert_eq!(
        receiver.wait_for_nth_request(3).await.parse_json()["payload"].get("value"),
        None
    );
}

#[tokio::test]
async fn a_log_that_its_publisher_retracted_is_not_retracted_again() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let id = gateway
        .publish_message(PROVISIONAL, build_log(1, "0xa", 0))
        .await;
    gateway
        .publish_message("log.retracted", build_log(1, "0xA", 0))
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(2).await.parse_json()["supersedes"],
        id
    );
    gateway.wait_until_drained(&receiver).await;
    assert_eq!(remove_block(&gateway, "0xa").await, (0, 0));
}
