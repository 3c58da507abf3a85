//! Every field of a catalogue has a limit, and an error response has a bounded size.

use super::*;

fn build_names(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("n{index}")).collect()
}

fn build_string(length: usize) -> String {
    "x".repeat(length)
}

fn build_network(name: String) -> Value {
    json!({"chainId": 1, "finalityDepth": 1, "name": name})
}

fn build_families(names: Vec<String>, family: Value) -> Value {
    let families = Map::from_iter(names.into_iter().map(|name| (name, family.clone())));
    json!({"families": families})
}

#[tokio::test]
async fn each_field_is_refused_past_the_limit_that_openapi_declares() {
    let gateway = Gateway::start_default().await;
    let openapi =
        ApiResponse::from_request(gateway.http.get(format!("{}/openapi.json", gateway.url)))
            .await
            .unwrap()
            .expect_success();
    let get_limit = |schema: &str, pointer: &str| {
        let limit = openapi["components"]["schemas"][schema]["properties"]
            .pointer(pointer)
            .and_then(Value::as_u64);
        limit.unwrap_or_else(|| panic!("{schema} declares no {pointer}")) as usize
    };
    let assert_limit_enforced =
        async |limit: usize, location: &str, build: &dyn Fn(usize) -> Value| {
            let response = gateway.send_put("/catalogue", build(limit + 1)).await;
            assert_contains(
                &response.expect_problem(422, "CATALOGUE_INVALID"),
                &limit.to_string(),
            );
            assert!(
                expect_string(&response.json["problems"][0]["place"]).starts_with(location)
                    && response.text.len() < 2_000,
                "{response:?}"
            );
        };

    for field in ["type", "description", "family"] {
        let limit = get_limit("Entry", &format!("/{field}/maxLength"));
        assert_limit_enforced(
            limit,
            &format!("events[0].{field}"),
            &|length| json!({"events": [{field: build_string(length)}]}),
        )
        .await;
    }
    for field in ["identifiers", "personalData", "retracts"] {
        let location = format!("events[0].{field}");
        let limit = get_limit("Entry", &format!("/{field}/maxItems"));
        assert_limit_enforced(
            limit,
            &location,
            &|count| json!({"events": [{field: build_names(count)}]}),
        )
        .await;
        let limit = get_limit("Entry", &format!("/{field}/items/maxLength"));
        assert_limit_enforced(
            limit,
            &location,
            &|length| json!({"events": [{field: [build_string(length)]}]}),
        )
        .await;
    }
    let limit = get_limit("Catalogue", "/events/maxItems");
    assert_limit_enforced(
        limit,
        "events",
        &|count| json!({"events": vec![json!({}); count]}),
    )
    .await;

    let limit = get_limit("Catalogue", "/networks/maxItems");
    assert_limit_enforced(
        limit,
        "networks",
        &|count| json!({"networks": vec![build_network(String::new()); count]}),
    )
    .await;
    let limit = get_limit("Network", "/name/maxLength");
    assert_limit_enforced(
        limit,
        "networks[0].name",
        &|length| json!({"networks": [build_network(build_string(length))]}),
    )
    .await;

    let standard = json!({"plugin": "standard"});
    let limit = get_limit("Catalogue", "/families/maxProperties");
    assert_limit_enforced(limit, "families", &|count| {
        build_families(build_names(count), standard.clone())
    })
    .await;
    let limit = get_limit("Catalogue", "/families/propertyNames/maxLength");
    assert_limit_enforced(limit, "families.x", &|length| {
        build_families(vec![build_string(length)], standard.clone())
    })
    .await;
    let limit = get_limit(
        "Catalogue",
        "/families/additionalProperties/properties/plugin/maxLength",
    );
    assert_limit_enforced(limit, "families.n0.plugin", &|length| {
        build_families(build_names(1), json!({"plugin": build_string(length)}))
    })
    .await;
    let build_config = |length| {
        build_families(
            build_names(1),
            json!({"plugin": "standard", "config": build_string(length)}),
        )
    };
    assert_limit_enforced(1 << 20, "families.n0.config", &build_config).await;
}

