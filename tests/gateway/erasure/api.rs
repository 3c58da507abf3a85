//! The routes, the catalogue field and the command.

use super::*;
use http::Method;

#[tokio::test]
async fn an_erasure_needs_the_manage_scope_and_is_confined_to_its_tenant() {
    let gateway = start_order_gateway().await;
    let other_tenant = gateway.create_tenant("other").await;
    other_tenant
        .put_catalogue(build_catalogue(&["customer.id"]))
        .await;
    let kept = publish_payload(&other_tenant, ORDER, build_fat_order("ada")).await;
    publish_payload(&gateway, ORDER, build_fat_order("ada")).await;
    wait_for_row_count(&gateway, "message_subjects", 2).await;

    let manager = gateway.create_key(json!({"scopes": ["manage"]})).await;
    let erasure = run_erasure(&manager, json!({"subject": "ada"})).await;
    assert_eq!(erasure["messagesErased"], 1);
    assert_eq!(
        get_message(&other_tenant, &kept).await["payload"],
        build_fat_order("ada")
    );
    let path = format!("/erasures/{}", expect_string(&erasure["id"]));
    other_tenant
        .send_get(&path)
        .await
        .expect_problem(404, "ERASURE_NOT_FOUND");
    for settings in [
        json!({"scopes": ["read", "publish"]}),
        json!({"scopes": ["manage"], "consumer": "acme"}),
    ] {
        let client = gateway.create_key(settings).await;
        let response = client
            .send_post("/erasures", json!({"subject": "ada"}))
            .await;
        response.expect_problem(403, "FORBIDDEN");
        client
            .send_get(&path)
            .await
            .expect_problem(403, "FORBIDDEN");
    }
}

#[tokio::test]
async fn an_invalid_request_names_its_field() {
    let gateway = start_order_gateway().await;
    for (request, field) in [
        (json!({}), "subject"),
        (json!({"subject": " "}), "subject"),
        (json!({"subject": null}), "subject"),
        (json!({"subject": ["ada"]}), "subject"),
        (json!({"subject": "a".repeat(1025)}), "subject"),
        (json!({"subject": "ada", "scope": "all"}), "scope"),
        (json!({"subject": "ada", "scop": "payload"}), "scop"),
    ] {
        let response = gateway.send_post("/erasures", request).await;
        let detail = response.expect_problem(422, "VALIDATION_FAILED");
        assert!(detail.contains(&format!("`{field}`")), "{detail}");
    }
    assert_eq!(count_rows(&gateway, "erasures").await, 0);
}

#[tokio::test]
async fn a_repeated_request_is_audited_once_and_the_subject_is_not_stored() {
    const SUBJECT: &str = "customer-7f3a";
    let gateway = start_order_gateway().await;
    publish_payload(&gateway, ORDER, build_fat_order(SUBJECT)).await;
    let send_request = async || {
        let request = gateway
            .build_request(Method::POST, "/erasures")
            .header("idempotency-key", "erase-1")
            .json(&json!({"subject": SUBJECT, "scope": "payload"}));
        ApiResponse::from_request(request)
            .await
            .unwrap()
            .expect_success()
    };
    let accepted = send_request().await;
    assert_eq!(send_request().await, accepted);
    let erasure = wait_for_erasure(&gateway, &expect_string(&accepted["id"])).await;
    assert_eq!(erasure["payloadsErased"], 1);

    let audit_events = gateway
        .list_all("/audit-events?action=erasure.created")
        .await;
    assert_eq!(
        collect_field(&audit_events, "resourceId"),
        json!([accepted["id"]])
    );
    assert_eq!(
        audit_events[0]["changes"],
        json!([{"field": "scope", "from": null, "to": "payload"}])
    );
    assert_eq!(gateway.find_tables_containing(SUBJECT).await, [""; 0]);
    assert!(!gateway.read_log().contains(SUBJECT));
    assert_eq!(count_rows(&gateway, "message_subjects").await, 0);
    assert_eq!(
        count_rows(&gateway, "erasures WHERE subject_hash IS NOT NULL").await,
        0
    );
}

#[tokio::test]
async fn subject_paths_are_validated_like_other_paths() {
    let gateway = Gateway::start_default().await;
    let schema = json!({"type": "object", "properties": {"customer": {"type": "string"}}});
    let too_many_paths = Vec::from_iter((0..65).map(|index| format!("key{index}")));
    for (entry, place) in [
        (
            json!({"type": "t", "subjects": ["a", "$.b"]}),
            "events[0].subjects[1]",
        ),
        (
            json!({"type": "t", "subjects": ["custmer"], "schema": schema}),
            "events[0].subjects[0]",
        ),
        (
            json!({"type": "t", "subjects": too_many_paths}),
            "events[0].subjects",
        ),
    ] {
        let response = gateway
            .send_put("/catalogue", json!({"events": [entry]}))
            .await;
        response.expect_problem(422, "CATALOGUE_INVALID");
        assert_eq!(
            collect_field(&response.json["problems"], "place"),
            json!([place])
        );
    }
}

#[tokio::test]
async fn the_command_waits_for_the_erasure_and_warns_if_nothing_matched() {
    let gateway = start_order_gateway().await;
    let id = publish_payload(&gateway, ORDER, build_fat_order("ada")).await;
    let run_command = async |args: &[&str]| {
        let output = gateway.build_command(args).output().await.unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{stderr}");
        (
            serde_json::from_slice::<Value>(&output.stdout).unwrap(),
            stderr,
        )
    };
    let (erasure, _) = run_command(&["erase", "ada", "--scope", "payload", "--json"]).await;
    assert_eq!(erasure["state"], "done");
    assert_eq!(erasure["messagesErased"], 1);
    assert_eq!(get_message(&gateway, &id).await["erased"], true);
    let erasure_id = expect_string(&erasure["id"]);
    assert_eq!(
        run_command(&["erase", "--id", &erasure_id, "--json"])
            .await
            .0,
        erasure
    );

    let (_, stderr) = run_command(&["erase", "bo", "--json"]).await;
    assert!(stderr.contains("no message was erased"), "{stderr}");
}
