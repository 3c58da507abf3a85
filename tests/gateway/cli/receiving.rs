use super::*;
use serde_json::json;

#[tokio::test]
async fn the_demo_needs_no_setup_and_leaves_no_files() {
    let directory = tempfile::tempdir().unwrap();
    let output = CommandOutput::run_command(
        build_postern_command()
            .arg("demo")
            .current_dir(&directory)
            .env("TMPDIR", directory.path()),
    )
    .await
    .expect_success();
    assert!(
        output.contains("with 3 email fields")
            && output.contains(r#"received   "pusher": {"name":"release-bot"}"#),
        "{output}"
    );
    let attempts = output
        .lines()
        .filter_map(|line| line.split_once(" s  order "))
        .map(|(_, rest)| {
            let words = Vec::from_iter(rest.split_whitespace());
            (words[0], words[2])
        });
    assert_eq!(
        Vec::from_iter(attempts),
        [
            ("1", "503"),
            ("1", "503"),
            ("1", "200"),
            ("2", "200"),
            ("3", "200")
        ]
    );
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);
}

/// Delivers an event twice, then an event signed with another secret. Returns the id of the first
/// event.
async fn deliver_valid_and_invalid_events(
    gateway: &Gateway,
    url: &str,
    requires_receipts: bool,
) -> String {
    let settings = json!({
        "url": url,
        "secret": SECRET,
        "subscriptions": ["right"],
        "counterSignedReceipts": requires_receipts,
    });
    gateway
        .send_post("/webhooks", settings)
        .await
        .expect_success();
    let event = gateway
        .publish_message("right", json!({"name": "Zoë\u{9b}"}))
        .await;
    gateway.wait_for_event_state(&event, "delivered").await;
    run_cli(gateway, &format!("resend {event}"))
        .await
        .expect_success();
    gateway.wait_for_event_field(&event, "attempts", 2).await;

    gateway
        .send_post("/webhooks", json!({"url": url, "subscriptions": ["wrong"]}))
        .await
        .expect_success();
    let wrongly_signed_event = gateway.publish_message("wrong", json!(1)).await;
    gateway
        .wait_for_event_state(&wrongly_signed_event, "dead_letter")
        .await;
    assert_eq!(
        gateway.list_attempts(&wrongly_signed_event).await[0]["status"],
        401
    );
    event
}

#[tokio::test]
async fn listen_prints_what_verifies_and_refuses_the_rest() {
    let gateway = Gateway::start_default().await;
    let mut listen = RunningCommand::spawn_command(
        build_postern_command().args(["listen", "--port", "0", "--secret", SECRET]),
    );
    let event = deliver_valid_and_invalid_events(
        &gateway,
        find_url(&read_line(&mut listen.stderr).await),
        false,
    )
    .await;
    let body = expect_string(&gateway.get_event(&event).await["body"]).replace('\u{9b}', "\\u009b");
    for outcome in ["verified", "repeated"] {
        assert_eq!(
            read_line(&mut listen.stdout).await,
            format!("{outcome} {event} {body}")
        );
    }
    assert!(
        read_line(&mut listen.stderr)
            .await
            .contains("no signature matches")
    );
    CommandOutput::run_command(build_postern_command().args(["listen", "--secret", "short"]))
        .await
        .expect_failure(1, "`whsec_`");
}

