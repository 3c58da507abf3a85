use super::*;
use serde_json::json;

#[tokio::test]
async fn an_endpoint_is_created_changed_tested_and_deleted() {
    let gateway = Gateway::start_default().await;
    let receiver = Receiver::start_server().await;
    let flags = "--subscribe a.*,b --header X-Team:blue --set retry.preset=bounded --set rateLimitPerSecond=8";
    let created = run_cli_json(
        &gateway,
        &format!("endpoint create {} {flags}", receiver.url),
    )
    .await;
    assert_eq!(
        (&created["subscriptions"], &created["retry"]["preset"]),
        (&json!(["a.*", "b"]), &json!("bounded"))
    );
    let id = expect_string(&created["id"]);
    run_cli(&gateway, &format!("endpoint test {id}"))
        .await
        .expect_success();
    assert_eq!(
        receiver.wait_for_nth_request(1).await.get_header("x-team"),
        "blue"
    );

    for bytes in encode_file_variants("{\n\"description\": \"café\",\n\"maxInFlight\": 3\n}\n") {
        write_file(gateway.get_data_directory(), "s.json", bytes);
        let changed = run_cli_json(
            &gateway,
            &format!("endpoint update {id} --file s.json --set rateLimitPerSecond=null"),
        )
        .await;
        assert_eq!(
            (
                expect_string(&changed["description"]),
                &changed["rateLimitPerSecond"]
            ),
            ("café".into(), &Value::Null)
        );
        assert_eq!(changed["subscriptions"], created["subscriptions"]);
    }
    for (verb, paused) in [("pause", true), ("resume", false)] {
        assert_eq!(
            run_cli_json(&gateway, &format!("endpoint {verb} {id}")).await["paused"],
            paused
        );
    }
    assert_ne!(
        expect_string(&run_cli_json(&gateway, &format!("endpoint rotate {id}")).await["secret"]),
        expect_string(&created["secret"])
    );
    assert_eq!(
        run_cli_json(&gateway, &format!("endpoint consent {id}")).await["fields"],
        json!([])
    );
    let table = run_cli(&gateway, "endpoint list").await.expect_success();
    let [headings, row] = table.lines().collect::<Vec<_>>()[..] else {
        panic!("{table}")
    };
    assert_eq!(
        (headings.find("ID"), headings.find("URL")),
        (row.find(&id), row.find(&receiver.url))
    );

    run_cli(
        &gateway,
        &format!("endpoint update {id} --set maxInflight=2"),
    )
    .await
    .expect_failure(3, "maxInflight");
    run_cli(&gateway, &format!("endpoint update {id}"))
        .await
        .expect_failure(1, "nothing to change");
    run_cli(&gateway, &format!("endpoint delete {id}"))
        .await
        .expect_success();
    run_cli(&gateway, &format!("endpoint get {id}"))
        .await
        .expect_failure(5, "WEBHOOK_NOT_FOUND");
}

#[tokio::test]
async fn tenants_keys_and_sources_are_managed_and_failures_have_their_own_codes() {
    let mut gateway = Gateway::start_default().await;
    run_cli(&gateway, "tenant create acme")
        .await
        .expect_success();
    assert_eq!(
        run_cli_json(&gateway, "tenant update acme --set maxEndpoints=2").await["maxEndpoints"],
        2
    );
    assert_eq!(
        collect_field(&run_cli_json(&gateway, "tenant list").await, "slug"),
        json!(["acme", "default"])
    );
    let key = run_cli_json(&gateway, "key create --scopes read,manage --tenant acme").await;
    let run_as_acme = async |line: &str| {
        run_cli(
            &gateway,
            &format!("{line} --key {}", expect_string(&key["key"])),
        )
        .await
    };

    run_as_acme("source create hub --plugin github --secret one --secret two")
        .await
        .expect_success();
    let source = expect_string(&run_cli_json(&gateway, "source list --tenant acme").await[0]["id"]);
    assert_eq!(run_cli_json(&gateway, "source list").await, json!([]));
    let changed = run_cli_json(
        &gateway,
        &format!("source update {source} --set disabled=true --tenant acme"),
    )
    .await;
    assert_eq!(
        (&changed["disabled"], &changed["secretCount"]),
        (&json!(true), &json!(2))
    );
    run_as_acme(&format!("source delete {source}"))
        .await
        .expect_success();
    assert!(
        run_as_acme("key list")
            .await
            .expect_success()
            .contains("read, manage")
    );
    run_as_acme("publish t 1").await.expect_failure(4, "403");
    run_cli(
        &gateway,
        &format!("key revoke {} --tenant acme", expect_string(&key["id"])),
    )
    .await
    .expect_success();
    run_as_acme("key list").await.expect_failure(4, "401");

    run_cli(&gateway, "tenant delete acme")
        .await
        .expect_failure(2, "--yes");
    run_cli(&gateway, "tenant delete acme --yes")
        .await
        .expect_success();
    run_cli(&gateway, "tenant get acme")
        .await
        .expect_failure(5, "404");
    gateway.stop_process().await;
    run_cli(&gateway, "tenant list")
        .await
        .expect_failure(6, "cannot reach the gateway");
}

