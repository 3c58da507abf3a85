//! The built-in `filter` transform.

use super::*;
use std::fs;

/// A filter test case. `condition` and `value` are JSON text, because `serde_json` would round the
/// numbers.
struct Case<'a> {
    condition: &'a str,
    value: &'a str,
    is_kept: bool,
}

impl<'a> Case<'a> {
    fn new(condition: &'a str, value: &'a str, is_kept: bool) -> Self {
        Self {
            condition,
            value,
            is_kept,
        }
    }
}

/// Runs each case as a fixture, with `path` as the path to its value.
async fn check_cases(path: &str, cases: &[Case<'_>]) {
    let directory = tempfile::tempdir().unwrap();
    for (
        index,
        Case {
            condition,
            value,
            is_kept,
        },
    ) in cases.iter().enumerate()
    {
        let config = format!(r#"{{"where": [{{"path": "{path}", {condition}}}]}}"#);
        let fixture =
            format!(r#"{{"type": "a", "config": {config}, "payload": {{"v": {value}}}}}"#);
        let expected = json!({"outcome": if *is_kept { "keep" } else { "skip" }});
        fs::write(directory.path().join(format!("{index}.json")), fixture).unwrap();
        fs::write(
            directory.path().join(format!("{index}.expected.json")),
            expected.to_string(),
        )
        .unwrap();
    }
    let report = run_and_capture(
        build_plugin_command(directory.path(), &["test", "filter", "."]),
        true,
    )
    .await;
    assert_contains(report, &format!("\n{} passed", cases.len()));
}

#[tokio::test]
async fn filter_compares_numbers_and_numeric_strings_exactly() {
    let cases = [
        Case::new(r#""atLeast": 100"#, r#""250.00""#, true),
        Case::new(r#""atLeast": 100"#, r#""99.999999999999999999999""#, false),
        Case::new(r#""atLeast": 100"#, r#""0100""#, true),
        Case::new(r#""atLeast": 100"#, "1e99999999999999999999", true),
        Case::new(
            r#""atLeast": 1000000000000000000"#,
            "999999999999999999",
            false,
        ),
        Case::new(r#""atLeast": "1000000000000000000""#, "1e18", true),
        Case::new(r#""atLeast": 1e400"#, "9e399", false),
        Case::new(r#""atLeast": -1.5"#, "-1.25", true),
        Case::new(r#""atLeast": -1.5"#, "-15", false),
        Case::new(r#""atLeast": 0"#, "-0.0", true),
        Case::new(r#""atLeast": 0"#, "-1e-400", false),
        Case::new(r#""atLeast": 0"#, r#""Infinity""#, false),
        Case::new(r#""atMost": 0"#, r#""""#, false),
        Case::new(r#""atMost": 0.01"#, "0.002", true),
        Case::new(r#""atMost": 9007199254740992"#, "9007199254740993", false),
        Case::new(r#""equals": 250"#, r#""250.00""#, true),
        Case::new(r#""equals": "250""#, "250.0", true),
        Case::new(r#""equals": "1.1""#, r#""1.10""#, false),
        Case::new(r#""notIn": [0]"#, r#""0.00""#, false),
    ];
    check_cases("v", &cases).await;
}

#[tokio::test]
async fn a_filter_path_that_ends_in_brackets_tests_each_element() {
    let cases = [
        Case::new(r#""equals": "vip""#, r#"["new", "vip"]"#, true),
        Case::new(r#""equals": ["vip"]"#, r#"["vip"]"#, true),
        Case::new(r#""notIn": ["vip"]"#, r#"["new", "vip"]"#, false),
        Case::new(r#""atLeast": 5"#, "[1, 2]", false),
    ];
    check_cases("v[]", &cases).await;
}

#[tokio::test]
async fn filter_accepts_globs_that_resemble_regular_expressions() {
    let cases = [
        Case::new(r#""matches": "order.*""#, r#""order.placed""#, true),
        Case::new(r#""matches": "*.*""#, r#""a.b""#, true),
        Case::new(r#""matches": "[urgent] *""#, r#""[urgent] a""#, true),
        Case::new(r#""matches": "$*""#, r#""$5""#, true),
        Case::new(r#""glob": "^1.*""#, r#""^1.2""#, true),
    ];
    check_cases("v", &cases).await;
}

#[tokio::test]
async fn filter_refuses_a_regular_expression_and_other_configs_that_skip_everything() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    for (mut condition, expected) in [
        (
            json!({"matches": "^refs/heads/.*$"}),
            r#"use "refs/heads/*""#,
        ),
        (json!({"matches": "refs/heads/.*"}), r#"use "refs/heads/*""#),
        (json!({"matches": "^refs/tags/"}), r#"use "refs/tags/*""#),
        (
            json!({"matches": r"@example\.com$"}),
            r#"use "*@example.com""#,
        ),
        (json!({"matches": "main|master"}), "`in` or `any`"),
        (json!({"matches": r"v\d+"}), "not a regular expression"),
        (json!({"in": []}), "where[0].in is empty"),
        (json!({"atLeast": 10, "atMost": 5}), "contradict"),
        (json!({"exists": false, "equals": 1}), "contradict"),
        (json!({"equals": 1, "notIn": [1]}), "contradict"),
        (json!({"atLeast": "many"}), "where[0].atLeast"),
    ] {
        condition["path"] = "v".into();
        let transform = json!({"plugin": "filter", "config": {"where": [condition]}});
        let response = gateway
            .send_patch(
                &receiver.get_endpoint_path(""),
                json!({"transform": transform}),
            )
            .await;
        assert_eq!(response.status, 422, "{transform}");
        assert_contains(expect_string(&response.json["detail"]), expected);
    }
}

#[tokio::test]
async fn filter_needs_every_where_condition_and_one_any_condition() {
    let gateway = Gateway::start_default().await;
    let config = json!({
        "where": [{"path": "test", "exists": false}],
        "any": [{"path": "total", "atLeast": 100}, {"path": "vip", "equals": true}],
    });
    let receiver = gateway
        .create_receiver(json!({"transform": {"plugin": "filter", "config": config}}))
        .await;
    for payload in [
        json!({"total": "250.00"}),
        json!({"vip": true}),
        json!({}),
        json!({"vip": true, "test": 1}),
    ] {
        gateway.publish_message("order.placed", payload).await;
    }
    let states = collect_field(&gateway.wait_until_drained(&receiver).await, "state");
    assert_eq!(
        states,
        json!(["delivered", "delivered", "skipped", "skipped"])
    );
}
