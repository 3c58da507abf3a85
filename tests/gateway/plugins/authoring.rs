//! The `postern plugin` commands that need no toolchain.

use super::*;
use std::fs;

async fn test_fixture(plugin: &str, fixture: impl AsRef<[u8]>, expects_success: bool) -> String {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.json"), fixture).unwrap();
    run_and_capture(
        build_plugin_command(directory.path(), &["test", plugin, "a.json"]),
        expects_success,
    )
    .await
}

#[tokio::test]
async fn the_rust_examples_pass_their_fixtures() {
    for (name, count) in [("pseudonymise", 2), ("filter", 5), ("cloudevents", 1)] {
        let command = build_plugin_command(
            PLUGINS.as_ref(),
            &[
                "test",
                &get_component_path(name),
                &format!("examples/{name}/fixtures"),
            ],
        );
        assert_contains(
            run_and_capture(command, true).await,
            &format!("\n{count} passed"),
        );
    }
}

#[tokio::test]
async fn a_diff_is_shown_until_the_expected_output_is_updated() {
    let directory = tempfile::tempdir().unwrap();
    let build_test_command = |extra_args: &[&str]| {
        build_plugin_command(
            directory.path(),
            &[&["test", "standard", "."], extra_args].concat(),
        )
    };
    assert_contains(
        run_and_capture(build_test_command(&[]), false).await,
        "there are no fixtures",
    );
    fs::write(
        directory.path().join("a.json"),
        r#"{"type": "a", "withheld": ["x"], "payload": {"n": 1.10, "x": 1}}"#,
    )
    .unwrap();
    fs::write(
        directory.path().join("a.expected.json"),
        r#"{"payload": {"n": 1.1}}"#,
    )
    .unwrap();
    assert_contains(
        run_and_capture(build_test_command(&[]), false).await,
        "-    \"n\": 1.1\n    +    \"n\": 1.10\n",
    );
    run_and_capture(build_test_command(&["--update"]), true).await;
    let report = run_and_capture(build_test_command(&["--repeat", "3"]), true).await;
    for expected in ["of 10s", "of 256 MiB", "µs over 3 fresh instances"] {
        assert_contains(&report, expected);
    }
}

#[tokio::test]
async fn a_failure_is_shown_with_the_plugins_log() {
    let report = test_fixture(
        &get_component_path("test-family"),
        r#"{"type": "a", "payload": {"do": "panic"}}"#,
        false,
    )
    .await;
    assert_contains(report, "log: asked to panic");
    let report = test_fixture(
        &get_component_path("test-family"),
        r#"{"type": "a", "payload": {"do": "sleep"}}"#,
        false,
    )
    .await;
    assert_contains(report, "limit of 1 second");
}

