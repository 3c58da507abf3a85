//! No schema and no payload makes validation take unbounded time, memory or stack.

use super::*;
use postern::model::catalogue::{Catalogue, Document};
use postern::model::counters::CatalogueVersion;

/// The gateway moves work above this cost off the request thread.
const INLINE_COST_LIMIT: usize = 256 << 10;

fn build_expression_schema(operators: [Value; 3]) -> Value {
    let mut branches = Vec::from(operators.map(|operator| {
        let properties = json!({"op": operator, "args": {"type": "array", "items": {"$ref": "#"}}});
        json!({"type": "object", "required": ["op", "args"], "properties": properties})
    }));
    branches.push(json!({"type": "integer", "minimum": 0}));
    json!({"oneOf": branches})
}

fn nest_expression(depth: usize, operator: &Value, leaf: Value) -> Value {
    (0..depth).fold(leaf, |inner, _| json!({"op": operator, "args": [inner]}))
}

#[tokio::test]
async fn recursive_one_of_is_decided_with_the_path_of_the_invalid_value() {
    let gateway = Gateway::start_default().await;
    // The library dispatches on the first list's constants, and must try every branch of the
    // second.
    for operators in [
        [json!("and"), json!("or"), json!("not")],
        [json!(1.5), json!(2.5), json!(3.5)],
    ] {
        let schema =
            build_expression_schema(operators.clone().map(|operator| json!({"const": operator})));
        put_schema(&gateway, schema).await.expect_success();
        for depth in [12, 40, 63] {
            publish_text(&gateway, nest_expression(depth, &operators[2], json!(7)))
                .await
                .expect_success();
            let response = publish_text(
                &gateway,
                nest_expression(depth, &operators[2], json!("secret")),
            )
            .await;
            assert!(
                !response
                    .expect_problem(422, "PAYLOAD_INVALID")
                    .contains("secret")
            );
            assert_eq!(response.json["path"], "/args/0".repeat(depth));
        }
    }
    assert_peak_memory_is_bounded(&gateway);
}

#[tokio::test]
async fn schemas_past_a_limit_are_refused_on_save() {
    let gateway = Gateway::start_default().await;
    let build_string_schema = || json!({"type": "string"});
    let many_patterns: Vec<_> = (0..200)
        .map(|index| json!({"pattern": format!("\\p{{L}}{{50}}{index}")}))
        .collect();
    let cases = [
        (
            build_chain(5_000, |next| next, build_string_schema()),
            "limit of 128",
        ),
        (
            build_chain(5_000, |next| json!({"not": next}), build_string_schema()),
            "limit of 128",
        ),
        (
            build_chain(
                40,
                |next| json!({"allOf": [next, next]}),
                build_string_schema(),
            ),
            "limit of 100000",
        ),
        (
            build_chain(
                40,
                |next| json!({"anyOf": [next, next], "unevaluatedItems": false}),
                build_string_schema(),
            ),
            "limit of 100000",
        ),
        (
            build_chain(
                3,
                |next| json!({"anyOf": [build_string_schema(), next]}),
                json!({"$ref": "#"}),
            ),
            "cycle",
        ),
        (
            json!({"$dynamicAnchor": "a", "allOf": [{"$dynamicRef": "#a"}]}),
            "cycle",
        ),
        (
            build_chain(10_001, |next| json!({"items": next}), build_string_schema()),
            "limit of 10000",
        ),
        (build_dynamic_scope_doubling(30), "limit of 64 MiB"),
        (
            json!({"allOf": vec![json!({"not": {}}); 200_000]}),
            "limit of 64 MiB",
        ),
        (json!({"anyOf": many_patterns}), "limit of 64 MiB"),
        (
            json!({"pattern": "((a{1000}){1000}){1000}"}),
            "limit of 10485760 bytes",
        ),
        (
            json!({"properties": {"k".repeat(5_000): {}}}),
            "limit of 4096 bytes",
        ),
        (
            json!({"description": "d".repeat(5 << 20)}),
            "limit of 4194304",
        ),
    ];
    for (schema, expected) in cases {
        let response = put_schema(&gateway, schema).await;
        assert_contains(&response.expect_problem(422, "CATALOGUE_INVALID"), expected);
        assert_eq!(
            collect_field(&response.json["problems"], "place"),
            json!(["events[0].schema"])
        );
    }
    assert_peak_memory_is_bounded(&gateway);
}

/// Each level binds one more dynamic anchor in two ways, so the last level has 2^`level_count`
/// dynamic scopes.
fn build_dynamic_scope_doubling(level_count: usize) -> Value {
    let mut definitions = Map::new();
    for level in 0..level_count {
        for side in ["l", "r"] {
            let properties = json!({
                "l": {"$ref": format!("l{}", level + 1)},
                "r": {"$ref": format!("r{}", level + 1)},
            });
            let mut definition =
                json!({"$id": format!("{side}{level}"), "$dynamicAnchor": format!("a{level}")});
            definition["properties"] = if level + 1 < level_count {
                properties
            } else {
                json!({"x": {"$dynamicRef": "l1#a1"}})
            };
            definitions.insert(format!("{side}{level}"), definition);
        }
    }
    json!({"$id": "https://example.com/root", "$ref": "l0", "$defs": definitions})
}

