use super::*;
use serde_json::json;

#[tokio::test]
async fn yaml_and_json_apply_identically_in_every_encoding() {
    let gateway = Gateway::start_default().await;
    write_file(
        gateway.get_data_directory(),
        "clean.yaml",
        read_example("catalogue.yaml"),
    );
    run_cli(&gateway, "catalogue diff clean.yaml --exit-code")
        .await
        .expect_failure(7, "differs");
    run_cli(&gateway, "catalogue apply clean.yaml")
        .await
        .expect_success();
    let baseline = gateway.send_get("/catalogue").await.expect_success();
    assert_eq!(
        baseline["events"][0],
        json!({"type": "github.*", "personalData": ["**.*email*"]})
    );

    for (name, text) in [
        ("c.yaml", read_example("catalogue.yaml")),
        ("c.json", format!("{baseline:#}\n").replace("  ", "\t")),
    ] {
        for bytes in encode_file_variants(&text) {
            write_file(gateway.get_data_directory(), name, bytes);
            let applied = run_cli_json(&gateway, &format!("catalogue apply {name}")).await;
            assert_eq!(
                json!([
                    applied["changed"],
                    applied["diff"],
                    applied["noLongerPersonal"]
                ]),
                json!([false, "", []])
            );
            assert_eq!(run_cli_json(&gateway, "catalogue get").await, baseline);
        }
    }
    assert_eq!(
        run_cli(&gateway, "catalogue get")
            .await
            .expect_success()
            .parse::<Value>()
            .unwrap(),
        baseline
    );
}

#[tokio::test]
async fn check_needs_no_gateway_and_gives_each_problem_its_line_and_column() {
    let directory = tempfile::tempdir().unwrap();
    let two_problems = "events:\n  - type: a\n    family: nope\n  - type: b\n    personalData:\n      - ok\n      - a..b\n";
    let cases = [
        (
            "c.yaml",
            two_problems,
            "c.yaml:3:5: events[0].family: unknown family `nope`",
        ),
        (
            "c.yaml",
            two_problems,
            "c.yaml:7:9: events[1].personalData[1]",
        ),
        (
            "c.yaml",
            "events:\n  - type: a\n    personaldata: [x]\n",
            "c.yaml:3:5: `events[0].personaldata`",
        ),
        (
            "c.yaml",
            "events:\n  - type: a\n    personalData: [x]\n    personalData: [y]\n",
            "line 4",
        ),
        (
            "c.yaml",
            "events:\n  - type: a\n    personalData: [**.email]\n",
            "line 3",
        ),
        ("c.yaml", "# nothing yet\n", "c.yaml holds no catalogue"),
        (
            "c.json",
            "{\n\t\"events\": [\n\t\t{\"type\": \"a\", \"version\": \"two\"}\n\t]\n}",
            "c.json:3:17: `events[0].version`",
        ),
        ("c.json", "{\n  \"events\": [,]\n}", "line 2 column 14"),
    ];
    for (name, text, expected_error) in cases {
        write_file(&directory, name, text);
        CommandOutput::run_command(
            build_postern_command()
                .args(["catalogue", "check", name])
                .current_dir(&directory),
        )
        .await
        .expect_failure(1, expected_error);
    }
    write_file(
        &directory,
        "c.yml",
        "events:\n  - {type: a, description: null, personalData: [no, on]}\n",
    );
    let checked = CommandOutput::run_command(
        build_postern_command()
            .args(["catalogue", "check", "c.yml", "--json"])
            .current_dir(&directory),
    )
    .await
    .expect_success();
    assert_eq!(
        checked.parse::<Value>().unwrap(),
        json!({"valid": true, "types": 1, "personalFields": 2})
    );
}

#[tokio::test]
async fn diff_warns_of_a_field_that_stops_being_personal_and_changes_nothing() {
    let gateway = Gateway::start_default().await;
    let before = json!({"events": [{"type": "user.made", "personalData": ["email", "phone"]}]});
    gateway.put_catalogue(before.clone()).await;
    write_file(
        gateway.get_data_directory(),
        "c.yaml",
        "events:\n  - type: user.made\n  - {type: user.*, personalData: [email]}\n",
    );
    let diff = run_cli(&gateway, "catalogue diff c.yaml").await;
    assert!(
        diff.stderr
            .contains("`user.made.phone` stops being personal")
            && !diff.stderr.contains("email"),
        "{diff:?}"
    );
    assert!(
        diff.expect_success()
            .lines()
            .any(|line| line.starts_with('-') && line.contains("phone"))
    );
    assert_eq!(
        run_cli_json(&gateway, "catalogue diff c.yaml").await["noLongerPersonal"],
        json!(["user.made.phone"])
    );

    write_file(
        gateway.get_data_directory(),
        "c.yaml",
        "families:\n  mine:\n    plugin: absent\n",
    );
    run_cli(&gateway, "catalogue apply c.yaml")
        .await
        .expect_failure(3, "c.yaml:2:3: families.mine");
    assert_eq!(
        gateway.send_get("/catalogue").await.expect_success(),
        before
    );
}

#[tokio::test]
async fn a_catalogue_with_any_line_endings_is_printed_as_json() {
    let gateway = Gateway::start_default().await;
    for line_end in ["\r", "\r\n", "\n"] {
        let document = ["{", "\t\"events\": [{\"type\": \"t\"}]", "}"].join(line_end);
        gateway
            .send_request(http::Method::PUT, "/catalogue", document)
            .await
            .expect_success();
        let printed = CommandOutput::run_command(&mut gateway.build_command(&["catalogue", "get"]))
            .await
            .expect_success();
        assert_eq!(printed, "{\n  \"events\": [{\"type\": \"t\"}]\n}\n");
    }
}
