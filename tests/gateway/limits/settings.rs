//! Every field of every settings route, taken from the OpenAPI document, at ten times its limit.

use super::*;

/// A route that accepts settings.
struct Route {
    method: Method,
    /// The path template in the OpenAPI document.
    template: &'static str,
    path: String,
    valid_body: Value,
}

struct OpenApiDocument(Value);

impl OpenApiDocument {
    /// Follows references, and picks the alternative that is not null.
    fn resolve_schema<'a>(&'a self, schema: &'a Value) -> &'a Value {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.resolve_schema(self.0.pointer(&reference[1..]).unwrap());
        }
        let alternatives = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        alternatives.map_or(schema, |values| {
            self.resolve_schema(values.iter().find(|other| other["type"] != "null").unwrap())
        })
    }

    /// Each settable field's path, with each of its oversized values.
    fn generate_cases(&self, schema: &Value, path: &[String]) -> Vec<(Vec<String>, Value)> {
        let schema = self.resolve_schema(schema);
        let Some(properties) = schema["properties"].as_object() else {
            return self
                .generate_values(schema, path)
                .into_iter()
                .map(|value| (path.into(), value))
                .collect();
        };
        let unknown_field = ([path, &["x".repeat(100_000)]].concat(), json!(1));
        let cases = properties.iter().flat_map(|(name, field)| {
            self.generate_cases(field, &[path, std::slice::from_ref(name)].concat())
        });
        cases.chain([unknown_field]).collect()
    }

    fn generate_values(&self, schema: &Value, path: &[String]) -> Vec<Value> {
        let has_type = |name: &str| {
            schema["type"] == name
                || schema["type"]
                    .as_array()
                    .is_some_and(|values| values.contains(&json!(name)))
        };
        // A field with no limit of its own is bounded by the size limit of a settings body.
        let repeat_count = |keyword: &str, default: usize| {
            10 * schema[keyword]
                .as_u64()
                .map_or(default, |limit| limit as usize)
        };
        if has_type("boolean") {
            Vec::new()
        } else if has_type("integer") || has_type("number") {
            let maximum = schema["maximum"]
                .as_f64()
                .unwrap_or_else(|| panic!("{path:?} has no maximum"));
            vec![json!(10 * maximum as u64)]
        } else if has_type("array") {
            let item = self.resolve_schema(&schema["items"])["enum"]
                .get(0)
                .cloned()
                .unwrap_or(json!("x"));
            vec![
                json!(vec![item; repeat_count("maxItems", MIB / 4)]),
                json!(["x".repeat(50_000)]),
            ]
        } else if schema["additionalProperties"].is_object() {
            let many_entries: Value = (0..640).map(|index| (format!("x-{index}"), "x")).collect();
            vec![
                many_entries,
                json!({"x".repeat(2560): "x"}),
                json!({"x": "x".repeat(81_920)}),
            ]
        } else {
            vec![json!("x".repeat(repeat_count("maxLength", MIB)))]
        }
    }
}

async fn create_routes(gateway: &Gateway) -> Vec<Route> {
    let pair = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
    let endpoint = json!({
        "url": "https://example.com",
        "transform": {"plugin": "cloudevents"},
        "auth": {
            "oauth2": {
                "tokenUrl": "https://example.com",
                "clientId": "id",
                "clientSecret": "secret",
            },
            "clientCertificate": {
                "certPem": pair.cert.pem(),
                "keyPem": pair.signing_key.serialize_pem(),
            },
        },
    });
    let source = json!({"name": "s", "plugin": "github", "secrets": ["s"]});
    let endpoint_path = format!(
        "/webhooks/{}",
        expect_string(
            &gateway
                .send_post("/webhooks", endpoint.clone())
                .await
                .expect_success()["id"]
        )
    );
    let source_path = format!(
        "/sources/{}",
        expect_string(
            &gateway
                .send_post("/sources", source.clone())
                .await
                .expect_success()["id"]
        )
    );
    let build_create_route = |path: &'static str, valid_body| Route {
        method: Method::POST,
        template: path,
        path: path.to_owned(),
        valid_body,
    };
    let build_update_route = |method, template, path| Route {
        method,
        template,
        path,
        valid_body: json!({}),
    };
    vec![
        build_create_route("/tenants", json!({"slug": "acme"})),
        build_create_route("/keys", json!({"scopes": ["read"]})),
        build_create_route("/portal-links", json!({"consumer": "acme"})),
        build_create_route("/webhooks", endpoint),
        build_create_route("/sources", source),
        build_update_route(Method::PATCH, "/tenants/{slug}", "/tenants/default".into()),
        build_update_route(Method::PATCH, "/sources/{id}", source_path),
        build_update_route(
            Method::POST,
            "/webhooks/{id}/secret-rotations",
            format!("{endpoint_path}/secret-rotations"),
        ),
        build_update_route(Method::PATCH, "/webhooks/{id}", endpoint_path),
    ]
}