#[tokio::test]
async fn long_chains_within_the_limits_do_not_overflow_the_stack() {
    let gateway = Gateway::start_default().await;
    let recursion = json!({"type": "array", "items": {"$ref": "#"}});
    let schemas = [
        build_chain(125, |next| next, recursion.clone()),
        build_chain(60, |next| json!({"oneOf": [next]}), recursion.clone()),
        build_chain(
            60,
            |next| json!({"if": true, "then": next}),
            recursion.clone(),
        ),
    ];
    for schema in schemas {
        put_schema(&gateway, schema).await.expect_success();
        publish_text(&gateway, "[".repeat(128) + &"]".repeat(128))
            .await
            .expect_success();
        publish_text(&gateway, "[".repeat(128) + "1" + &"]".repeat(128))
            .await
            .expect_problem(422, "PAYLOAD_INVALID");
    }

    // Compiling and dropping this one must not recurse along its references.
    let mut schema = build_chain(
        6_000,
        |next| json!({"type": "object", "properties": {"a": next}}),
        json!({}),
    );
    let references = (0..6_000).map(|index| {
        (
            format!("p{index:04}"),
            json!({"$ref": format!("#/$defs/d{}", 5_999 - index)}),
        )
    });
    schema["properties"] = references.collect::<Map<_, _>>().into();
    put_schema(&gateway, schema).await.expect_success();
    publish_text(&gateway, json!({"a": {"a": 1}}))
        .await
        .expect_problem(422, "PAYLOAD_INVALID");
    gateway
        .send_get("/catalogue/manifest")
        .await
        .expect_success();
    put_schema(&gateway, "{}").await.expect_success();
    publish_text(&gateway, 1).await.expect_success();
}

#[tokio::test]
async fn validation_stops_at_the_step_limit() {
    let gateway = Gateway::start_default().await;
    let zeros = format!("[{}]", join_items(5_000, |_| 0));
    let nested_objects = (0..60)
        .fold(json!({}), |inner, _| json!({"a": inner}))
        .to_string();
    let backtracking = "^(a|aa)+(?!b)\\1$";
    let backtracked = "a".repeat(60) + "!";
    let doubling = json!({
        "anyOf": vec![json!({"properties": {"a": {"$ref": "#"}}}); 3],
        "unevaluatedProperties": false,
    });
    let cases = [
        (
            json!({"items": {"allOf": vec![json!({}); 5_000]}}),
            zeros.clone(),
        ),
        (
            json!({"items": {"anyOf": ([vec![json!(false); 5_000], vec![json!(true)]].concat())}}),
            zeros,
        ),
        (
            json!({"pattern": backtracking}),
            json!(backtracked).to_string(),
        ),
        (
            json!({"patternProperties": {backtracking: false}}),
            json!({backtracked: 1}).to_string(),
        ),
        (
            json!({"pattern": "[ab]*a[ab]{5000}c"}),
            json!("ab".repeat(250_000)).to_string(),
        ),
        (
            json!({"pattern": "^(?:(?=.*z).)*$"}),
            json!("a".repeat(100_000) + "z").to_string(),
        ),
    ];
    for (schema, payload) in cases {
        put_schema(&gateway, schema).await.expect_success();
        assert_contains(
            &publish_text(&gateway, payload)
                .await
                .expect_problem(422, "PAYLOAD_INVALID"),
            " steps",
        );
    }
    put_schema(&gateway, doubling).await.expect_success();
    publish_text(&gateway, nested_objects)
        .await
        .expect_success();
}

#[tokio::test]
async fn ordinary_patterns_stay_within_the_step_limit() {
    let gateway = Gateway::start_default().await;
    let cases = [
        (
            "^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$",
            "QUJD".repeat(250_000),
        ),
        ("^[\\s\\S]{1,10000}$", "x".repeat(10_000)),
        ("^(?=.*[a-z])(?=.*\\d).{8,}$", "Password1".repeat(20)),
        ("^(?!\\s*$).+", "text ".repeat(20_000)),
        ("^(?:(?!\\.\\.).)*$", "a/b.c".repeat(2_000)),
        ("^\\p{L}{1,64}$", "é".repeat(64)),
        ("\\bend\\b", "word ".repeat(2_000) + "end"),
    ];
    for (pattern, string) in cases {
        put_schema(&gateway, json!({"pattern": pattern}))
            .await
            .expect_success();
        let response = publish_text(&gateway, json!(string)).await;
        assert_eq!(response.status, 202, "{pattern}: {}", response.text);
    }
}

