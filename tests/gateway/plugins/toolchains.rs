//! Scaffolds and examples, built with each language's own tools outside the checkout.

use super::*;
use std::fs;

/// Paths that use every part of the syntax, and a payload with tokens that JSON parsers often
/// normalise.
const PATHS_FIXTURE: &str = r#"{"type": "a", "withheld": ["**.*mail*", "a\\.b", "fees[].payer", "x.**", "p.**.**.q", "s\\*", "l.k"],
"payload": {"E\u004dAIL": 1, "a.b": 2, "a": {"b": 3, "mails": []}, "fees": [[{"payer": 4, "Payer": 5, "n": 1.10}], {}],
"x": {"y": 6}, "p": {"q": 7, "r": {"q": 8, "t": "\"},\u0000 😀"}}, "s*": 9, "st": 1e400, "l": [{"k": null}, "k"], "st": 0,
"fees[0][Payer]": 1, "fees[][n]": 2, "fees[1].payer": 3, "x[y]": 4, "p[r]": {"q": 5, "n": 6}, "l[j][k]": 7, "l[0][1][k][]": 8}}"#;

/// Builds a scaffold for each world and returns their parent directory.
async fn build_scaffolds(language: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for world in ["family", "transform", "source"] {
        run_and_capture(
            build_plugin_command(
                directory.path(),
                &["new", world, "--language", language, "--world", world],
            ),
            true,
        )
        .await;
    }
    // The built-in family generates the expected output for the scaffold's own field removal.
    fs::write(
        directory.path().join("family/fixtures/paths.json"),
        PATHS_FIXTURE,
    )
    .unwrap();
    run_and_capture(
        build_plugin_command(
            directory.path(),
            &["test", "standard", "family/fixtures/paths.json", "--update"],
        ),
        true,
    )
    .await;
    let mut forged: Value = serde_json::from_slice(
        &fs::read(directory.path().join("source/fixtures/example.json")).unwrap(),
    )
    .unwrap();
    forged["body"] = "{}".into();
    fs::write(
        directory.path().join("source/fixtures/forged.json"),
        forged.to_string(),
    )
    .unwrap();

    for (world, expected) in [
        ("family", "2 passed"),
        ("transform", "log: wrapping order.placed"),
        ("source", "\"refuse\""),
    ] {
        let mut test = build_plugin_command(&directory.path().join(world), &["test"]);
        test.env(
            "CARGO_TARGET_DIR",
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("scaffolds"),
        );
        assert_contains(run_and_capture(test, true).await, expected);
    }
    directory
}

/// Copies `example` next to the scaffolds, runs its fixtures, and runs `checker` in every project
/// directory.
async fn check_example_and_types(directory: &Path, example: &str, checker: &[&str]) {
    let mut copy = Command::new("cp");
    copy.arg("-r")
        .arg(format!("{PLUGINS}/examples/{example}"))
        .arg(directory);
    run_and_capture(copy, true).await;
    assert_contains(
        run_and_capture(build_plugin_command(directory, &["test", example]), true).await,
        "3 passed",
    );
    for project in ["family", "transform", "source", example] {
        let mut check = Command::new(checker[0]);
        check
            .args(&checker[1..])
            .current_dir(directory.join(project));
        run_and_capture(check, true).await;
    }
}

#[tokio::test]
#[ignore = "needs Rust's wasm32-unknown-unknown target"]
async fn a_rust_scaffold_builds_and_runs_in_a_gateway() {
    let directory = build_scaffolds("rust").await;
    let gateway = Gateway::start_default().await;
    let component = directory.path().join("transform/transform.wasm");
    run_and_capture(
        gateway.build_command(&["plugin", "push", component.to_str().unwrap()]),
        true,
    )
    .await;
    let receiver = gateway
        .create_receiver(json!({"transform": {"plugin": "transform"}}))
        .await;
    gateway
        .publish_message("order.placed", json!({"n": 1}))
        .await;
    assert_eq!(
        receiver.wait_for_nth_request(1).await.parse_json(),
        json!({"kind": "order.placed", "data": {"n": 1}})
    );
}

#[tokio::test]
#[ignore = "needs componentize-py and mypy"]
async fn the_python_scaffolds_and_example_pass_and_type_check() {
    check_example_and_types(
        build_scaffolds("python").await.path(),
        "downgrade",
        &["mypy"],
    )
    .await;
}

#[tokio::test]
#[ignore = "needs jco and tsc"]
async fn the_javascript_scaffolds_and_example_pass_and_type_check() {
    check_example_and_types(
        build_scaffolds("javascript").await.path(),
        "slack-message",
        &["tsc", "-p", "jsconfig.json"],
    )
    .await;
}

const THROWING_PLUGIN: &str = r#"// The bundler drops this line and the blank one, so its line numbers differ.

import { readLength } from "./helper.js";

export const transformRules = {
  checkConfig() {},

  apply({ payload }) {
    if (payload === "1") throw new Error("boom");
    if (payload === "2") readLength(JSON.parse("null"));
    throw "not today";
  },
};
"#;

#[tokio::test]
#[ignore = "needs jco"]
async fn a_javascript_error_is_shown_with_its_message_and_line() {
    let directory = tempfile::tempdir().unwrap();
    run_and_capture(
        build_plugin_command(
            directory.path(),
            &["new", "t", "--language", "js", "--world", "transform"],
        ),
        true,
    )
    .await;
    let project = directory.path().join("t");
    fs::write(project.join("plugin.js"), THROWING_PLUGIN).unwrap();
    fs::write(
        project.join("helper.js"),
        "\nexport function readLength(list) {\n  return list.length;\n}\n",
    )
    .unwrap();
    for payload in 1..=3 {
        let fixture = json!({"type": "a", "payload": payload});
        fs::write(project.join(format!("{payload}.json")), fixture.to_string()).unwrap();
    }
    let report = run_and_capture(
        build_plugin_command(&project, &["test", ".", "1.json", "2.json", "3.json"]),
        false,
    )
    .await;
    for expected in [
        "Error: boom",
        "at plugin.js:9",
        "TypeError",
        "at helper.js:3",
        "at plugin.js:10",
    ] {
        assert_contains(&report, expected);
    }
    // An error is a failure of the plugin; only a string is a rejection.
    assert_eq!(
        (
            report.matches("\"failed\"").count(),
            report.matches("\"rejected\": \"not today\"").count()
        ),
        (2, 1)
    );
    assert!(!report.contains("expected a string"), "{report}");
}