#[tokio::test]
async fn each_field_of_each_settings_route_is_refused_at_ten_times_its_limit() {
    let gateway = Gateway::start_default().await;
    let document = OpenApiDocument(
        gateway
            .get_from_root("/openapi.json")
            .await
            .expect_success(),
    );
    let mut case_count = 0;
    for route in create_routes(&gateway).await {
        let Route {
            method,
            template,
            path,
            valid_body,
        } = route;
        let operation =
            &document.0["paths"][format!("/api/v2{template}")][method.as_str().to_lowercase()];
        for (field, value) in document.generate_cases(
            &operation["requestBody"]["content"]["application/json"]["schema"],
            &[],
        ) {
            let mut body = valid_body.clone();
            *field
                .iter()
                .fold(&mut body, |parent, name| &mut parent[name]) = value;
            let body = body.to_string();
            let case = format!("{method} {template} {:.80}", field.join("."));
            let expected_status = if body.len() > MIB { 413 } else { 422 };
            let response = gateway.send_request(method.clone(), &path, body).await;
            assert_eq!(
                response.status, expected_status,
                "{case}: {:.300}",
                response.text
            );
            assert!(
                response.text.len() < 4096,
                "{case}: the refusal has {} bytes",
                response.text.len()
            );
            let names_field = response.text.contains(&field[0][..field[0].len().min(100)]);
            assert!(
                names_field || response.text.contains("limit of 1 MiB"),
                "{case}: {}",
                response.text
            );
            case_count += 1;
        }
        gateway
            .send_request(method, &path, valid_body.to_string())
            .await
            .expect_success();
    }
    assert!(case_count > 150, "only {case_count} cases were generated");
}

#[tokio::test]
async fn patches_cannot_add_up_to_more_than_the_limit_on_settings() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-transform")
        .await
        .expect_success();
    let path = gateway
        .create_receiver(json!({"transform": {"plugin": "own"}}))
        .await
        .get_endpoint_path("");
    let add_member = async |name: &str| {
        gateway
            .send_patch(
                &path,
                json!({"transform": {"config": {name: "x".repeat(600_000)}}}),
            )
            .await
    };
    add_member("first").await.expect_success();
    assert!(
        add_member("second")
            .await
            .expect_problem(413, "BODY_TOO_LARGE")
            .contains("1 MiB")
    );
}

#[tokio::test]
async fn an_unknown_null_field_is_reported_after_any_number_of_valid_nulls() {
    let gateway = Gateway::start_default().await;
    let path = gateway
        .create_receiver(json!({}))
        .await
        .get_endpoint_path("");
    let null_headers: Value = (0..5000)
        .map(|index| (format!("x-{index}"), Value::Null))
        .collect();
    let patch = json!({
        "headers": null_headers,
        "breaker": {"treshold": null},
        "subscriptions": vec!["t"; 1000],
    });
    assert!(
        gateway
            .send_patch(&path, patch)
            .await
            .expect_problem(422, "VALIDATION_FAILED")
            .contains("treshold")
    );
    let huge_patch = json!({"headers": null_headers, "subscriptions": vec!["t"; 1_000_000]});
    gateway
        .send_patch(&path, huge_patch)
        .await
        .expect_problem(413, "BODY_TOO_LARGE");
}