#[tokio::test]
async fn large_enums_and_unique_items_are_linear() {
    let gateway = Gateway::start_default().await;
    let values = join_items(30_000, |index| format!("[{index}.5]"));
    put_schema(
        &gateway,
        format!(r#"{{"uniqueItems": true, "items": {{"enum": [{values}]}}}}"#),
    )
    .await
    .expect_success();
    publish_text(&gateway, format!("[{values}]"))
        .await
        .expect_success();
    let response = publish_text(&gateway, format!("[{values},[29999.50]]")).await;
    assert_contains(
        &response.expect_problem(422, "PAYLOAD_INVALID"),
        "non-unique",
    );
    let response = publish_text(&gateway, "[[1]]").await;
    assert_eq!(
        (&response.json["path"], response.text.len() < 1_000),
        (&json!("/0"), true)
    );
}

#[tokio::test]
async fn largest_payload_of_tiny_values_is_validated_in_bounded_memory() {
    let gateway = Gateway::start_default().await;
    put_schema(&gateway, json!({"type": "array", "maxItems": 10}))
        .await
        .expect_success();
    let payload = format!("[{}0]", r#"{"a":0},"#.repeat(3 << 20));
    assert_contains(
        &publish_text(&gateway, payload)
            .await
            .expect_problem(422, "PAYLOAD_INVALID"),
        "more than 10 items",
    );
    assert_peak_memory_is_bounded(&gateway);
}

#[tokio::test]
async fn stored_catalogue_past_the_limits_loads_and_fails_only_its_unusable_type() {
    let mut gateway = Gateway::start_default().await;
    let stored = json!({
        "events": [
            {"type": "t", "schema": build_chain(5_000, |next| next, json!({}))},
            {"type": "never", "schema": false},
            {"type": "usable", "description": "d".repeat(20_000), "schema": {"type": "integer"}},
        ],
    });
    gateway
        .send_put("/catalogue", stored.clone())
        .await
        .expect_problem(422, "CATALOGUE_INVALID");
    gateway.stop_process().await;
    let update = format!("UPDATE tenants SET catalogue = '{stored}', catalogue_version = 1");
    gateway
        .database
        .run_query(&gateway.get_data_directory(), &update)
        .await;
    gateway.start_process().await;

    assert_contains(
        &publish_text(&gateway, 1)
            .await
            .expect_problem(422, "CATALOGUE_INVALID"),
        "limit of 128",
    );
    gateway
        .send_post("/messages", json!({"type": "usable", "payload": 1}))
        .await
        .expect_success();
    gateway
        .send_post("/messages", json!({"type": "usable", "payload": ""}))
        .await
        .expect_problem(422, "PAYLOAD_INVALID");
    gateway
        .send_post("/messages", json!({"type": "never", "payload": 1}))
        .await
        .expect_problem(422, "PAYLOAD_INVALID");
    let manifest = gateway
        .send_get("/catalogue/manifest")
        .await
        .expect_success();
    assert_eq!(
        manifest["components"]["messages"]
            .as_object()
            .unwrap()
            .len(),
        3
    );

    let file = gateway.get_data_directory().join("catalogue.json");
    std::fs::write(&file, r#"{"events": [{"type": "t"}]}"#).unwrap();
    assert!(
        gateway
            .build_command(&["catalogue", "apply", file.to_str().unwrap()])
            .output()
            .await
            .unwrap()
            .status
            .success()
    );
    publish_text(&gateway, 1).await.expect_success();
}

#[test]
fn only_cheap_validations_are_estimated_below_the_inline_limit() {
    let estimate_cost = |schema: Value| {
        let document =
            Document::parse_json(&json!({"events": [{"type": "t", "schema": schema}]}).to_string())
                .unwrap();
        let rules = Catalogue::new(document, CatalogueVersion::default(), Vec::new())
            .unwrap()
            .get_rules("t");
        assert!(
            rules.estimate_validation_cost(1) > INLINE_COST_LIMIT,
            "the first validation compiles the schema"
        );
        _ = rules.validate_payload(b"{}");
        rules.estimate_validation_cost(4_096)
    };
    let line = json!({
        "type": "object",
        "required": ["sku"],
        "properties": {"sku": {"pattern": "^[A-Z]{3}-\\d+$"}},
    });
    let ordinary = json!({
        "properties": {"lines": {"items": line}, "note": {"anyOf": [{"type": "string"}, line]}},
    });
    assert!(estimate_cost(ordinary) < INLINE_COST_LIMIT);
    assert!(
        estimate_cost(build_expression_schema([json!({}), json!({}), json!({})]))
            > INLINE_COST_LIMIT
    );
    assert!(
        estimate_cost(build_chain(
            10,
            |next| json!({"allOf": [next, next]}),
            json!({})
        )) > INLINE_COST_LIMIT
    );
    assert!(estimate_cost(json!({"pattern": "(a+)\\1"})) > INLINE_COST_LIMIT);
}
