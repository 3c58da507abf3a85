use super::*;

#[tokio::test]
async fn final_events_are_held_outside_the_queue_and_enqueued_in_publish_order() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let later_block = gateway
        .publish_message(FINAL, build_log(11, "0xb", 0))
        .await;
    let earlier_block = gateway
        .publish_message(FINAL, build_log(10, "0xa", 0))
        .await;
    let too_new = gateway
        .publish_message(FINAL, build_log(12, "0xc", 0))
        .await;
    let provisional = gateway
        .publish_message(PROVISIONAL, build_log(12, "0xc", 0))
        .await;
    gateway
        .wait_for_event_state(&provisional, "delivered")
        .await;
    let held = gateway.get_event(&earlier_block).await;
    assert_eq!(
        (&held["state"], &held["waitingFor"]),
        (&json!("pending"), &json!("finality"))
    );
    let resent = gateway
        .send_post(
            &format!("/webhooks/events/{earlier_block}/retries"),
            json!({}),
        )
        .await
        .expect_success();
    assert_eq!(resent["scheduled"], false);

    assert_eq!(report_head(&gateway, 12).await["eventsReleased"], 0);
    gateway
        .update_endpoint(&receiver, json!({"paused": true}))
        .await;
    let note = gateway.publish_message("note", json!(1)).await;
    assert_eq!(
        gateway
            .send_post("/chains/1/heads", json!({"blockNumber": "0xe"}))
            .await
            .expect_success()["eventsReleased"],
        2
    );
    assert_eq!(report_head(&gateway, 5).await["blockNumber"], 14);
    let already_final = gateway
        .publish_message(FINAL, build_log(11, "0xb", 1))
        .await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;

    receiver.wait_for_requests(5).await;
    assert_eq!(
        receiver.get_event_ids(),
        [provisional, note, later_block, earlier_block, already_final]
    );
    assert_eq!(gateway.get_event(&too_new).await["waitingFor"], "finality");
    gateway.put_catalogue(build_catalogue(2)).await;
    assert_eq!(
        receiver.wait_for_nth_request(6).await.get_event_id(),
        too_new
    );
}

#[tokio::test]
async fn at_depth_zero_a_final_event_waits_for_the_first_head_across_a_restart() {
    let mut gateway = Gateway::start_default().await;
    gateway.put_catalogue(build_catalogue(0)).await;
    let receiver = gateway.create_receiver(json!({})).await;
    let id = gateway.publish_message(FINAL, build_log(0, "0xa", 0)).await;
    gateway.restart_process().await;
    assert_eq!(gateway.get_event(&id).await["waitingFor"], "finality");
    report_head(&gateway, 0).await;
    assert_eq!(receiver.wait_for_nth_request(1).await.get_event_id(), id);
}

#[tokio::test]
async fn a_log_is_deduplicated_across_number_formats_but_not_across_blocks() {
    let gateway = start_chain_gateway().await;
    let receiver = gateway.create_receiver(build_all_events_settings()).await;
    let publish_log = async |payload| {
        gateway
            .send_post(
                "/messages",
                json!({"type": PROVISIONAL, "payload": payload}),
            )
            .await
    };
    let json_rpc_log = json!({
        "chainId": "0x1",
        "blockNumber": "0x1A",
        "blockHash": "0xAB",
        "transactionHash": "0xF1",
        "logIndex": "0x10",
        "from": "0xpayer",
        "value": "7",
    });
    let first = publish_log(json_rpc_log).await.expect_success();
    let duplicate = publish_log(build_log(26, "0xab", 16))
        .await
        .expect_success();
    assert_eq!(
        (&duplicate["status"], &duplicate["id"]),
        (&json!("duplicate"), &first["id"])
    );
    publish_log(build_log(27, "0xab", 16))
        .await
        .expect_problem(409, "SOURCE_ID_CONFLICT");
    assert_eq!(publish_log(build_log(26, "0xcd", 16)).await.status, 202);

    receiver.wait_for_requests(2).await;
    let sent = get_envelopes(&receiver);
    let ids = json!([
        "log.provisional:v1:1:0xab:0xf1:16",
        "log.provisional:v1:1:0xcd:0xf1:16"
    ]);
    assert_eq!(
        (
            collect_field(&sent, "source_id"),
            &sent[0]["payload"]["blockNumber"]
        ),
        (ids, &json!("0x1A"))
    );
}

#[tokio::test]
async fn bad_chain_input_is_refused_and_changes_nothing() {
    let gateway = start_chain_gateway().await;
    gateway.create_receiver(build_all_events_settings()).await;
    for (field, value, code) in [
        ("logIndex", Value::Null, "PLUGIN_REJECTED"),
        ("blockNumber", json!(-1), "PLUGIN_REJECTED"),
        ("blockNumber", json!(1.5), "PLUGIN_REJECTED"),
        (
            "blockNumber",
            json!("0xffffffffffffffff"),
            "PLUGIN_REJECTED",
        ),
        ("blockHash", json!(7), "PLUGIN_REJECTED"),
        ("transactionHash", json!(""), "PLUGIN_REJECTED"),
        ("chainId", json!(2), "CHAIN_NOT_AVAILABLE"),
        ("chainId", json!(3), "CHAIN_NOT_AVAILABLE"),
    ] {
        let mut invalid_log = build_log(1, "0xa", 1);
        invalid_log[field] = value;
        let batch = [build_log(1, "0xa", 0), invalid_log]
            .map(|payload| json!({"type": FINAL, "payload": payload}));
        let detail = gateway
            .send_post("/messages/batch", json!({"messages": batch}))
            .await
            .expect_problem(422, code);
        assert!(
            detail.contains(if field == "chainId" {
                "networks"
            } else {
                field
            }),
            "{detail}"
        );
    }
    for (path, body) in [
        ("/chains/2/heads", json!({"blockNumber": 9})),
        ("/chains/3/reorgs", json!({"removedBlocks": ["0xa"]})),
        ("/chains/1/heads", json!({"blockNumber": -9})),
        ("/chains/1/heads", json!({"blockNumber": "nine"})),
        ("/chains/1/reorgs", json!({})),
        (
            "/chains/1/reorgs",
            json!({"removedBlocks": ["0xa", ""], "blockNumber": 9}),
        ),
        (
            "/chains/1/reorgs",
            json!({"removedBlocks": ["0xa"], "restoredBlocks": ["0xA"]}),
        ),
    ] {
        assert_eq!(
            gateway.send_post(path, body.clone()).await.status,
            422,
            "{path} {body}"
        );
    }
    let reader = gateway.create_key(json!({"scopes": ["read"]})).await;
    assert_eq!(
        reader
            .send_post("/chains/1/heads", json!({"blockNumber": 9}))
            .await
            .status,
        403
    );

    assert_eq!(gateway.list_all("/messages").await, json!([]));
    let id = gateway.publish_message(FINAL, build_log(1, "0xa", 0)).await;
    assert_eq!(gateway.get_event(&id).await["waitingFor"], "finality");
}

#[tokio::test]
async fn chain_state_is_isolated_between_tenants() {
    let gateway = start_chain_gateway().await;
    let other = gateway.create_tenant("other").await;
    other.put_catalogue(build_catalogue(FINALITY_DEPTH)).await;
    gateway.create_receiver(json!({})).await;
    let id = gateway.publish_message(FINAL, build_log(1, "0xa", 0)).await;
    report_head(&other, 100).await;
    assert_eq!(remove_block(&other, "0xa").await, (0, 0));
    assert_eq!(gateway.get_event(&id).await["waitingFor"], "finality");
}