#[tokio::test]
async fn refusal_lists_a_bounded_number_of_problems_and_counts_the_rest() {
    let gateway = Gateway::start_default().await;
    let lifecycle = "é".repeat(1_000);
    let events: Vec<_> = build_names(5_000)
        .iter()
        .map(|name| json!({"type": name, "lifecycle": lifecycle}))
        .collect();
    let response = gateway
        .send_put("/catalogue", json!({"events": events}))
        .await;
    assert!(
        response
            .expect_problem(422, "CATALOGUE_INVALID")
            .ends_with("and 4800 more problems")
    );
    assert_eq!(
        (
            response.json["problems"].as_array().unwrap().len(),
            &response.json["omittedProblems"]
        ),
        (200, &json!(4_800))
    );
    assert!(response.text.len() < 100_000, "{}", response.text.len());
}

#[tokio::test]
async fn repeated_key_is_refused_by_its_path() {
    let gateway = Gateway::start_default().await;
    let body = r#"{"events": [{"type": "a"}, {"type": "b", "schema": {"not": {"type": "null", "\u0074ype": "array"}}}]}"#;
    let response = gateway.send_request(Method::PUT, "/catalogue", body).await;
    assert_contains(
        &response.expect_problem(422, "VALIDATION_FAILED"),
        "`events.schema.not.type`: is repeated",
    );
    gateway
        .send_request(Method::PUT, "/catalogue", "{")
        .await
        .expect_problem(400, "MALFORMED_JSON");
}

#[tokio::test]
async fn largest_catalogues_are_refused_in_bounded_memory() {
    let gateway = Gateway::start_default().await;
    let body = format!(r#"{{"events": [{}{{}}]}}"#, "{},".repeat(8_000_000));
    assert_contains(
        &gateway
            .send_request(Method::PUT, "/catalogue", body)
            .await
            .expect_problem(422, "CATALOGUE_INVALID"),
        "10000",
    );
    assert_peak_memory_is_bounded(&gateway);
}

#[tokio::test]
async fn entries_that_multiply_past_a_limit_are_refused() {
    let gateway = Gateway::start_default().await;
    let mut events: Vec<_> = build_names(9_000)
        .iter()
        .map(|name| json!({"type": name}))
        .collect();
    events.push(json!({"type": "*", "personalData": build_names(1_000)}));
    let response = gateway
        .send_put("/catalogue", json!({"events": events}))
        .await;
    assert_contains(
        &response.expect_problem(422, "CATALOGUE_INVALID"),
        "limit of 500000",
    );

    let build_pattern = |index: usize| {
        format!("*{index:014b}")
            .replace('0', "a*")
            .replace('1', "b*")
    };
    let events: Vec<_> = (0..10_000)
        .map(|index| json!({"type": build_pattern(index)}))
        .collect();
    let response = gateway
        .send_put("/catalogue", json!({"events": events}))
        .await;
    assert_contains(
        &response.expect_problem(422, "CATALOGUE_INVALID"),
        "limit of 5000000 comparisons",
    );
}

#[tokio::test]
async fn dropped_personal_fields_are_deleted_once_no_event_depends_on_them() {
    let gateway = Gateway::start_default().await;
    let put_catalogue = async |prefix: &str| {
        let paths = Vec::from_iter((0..1000).map(|index| format!("{prefix}{index}")));
        let events = Vec::from_iter(
            (0..11).map(|index| json!({"type": format!("t{index}"), "personalData": paths})),
        );
        gateway.put_catalogue(json!({"events": events})).await;
    };
    let receiver = gateway
        .create_receiver(json!({"paused": true, "format": "raw"}))
        .await;
    put_catalogue("unneeded").await;
    put_catalogue("needed").await;
    gateway.publish_message("t0", json!({"needed0": 1})).await;
    put_catalogue("later").await;
    put_catalogue("latest").await;
    assert_eq!(gateway.find_tables_containing("unneeded").await, [""; 0]);
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    assert_eq!(receiver.wait_for_nth_request(1).await.get_text(), "{}");
}
