//! What a schema accepts, and how the manifest and the CLI reproduce it.

use super::*;

const MAX_UINT256: &str =
    "115792089237316195423570985008687907853269984665640564039457584007913129639935";
const TWO_TO_THE_256: &str =
    "115792089237316195423570985008687907853269984665640564039457584007913129639936";

async fn assert_validation_results(
    api: &ApiClient,
    schema: &str,
    valid: &[&str],
    invalid: &[&str],
) {
    put_schema(api, schema).await.expect_success();
    for (payloads, expected_status) in [(valid, 202), (invalid, 422)] {
        for payload in payloads {
            let response = publish_text(api, payload).await;
            assert_eq!(
                response.status, expected_status,
                "{payload} against {schema}: {}",
                response.text
            );
        }
    }
}

#[tokio::test]
async fn numbers_are_compared_exactly() {
    let gateway = Gateway::start_default().await;
    let max = MAX_UINT256;
    let above = TWO_TO_THE_256;
    let assert_results = async |schema: &str, valid: &[&str], invalid: &[&str]| {
        assert_validation_results(&gateway, &schema.replace("MAX", max), valid, invalid).await;
    };
    assert_results(
        r#"{"type": "integer", "maximum": MAX}"#,
        &[max, "-1e400", "1.0", "0e-9"],
        &[above, "1e400"],
    )
    .await;
    assert_results(
        r#"{"exclusiveMinimum": MAX}"#,
        &[above, &format!("{max}.01")],
        &[max],
    )
    .await;
    assert_results(
        r#"{"exclusiveMaximum": -0.1}"#,
        &["-0.10000000000000000001"],
        &["-1e-1", "-0", "-0.09"],
    )
    .await;
    assert_results(r#"{"minimum": 1e-400}"#, &["10e-401"], &["0", "9e-401"]).await;
    assert_results(r#"{"const": MAX}"#, &[max, &format!("{max}0e-1")], &[above]).await;
    assert_results(
        r#"{"enum": [1, {"a": [MAX]}]}"#,
        &["1.0", &format!(r#"{{"a":[{max}]}}"#)],
        &[&format!(r#"{{"a":[{above}]}}"#)],
    )
    .await;
    assert_results(
        r#"{"type": "integer"}"#,
        &["1e999999999999", "150e-1"],
        &["1.00000000000000000001", "1e-400"],
    )
    .await;
    assert_results(
        r#"{"multipleOf": 0.01}"#,
        &["19.99", "0", "1e999999999999"],
        &["19.990000000000000001"],
    )
    .await;
    assert_results(r#"{"multipleOf": 3}"#, &[max], &[above, "1e400"]).await;
    assert_results(
        r#"{"multipleOf": MAX}"#,
        &[max, &format!("-{max}00")],
        &[above],
    )
    .await;
    assert_results(
        r#"{"uniqueItems": true}"#,
        &[&format!("[{max},{above}]")],
        &["[100,1e2]"],
    )
    .await;
}

#[tokio::test]
async fn manifest_and_cli_keep_every_digit() {
    let gateway = Gateway::start_default().await;
    let file = gateway.get_data_directory().join("catalogue.yaml");
    let apply_maximum = async |maximum: &str| {
        let schema = format!(
            "{{maximum: &big {maximum}, minimum: +.10000000000000000001, enum: [*big, 18446744073709551617]}}"
        );
        std::fs::write(
            &file,
            format!("# é\nevents:\n  - type: t\n    schema: {schema}\n"),
        )
        .unwrap();
        let output = gateway
            .build_command(&["catalogue", "apply", file.to_str().unwrap(), "--json"])
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    apply_maximum(TWO_TO_THE_256).await;
    assert_eq!(apply_maximum(MAX_UINT256).await["changed"], true);
    for path in ["/catalogue", "/catalogue/manifest"] {
        let body = gateway.send_get(path).await.text;
        assert_eq!(body.matches(MAX_UINT256).count(), 2, "{body}");
        assert_contains(&body, "0.10000000000000000001");
        assert_contains(&body, "18446744073709551617");
    }
}

#[tokio::test]
async fn nullable_is_honoured() {
    let gateway = Gateway::start_default().await;
    let draft7 = r#""$schema": "http://json-schema.org/draft-07/schema#""#;
    let definitions = r#""definitions": {"s": {"type": "string"}}"#;
    for schema in [
        r#"{"type": "string", "nullable": true}"#.to_owned(),
        r#"{"type": "string", "enum": ["a"], "nullable": true}"#.to_owned(),
        format!(
            r##"{{"allOf": [{{"$ref": "#/definitions/s"}}], "nullable": true, {definitions}}}"##
        ),
        format!(r##"{{{draft7}, "$ref": "#/definitions/s", "nullable": true, {definitions}}}"##),
    ] {
        assert_validation_results(&gateway, &schema, &["null", r#""a""#], &["1"]).await;
    }
    assert_validation_results(
        &gateway,
        r#"{"type": "string", "nullable": false}"#,
        &[],
        &["null"],
    )
    .await;
    assert_validation_results(
        &gateway,
        r#"{"const": {"nullable": true}}"#,
        &[r#"{"nullable": true}"#],
        &["null"],
    )
    .await;
}

#[tokio::test]
async fn drafts_keep_their_own_rules() {
    let gateway = Gateway::start_default().await;
    let draft7 = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "format": "email"}"#;
    assert_validation_results(&gateway, draft7, &[r#""a@example.com""#], &[r#""a""#]).await;
    assert_validation_results(&gateway, r#"{"format": "email"}"#, &[r#""a""#], &[]).await;
    let draft4 = r#"{"$schema": "http://json-schema.org/draft-04/schema#", "maximum": 5, "exclusiveMaximum": true}"#;
    assert_validation_results(&gateway, draft4, &["4"], &["5"]).await;
    for meta_schema in [
        "http://json-schema.org/draft-07/schema#",
        "https://json-schema.org/draft/2020-12/schema",
    ] {
        let valid = r#"{"items": {"type": "string"}}"#;
        let invalid = r#"{"items": {"type": 1}}"#;
        assert_validation_results(
            &gateway,
            &json!({"$ref": meta_schema}).to_string(),
            &[valid],
            &[invalid],
        )
        .await;
    }
    let legacy =
        r#"{"dependencies": {"a": {"properties": {"a": {}}}}, "unevaluatedProperties": false}"#;
    assert_validation_results(&gateway, legacy, &["{}"], &[r#"{"a": 1}"#]).await;
    let repeated_key = r#"{"properties": {"a": {"const": 2}}, "maxProperties": 1}"#;
    assert_validation_results(
        &gateway,
        repeated_key,
        &[r#"{"a": 1, "\u0061": 2}"#],
        &[r#"{"a": 2, "\u0061": 1}"#],
    )
    .await;
}

#[tokio::test]
async fn entries_that_can_never_work_are_refused() {
    let gateway = Gateway::start_default().await;
    let require_id =
        |id: Value| json!({"type": "object", "required": ["id"], "properties": {"id": id}});
    let cases = [
        (json!(false), "`false`"),
        (json!({"enum": []}), "`enum`"),
        (
            require_id(json!({"type": "string", "enum": [1, 2]})),
            "`id`, `enum`",
        ),
        (
            require_id(json!({"type": "integer", "minimum": 5, "exclusiveMaximum": 5})),
            "`minimum`",
        ),
        (
            json!({"type": "object", "required": ["id"], "additionalProperties": false}),
            "add it to `properties`",
        ),
        (
            json!({"$schema": "https://example.com/dialect"}),
            "`$schema`",
        ),
        (
            json!({"$ref": "file:///schema.json"}),
            "`$ref` must point inside",
        ),
        (json!({"pattern": "("}), "regular expression"),
    ];
    for (schema, expected) in cases {
        assert_contains(
            &put_schema(&gateway, schema)
                .await
                .expect_problem(422, "CATALOGUE_INVALID"),
            expected,
        );
    }
    put_schema(
        &gateway,
        json!({"type": "object", "properties": {"retired": false}}),
    )
    .await
    .expect_success();

    let response = gateway
        .send_put(
            "/catalogue",
            json!({"events": [{"type": "postern.order", "schema": {}}]}),
        )
        .await;
    assert_contains(
        &response.expect_problem(422, "CATALOGUE_INVALID"),
        "reserved",
    );
    gateway
        .put_catalogue(json!({"events": [{"type": "postern.*", "personalData": ["url"]}]}))
        .await;
}

#[tokio::test]
async fn manifest_accepts_the_thin_envelope_that_is_delivered() {
    let gateway = Gateway::start_default().await;
    let schema = json!({
        "required": ["id", "contact"],
        "properties": {"contact": {"$ref": "#contact"}},
        "dependentRequired": {"id": ["name"]},
        "$defs": {
            "c": {
                "$anchor": "contact",
                "oneOf": [{"required": ["email"]}, {"required": ["phone"]}],
            },
        },
    });
    let entry = json!({
        "type": "t",
        "schema": schema,
        "personalData": ["name", "**.email", "contact.phone"],
    });
    gateway.put_catalogue(json!({"events": [entry]})).await;
    let mut manifest = gateway
        .send_get("/catalogue/manifest")
        .await
        .expect_success();
    manifest["$ref"] = "#/components/messages/t/payload".into();
    let validator = jsonschema::draft7::new(&manifest).unwrap();

    let mut envelope = json!({
        "evt_id": "evt_1",
        "type": "t",
        "version": 1,
        "timestamp": "2027-01-02T10:00:00.000Z",
        "source_id": "t:v1:1",
        "lifecycle_state": "final",
        "provider": {"headers": {"x-shop": "a"}, "query": "b=1"},
        "payload": {"id": 1, "contact": {}},
    });
    assert!(validator.is_valid(&envelope));
    envelope["provider"]["headers"]["x-shop"] = 1.into();
    assert!(!validator.is_valid(&envelope));
    envelope["provider"] = json!({"headers": {}});
    envelope["payload"] = json!({"id": 1});
    assert!(!validator.is_valid(&envelope));
}

#[tokio::test]
async fn a_pattern_with_nested_counts_accepts_a_long_list_of_matching_strings() {
    let gateway = Gateway::start_default().await;
    let schema = json!({"items": {"pattern": "^([a-z0-9-]{1,63}\\.){1,127}[a-z]{2,63}$"}});
    gateway
        .put_catalogue(json!({"events": [{"type": "t", "schema": schema}]}))
        .await;
    let message = json!({"type": "t", "payload": vec!["mail.example-host.com"; 5000]});
    assert_eq!(gateway.send_post("/messages", message).await.status, 202);
}