#[tokio::test]
async fn an_outage_is_diagnosed_and_recovered_with_the_cli() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let mut tail = RunningCommand::spawn_command(&mut gateway.build_command(&["tail"]));
    receiver.set_statuses([410, 200, 200, 200, 503]);
    let endpoint = &receiver.id;
    let event = gateway.publish_message("t", json!(1)).await;
    assert!(
        read_line(&mut tail.stdout)
            .await
            .contains(&format!("{event}  http_failure  410"))
    );
    assert_eq!(
        run_cli_json(
            &gateway,
            &format!("event list {endpoint} --state dead_letter")
        )
        .await[0]["id"],
        event
    );

    assert_eq!(
        run_cli_json(&gateway, &format!("recover {endpoint} --since 1h")).await["eventsResent"],
        1
    );
    assert!(
        read_line(&mut tail.stdout)
            .await
            .contains(&format!("{event}  success  200"))
    );
    run_cli(&gateway, &format!("resend {event}"))
        .await
        .expect_success();
    read_line(&mut tail.stdout).await;
    assert_eq!(
        collect_field(
            &run_cli_json(&gateway, &format!("event attempts {event}")).await,
            "status"
        ),
        json!([200, 200, 410])
    );
    for selector in [format!("--event {event}"), "--since 1h".into()] {
        assert_eq!(
            run_cli_json(&gateway, &format!("replay {endpoint} {selector}")).await["eventsEnqueued"],
            1
        );
    }
    let retrying_event = receiver.wait_for_nth_request(5).await.get_event_id();
    run_cli(&gateway, &format!("event stop {retrying_event}"))
        .await
        .expect_success();
    gateway
        .wait_for_event_state(&retrying_event, "stopped")
        .await;

    gateway
        .send_delete(&format!(
            "/messages/{}/payload",
            expect_string(&gateway.get_event(&event).await["messageId"])
        ))
        .await
        .expect_success();
    run_cli(&gateway, &format!("resend {event}"))
        .await
        .expect_failure(1, "nothing was scheduled");
}

#[tokio::test]
async fn a_list_spans_multiple_pages() {
    let gateway = Gateway::start_default().await;
    let list = format!(
        "event list {}",
        gateway.create_receiver(json!({"paused": true})).await.id
    );
    write_file(gateway.get_data_directory(), "n.jsonl", "1\n".repeat(300));
    run_cli(&gateway, "publish t --lines n.jsonl")
        .await
        .expect_success();
    let partial_list = run_cli(&gateway, &format!("{list} --limit 260")).await;
    assert_eq!(
        (
            partial_list.stdout.lines().count(),
            partial_list.stderr.contains("--all")
        ),
        (261, true)
    );
    let ids = collect_field(
        &run_cli_json(&gateway, &format!("{list} --all")).await,
        "id",
    );
    assert_eq!(
        std::collections::HashSet::<_>::from_iter(ids.as_array().unwrap()).len(),
        300
    );
}

#[tokio::test]
async fn control_characters_from_the_server_never_reach_the_terminal() {
    const CONTROL_TEXT: &str = "red\u{1b}[31m\u{9b}2J\u{7f}\r\nrow\u{202e}";
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    receiver.set_handler(|_| async { (http::StatusCode::BAD_REQUEST, CONTROL_TEXT) });
    let event = gateway.publish_message("t", json!(CONTROL_TEXT)).await;
    gateway.wait_for_event_state(&event, "dead_letter").await;
    let mut outputs = Vec::new();
    for line in [
        format!("event get {event}"),
        format!("event attempts {event}"),
    ] {
        outputs.extend([
            run_cli(&gateway, &line).await.expect_success(),
            run_cli(&gateway, &format!("{line} --json"))
                .await
                .expect_success(),
        ]);
    }
    outputs.push(
        run_cli(
            &gateway,
            &format!(
                "tenant update default --set {}=1",
                CONTROL_TEXT.replace('.', "")
            ),
        )
        .await
        .stderr,
    );
    for text in &outputs {
        assert!(
            text.contains("red")
                && !text.contains(['\u{1b}', '\u{9b}', '\u{7f}', '\r', '\u{202e}']),
            "{text:?}"
        );
        assert!(!text.contains("\nrow"), "{text:?}");
    }
    assert_eq!(
        outputs[1].parse::<Value>().unwrap(),
        gateway.get_event(&event).await
    );
}

#[tokio::test]
async fn a_settings_file_is_parsed_identically_in_every_encoding() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("postern.toml");
    let resolve_settings = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        postern::config::Settings {
            config: Some(path.clone()),
            ..Default::default()
        }
        .resolve_config()
    };
    let text = "# Ours\nlisten = \"127.0.0.1:9\"\ndata_dir = \"données\"\nallow_destinations = [\n\"127.0.0.0/8\",\n]\n";
    for bytes in encode_file_variants(text) {
        let config = resolve_settings(&bytes).unwrap();
        assert_eq!(
            (config.listen.port(), config.data_dir),
            (9, "données".into())
        );
        assert_eq!(config.allow_destinations, ["127.0.0.0/8".parse().unwrap()]);
    }
    let error = resolve_settings(b"log = \"info\"\r\n\r\nlisen = \"x\"\r\n")
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.contains("line 3") && error.contains("lisen"),
        "{error}"
    );
}

#[tokio::test]
async fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(
            CommandOutput::run_command(build_postern_command().args(["completions", shell]))
                .await
                .expect_success()
                .contains("include-missed")
        );
    }
}