#[tokio::test]
async fn custody_verifies_online_and_offline_and_fails_when_modified() {
    let mut gateway = Gateway::start_default().await;
    let _receiver = gateway.create_receiver(json!({})).await;
    let event = gateway.publish_message("t", json!(1)).await;
    gateway.wait_for_event_state(&event, "delivered").await;
    assert_eq!(
        run_cli_json(&gateway, &format!("custody verify {event}")).await["evtId"],
        event
    );
    let mut custody = run_cli_json(&gateway, &format!("custody get {event}")).await;
    write_file(gateway.get_data_directory(), "c.json", custody.to_string());
    let mut keyless = gateway.build_command(&["custody", "verify", "c.json"]);
    CommandOutput::run_command(
        keyless
            .env_remove("POSTERN_KEY")
            .current_dir(gateway.get_data_directory()),
    )
    .await
    .expect_success();
    write_file(
        gateway.get_data_directory(),
        "keys.json",
        fetch_key_set(&gateway).await,
    );

    gateway.stop_process().await;
    assert_eq!(
        run_cli_json(&gateway, "custody verify c.json --keys keys.json").await["verified"],
        true
    );
    custody["hops"][0]["recordedAt"] = "2020-01-01T00:00:00.000Z".into();
    write_file(gateway.get_data_directory(), "c.json", custody.to_string());
    run_cli(&gateway, "custody verify c.json --keys keys.json")
        .await
        .expect_failure(1, "`hops` differs");
}

async fn fetch_key_set(gateway: &Gateway) -> String {
    ApiResponse::from_request(
        gateway
            .http
            .get(format!("{}/.well-known/jwks.json", gateway.url)),
    )
    .await
    .unwrap()
    .text
}

/// Returns the gateway, and the chain of custody of an event with two receipts.
async fn check_example_receiver(command: &mut Command) -> (Gateway, Value) {
    let gateway = Gateway::start_default().await;
    let key = gateway
        .create_key(json!({"scopes": ["receipts"]}))
        .await
        .key;
    let env = [
        ("WEBHOOK_SECRET", SECRET),
        ("POSTERN_URL", &gateway.url),
        ("POSTERN_KEY", &key),
        ("PORT", "0"),
    ];
    let mut receiver = RunningCommand::spawn_command(
        command
            .envs(env)
            .env("no_proxy", "127.0.0.1")
            .current_dir(EXAMPLES),
    );
    let event = deliver_valid_and_invalid_events(
        &gateway,
        find_url(&read_line(&mut receiver.stdout).await),
        true,
    )
    .await;
    for outcome in ["applied", "repeat"] {
        assert_eq!(
            read_line(&mut receiver.stdout).await,
            format!("{outcome} {event}")
        );
    }
    let custody = wait_until("both receipts", async || {
        let custody = gateway
            .send_get(&format!("/webhooks/events/{event}/chain-of-custody"))
            .await
            .expect_success();
        custody["receipts"].get(1).is_some().then_some(custody)
    })
    .await;
    (gateway, custody)
}

#[tokio::test]
#[ignore = "needs `cargo build --examples`"]
async fn the_rust_receiver_verifies_deduplicates_and_sends_receipts() {
    check_example_receiver(&mut Command::new(
        Path::new(env!("CARGO_BIN_EXE_postern")).with_file_name("examples/receiver"),
    ))
    .await;
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in examples/receivers"]
async fn the_node_receiver_verifies_deduplicates_and_sends_receipts() {
    check_example_receiver(Command::new("node").arg("receivers/receiver.mjs")).await;
}

#[tokio::test]
#[ignore = "needs Python with standardwebhooks and pyjwt[crypto]"]
async fn the_python_receiver_works_and_a_stock_jose_library_verifies_the_attestation() {
    let (gateway, custody) =
        check_example_receiver(Command::new("python3").arg("receivers/receiver.py")).await;
    let script = "import json, jwt, sys
keys, token = sys.argv[1:]
key = jwt.PyJWKSet.from_json(keys)[jwt.get_unverified_header(token)['kid']]
print(json.dumps(jwt.decode(token, key, algorithms=['EdDSA'])))";
    let args = [
        "-c",
        script,
        &fetch_key_set(&gateway).await,
        &expect_string(&custody["attestation"]),
    ];
    let claims: Value = CommandOutput::run_command(Command::new("python3").args(args))
        .await
        .expect_success()
        .parse()
        .unwrap();
    for member in ["evtId", "hops", "receipts", "merkleRoot"] {
        assert_eq!(claims[member], custody[member]);
    }
}