#[tokio::test]
async fn the_patch_schemas_accept_what_the_server_accepts() {
    let gateway = Gateway::start_default().await;
    let document = gateway
        .get_from_root("/openapi.json")
        .await
        .expect_success();
    let routes = create_routes(&gateway).await;
    for (template, patch, is_valid) in [
        (
            "/webhooks/{id}",
            json!({"ordering": null, "paused": null, "retry": null, "subscriptions": null}),
            true,
        ),
        (
            "/webhooks/{id}",
            json!({"headers": {"x-a": null}, "breaker": {"threshold": null}}),
            true,
        ),
        (
            "/webhooks/{id}",
            json!({"auth": {"oauth2": {"scope": "a"}}, "transform": {"config": null}}),
            true,
        ),
        (
            "/webhooks/{id}",
            json!({"auth": null, "transform": null}),
            true,
        ),
        ("/webhooks/{id}", json!({"url": null}), false),
        ("/webhooks/{id}", json!({"retry": {"unknown": null}}), false),
        (
            "/sources/{id}",
            json!({"disabled": null, "consumers": null}),
            true,
        ),
        ("/sources/{id}", json!({"secrets": null}), false),
        (
            "/tenants/{slug}",
            json!({"retentionSeconds": null, "endpointDefaults": {"retry": null}}),
            true,
        ),
    ] {
        let schema = &document["paths"][format!("/api/v2{template}")]["patch"]["requestBody"]["content"]
            ["application/json"];
        assert_eq!(
            jsonschema::is_valid(&schema["schema"], &patch),
            is_valid,
            "{patch}"
        );
        let path = &routes
            .iter()
            .find(|route| route.template == template)
            .unwrap()
            .path;
        assert_eq!(
            gateway.send_patch(path, patch.clone()).await.status,
            if is_valid { 200 } else { 422 },
            "{patch}"
        );
    }
}

#[tokio::test]
async fn a_number_in_a_plugin_config_keeps_every_digit() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-transform")
        .await
        .expect_success();
    let receiver = gateway
        .create_receiver(json!({"transform": {"plugin": "own"}}))
        .await;
    for patch in [
        r#"{"large":340282366920938463463374607431768211457}"#,
        r#"{"price":1.10}"#,
    ] {
        gateway
            .send_request(
                Method::PATCH,
                &receiver.get_endpoint_path(""),
                format!(r#"{{"transform":{{"config":{patch}}}}}"#),
            )
            .await
            .expect_success();
    }
    gateway.publish_message("t", json!({"do": "rewrite"})).await;
    let expected_config = r#"{"large":340282366920938463463374607431768211457,"price":1.10}"#;
    assert!(
        receiver
            .wait_for_nth_request(1)
            .await
            .get_text()
            .starts_with(expected_config)
    );
    assert!(
        gateway
            .send_get(&receiver.get_endpoint_path(""))
            .await
            .text
            .contains(expected_config)
    );
}

#[tokio::test]
async fn a_page_of_large_settings_ends_early_and_the_next_continues_it() {
    let gateway = Gateway::start_default().await;
    gateway
        .upload_plugin("own", "test-transform")
        .await
        .expect_success();
    let settings = json!({
        "url": "https://example.com",
        "transform": {"plugin": "own", "config": "x".repeat(600_000)},
    });
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(
            gateway
                .send_post("/webhooks", settings.clone())
                .await
                .expect_success()["id"]
                .take(),
        );
    }
    assert_eq!(
        collect_field(
            &gateway.send_get("/webhooks").await.expect_success()["data"],
            "id"
        ),
        json!([ids[4], ids[3]])
    );
    assert_eq!(
        collect_field(&gateway.list_all("/webhooks").await, "id"),
        json!(ids)
    );
}