#[tokio::test]
async fn a_fixture_may_be_utf_16_and_an_invalid_one_is_explained() {
    let fixture_text =
        "\u{feff}{\"type\": \"a\",\r\n\r\n \"payload\": {\r\n\"name\": \"Zoë\"}}\r\n";
    let utf16: Vec<_> = fixture_text
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_contains(
        test_fixture("standard", utf16, true).await,
        r#""name": "Zoë""#,
    );
    for (fixture, cause) in [
        ("{", "it is not JSON"),
        (r#"{"type": "a"}"#, "payload"),
        (r#"{"type": "a", "payload": 1, "witheld": []}"#, "witheld"),
        (
            r#"{"type": "a", "payload": 1, "withheld": ["a..b"]}"#,
            "the path `a..b`",
        ),
    ] {
        assert_contains(test_fixture("standard", fixture, false).await, cause);
    }
}

#[tokio::test]
async fn a_missing_tool_is_reported_with_its_install_command() {
    let directory = tempfile::tempdir().unwrap();
    for (language, expected_hint) in [
        ("rust", "rustup target add"),
        ("python", "pip install"),
        ("javascript", "npm install"),
    ] {
        let build_new_command =
            || build_plugin_command(directory.path(), &["new", language, "--language", language]);
        run_and_capture(build_new_command(), true).await;
        assert_contains(
            run_and_capture(build_new_command(), false).await,
            "is not empty",
        );
        let mut build = build_plugin_command(directory.path(), &["build", language]);
        build.env("PATH", directory.path());
        assert_contains(run_and_capture(build, false).await, expected_hint);
    }
    assert_contains(
        run_and_capture(build_plugin_command(directory.path(), &["build"]), false).await,
        "postern plugin new",
    );
    assert_contains(
        run_and_capture(
            build_plugin_command(directory.path(), &["new", "My Plugin"]),
            false,
        )
        .await,
        "lower-case",
    );

    for (name, original) in [
        ("json", "json"),
        ("sdk", "../src/cli/plugin/templates/vendor/sdk"),
    ] {
        for file in fs::read_dir(format!("{PLUGINS}/{original}/src")).unwrap() {
            let path = file.unwrap().path();
            let copy = directory
                .path()
                .join(format!("rust/vendor/{name}/src"))
                .join(path.file_name().unwrap());
            assert_eq!(
                fs::read(&copy).ok(),
                fs::read(&path).ok(),
                "{} is not in the scaffold",
                path.display()
            );
        }
    }
}

#[tokio::test]
async fn recent_shows_what_a_family_would_change_and_push_applies_it() {
    let (gateway, receiver) = start_with_test_family().await;
    for note in ["too old", "plain", "ask a@example.com"] {
        gateway
            .publish_message(
                "order.placed",
                json!({"note": note, "email": "b@example.com"}),
            )
            .await;
    }
    let events = gateway.wait_until_drained(&receiver).await;
    let candidate = get_component_path("pseudonymise");
    let report = run_and_capture(
        gateway.build_command(&["plugin", "test", &candidate, "--recent", "2"]),
        true,
    )
    .await;
    assert_contains(
        &report,
        "-  \"note\": \"ask a@example.com\"\n    +  \"note\": \"ask [email]\"",
    );
    assert_contains(&report, "2 tried, 1 would change, 0 would fail");
    let failing = [
        "plugin",
        "test",
        &get_component_path("test-family"),
        "--recent",
        "9",
        "--config",
        r#"{"do": "leak"}"#,
    ];
    assert_contains(
        run_and_capture(gateway.build_command(&failing), false).await,
        "3 tried, 0 would change, 3 would fail",
    );
    assert_eq!(
        (
            gateway.wait_until_drained(&receiver).await,
            receiver.received_requests().len()
        ),
        (events, 3)
    );

    let pushed = run_and_capture(
        gateway.build_command(&["plugin", "push", &candidate, "--name", "mine"]),
        true,
    )
    .await;
    assert_contains(pushed, "pushed mine@2 (family, sha256:");
    gateway
        .publish_message("order.placed", json!("a@example.com"))
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(4).await.parse_json()["payload"],
        "[email]"
    );
}

#[tokio::test]
async fn recent_compares_a_transform_with_what_its_endpoint_got() {
    let gateway = Gateway::start_default().await;
    let build_config = |minimum| json!({"where": [{"path": "total", "atLeast": minimum}]});
    let receiver = gateway
        .create_receiver(json!({"transform": {"plugin": "filter", "config": build_config(100)}}))
        .await;
    for total in [5, 50, 500] {
        gateway
            .publish_message("order.placed", json!({"total": total}))
            .await;
    }
    gateway.wait_until_drained(&receiver).await;
    let build_recent_command = |extra_args: &[&str]| {
        gateway
            .build_command(&[&["plugin", "test", "filter", "--recent", "9"], extra_args].concat())
    };
    assert_contains(
        run_and_capture(build_recent_command(&[]), true).await,
        "3 tried, 0 would change",
    );
    let report = run_and_capture(
        build_recent_command(&["--config", &build_config(10).to_string()]),
        true,
    )
    .await;
    assert_contains(&report, "-(skipped)\n    +(sent as it is)");
    assert_contains(&report, "3 tried, 1 would change");
}

#[tokio::test]
async fn recent_tries_a_family_only_on_its_own_types() {
    let gateway = Gateway::start_default().await;
    upload_component(&gateway, "pseudonymise", read_component("pseudonymise"))
        .await
        .expect_success();
    let events = json!([{"type": "ticket.*", "family": "tickets"}, {"type": "order.placed"}]);
    let families = json!({"tickets": {"plugin": "pseudonymise@1"}});
    gateway
        .put_catalogue(json!({"families": families, "events": events}))
        .await;
    for event_type in [
        "ticket.old",
        "ticket.opened",
        "order.placed",
        "ticket.closed",
        "order.placed",
        "order.placed",
    ] {
        gateway
            .send_post("/messages", json!({"type": event_type, "payload": {}}))
            .await
            .expect_success();
    }
    let run_recent = async |plugin: &str, options: &[&str]| {
        run_and_capture(
            gateway
                .build_command(&[&["plugin", "test", plugin, "--recent", "2"], options].concat()),
            true,
        )
        .await
    };
    let report = run_recent(&get_component_path("pseudonymise"), &[]).await;
    let counts = ["ticket.opened", "ticket.closed", "order.placed", "2 tried"]
        .map(|text| report.matches(text).count());
    assert_eq!(counts, [1, 1, 0, 1], "{report}");

    let report = run_recent(
        &get_component_path("pseudonymise"),
        &["--type", "order.placed"],
    )
    .await;
    assert_eq!(report.matches("order.placed").count(), 2, "{report}");
    let report = run_recent(&get_component_path("test-family"), &[]).await;
    assert_contains(&report, "no type in the catalogue uses `test-family` yet");
    assert_contains(&report, "2 tried");
}

#[tokio::test]
async fn recent_tries_a_transform_only_on_its_endpoints_messages() {
    let gateway = Gateway::start_default().await;
    let transform =
        json!({"plugin": "filter", "config": {"where": [{"path": "total", "atLeast": 100}]}});
    let receiver = gateway
        .create_receiver(json!({"transform": transform, "subscriptions": ["order.*"]}))
        .await;
    for event_type in ["order.placed", "ticket.opened"] {
        gateway
            .send_post(
                "/messages",
                json!({"type": event_type, "payload": {"total": 500}}),
            )
            .await
            .expect_success();
    }
    gateway.wait_until_drained(&receiver).await;
    let report = run_and_capture(
        gateway.build_command(&["plugin", "test", "filter", "--recent", "9"]),
        true,
    )
    .await;
    assert_contains(report, "1 tried, 0 would change, 0 would fail");
}
