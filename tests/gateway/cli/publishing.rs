use super::*;
use serde_json::json;

#[tokio::test]
async fn a_payload_is_preserved_from_an_argument_a_file_json_lines_and_standard_input() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({"format": "raw"})).await;
    let payload = format!(
        r#"{{"z":{},"a":1.10,"e":1e400,"s":"\u0000é😀"}}"#,
        "7".repeat(78)
    );
    write_file(gateway.get_data_directory(), "p.json", &payload);
    write_file(
        gateway.get_data_directory(),
        "m.json",
        format!(r#"{{"type":"t","payload":{payload}}}"#),
    );
    for input in [
        &format!("t {payload}"),
        "t --file p.json",
        "--file m.json",
        "t --lines p.json",
        "--lines m.json",
    ] {
        run_cli(&gateway, &format!("publish {input}"))
            .await
            .expect_success();
    }
    let file = std::fs::File::open(gateway.get_data_directory().join("p.json")).unwrap();
    CommandOutput::run_command(
        gateway
            .build_command(&["publish", "t", "--file", "-"])
            .stdin(file),
    )
    .await
    .expect_success();
    let bodies = receiver.wait_for_requests(6).await;
    assert_eq!(
        Vec::from_iter(bodies.iter().map(ReceivedRequest::get_text)),
        [&payload; 6]
    );
    let event = run_cli(&gateway, &format!("event get {}", bodies[0].get_event_id()))
        .await
        .expect_success();
    assert!(event.contains(&payload), "{event}");
    for status in ["accepted", "duplicate"] {
        assert_eq!(
            run_cli_json(&gateway, "publish t -1 --source-id one").await["status"],
            status
        );
    }
}

#[tokio::test]
async fn json_lines_are_parsed_identically_in_every_encoding() {
    let gateway = Gateway::start_default().await;
    for (round, bytes) in encode_file_variants(&read_example("orders.jsonl"))
        .into_iter()
        .enumerate()
    {
        write_file(gateway.get_data_directory(), "m.jsonl", bytes);
        // A payload that was parsed differently would be a conflict, not a duplicate.
        let (accepted, duplicates) = if round == 0 { (3, 0) } else { (0, 3) };
        let counts = run_cli_json(&gateway, "publish --lines m.jsonl").await;
        assert_eq!(
            counts,
            json!({"accepted": accepted, "duplicates": duplicates})
        );
    }
}

#[tokio::test]
async fn an_invalid_line_is_reported_and_publishing_resumes_from_it_in_order() {
    let gateway = Gateway::start_default().await;
    gateway
        .put_catalogue(json!({"events": [{"type": "n", "schema": {"type": "integer"}}]}))
        .await;
    let receiver = gateway.create_receiver(json!({"format": "raw"})).await;
    let publish_lines = async |lines: &str, flags: &str| {
        write_file(gateway.get_data_directory(), "n.jsonl", lines);
        run_cli(
            &gateway,
            &format!("publish {flags} --lines n.jsonl --batch-size 2"),
        )
        .await
    };
    publish_lines("1\n2\n\n3\n[4,]\n", "n")
        .await
        .expect_failure(1, "n.jsonl:5:4: not valid JSON");
    publish_lines("{\"id\": 1}\n", "--json")
        .await
        .expect_failure(1, "give the TYPE");
    publish_lines("\n", "n")
        .await
        .expect_failure(1, "no messages");
    assert_eq!(gateway.list_all("/messages").await, json!([]));

    publish_lines("1\n2\n\n3\n\"four\"\n5\n", "n")
        .await
        .expect_failure(3, "2 published (go on with --from-line 4): n.jsonl:5: ");
    publish_lines("1\n2\n\n3\n4\n5\n", "n --from-line 4")
        .await
        .expect_success();
    assert_eq!(
        Vec::from_iter(
            receiver
                .wait_for_requests(5)
                .await
                .iter()
                .map(ReceivedRequest::get_text)
        ),
        ["1", "2", "3", "4", "5"]
    );
}

#[tokio::test]
async fn publishing_retries_after_a_tenants_rate_limit() {
    let gateway = Gateway::start_default().await;
    gateway
        .send_patch("/tenants/default", json!({"publishRatePerSecond": 2}))
        .await
        .expect_success();
    write_file(gateway.get_data_directory(), "n.jsonl", "1\n2\n3\n4\n5\n");
    assert_eq!(
        run_cli_json(&gateway, "publish n --lines n.jsonl --batch-size 2").await["accepted"],
        5
    );
    assert_eq!(
        gateway
            .list_all("/messages")
            .await
            .as_array()
            .unwrap()
            .len(),
        5
    );
}
