//! Which messages an erasure finds, and the lifetime of the index rows.

use super::*;
use http::Method;

#[tokio::test]
async fn the_index_follows_the_catalogue_and_covers_earlier_messages() {
    let gateway = Gateway::start_default().await;
    let build_order = |number: usize| json!({"customer": {"id": number % 10}, "number": number});
    publish_orders(&gateway, (0..2500).map(build_order)).await;
    assert_eq!(erase_subject(&gateway, 1).await, 0);

    gateway
        .put_catalogue(build_catalogue(&["customer.id"]))
        .await;
    assert_eq!(erase_subject(&gateway, 1).await, 250);
    assert_eq!(erase_subject(&gateway, 1).await, 0);

    gateway.put_catalogue(build_catalogue(&["number"])).await;
    assert_eq!(erase_subject(&gateway, 2).await, 1);
    assert_eq!(count_rows(&gateway, "message_subjects").await, 2500);

    gateway.put_catalogue(build_catalogue(&[])).await;
    wait_for_row_count(&gateway, "subject_indexes", 0).await;
    assert_eq!(count_rows(&gateway, "message_subjects").await, 0);
}

#[tokio::test]
async fn all_matching_entries_apply_and_a_retraction_inherits_subject_paths() {
    let gateway = Gateway::start_default().await;
    let entries = json!([
        {"type": "order.*", "subjects": ["**.*email*"]},
        {"type": ORDER, "identifiers": ["id"], "subjects": ["buyers[].id"]},
        {"type": "voided", "lifecycle": "retracted", "retracts": [ORDER]},
        {"type": "note"},
    ]);
    gateway.put_catalogue(json!({"events": entries})).await;
    for event_type in [ORDER, "order.paid", "voided", "note"] {
        let by_email = json!({"contact": {"workEmail": "Ada@Example.com "}});
        publish_payload(&gateway, event_type, by_email).await;
        publish_payload(
            &gateway,
            event_type,
            json!({"buyers": [{"id": 7}, {"id": "42"}]}),
        )
        .await;
    }
    assert_eq!(erase_subject(&gateway, "ada@example.com").await, 3);
    assert_eq!(erase_subject(&gateway, 42).await, 2);
}

#[tokio::test]
async fn a_78_digit_integer_is_compared_exactly() {
    let gateway = start_order_gateway().await;
    let prefix = "9".repeat(77);
    for last_digit in [1, 2] {
        let payload = format!(r#"{{"customer":{{"id":{prefix}{last_digit}}}}}"#);
        let body = format!(r#"{{"type":"{ORDER}","payload":{payload}}}"#);
        gateway
            .send_request(Method::POST, "/messages", body)
            .await
            .expect_success();
    }
    let body = format!(r#"{{"subject": {prefix}1 }}"#);
    let accepted = gateway
        .send_request(Method::POST, "/erasures", body)
        .await
        .expect_success();
    let erasure = wait_for_erasure(&gateway, &expect_string(&accepted["id"])).await;
    assert_eq!(erasure["messagesErased"], 1);
    assert_eq!(erase_subject(&gateway, format!("{prefix}2")).await, 1);
}

#[tokio::test]
async fn a_message_with_too_many_subjects_has_one_index_row_and_is_still_found() {
    let gateway = start_order_gateway().await;
    let payload = json!({"customer": {"id": Vec::from_iter(0..5000)}});
    publish_payload(&gateway, ORDER, payload).await;
    assert_eq!(erase_subject(&gateway, 5000).await, 0);
    assert_eq!(count_rows(&gateway, "message_subjects").await, 1);
    assert_eq!(erase_subject(&gateway, 4999).await, 1);
}

#[tokio::test]
async fn an_undecodable_message_is_reported_and_does_not_block_later_ones() {
    let gateway = Gateway::start_default().await;
    let directory = gateway.get_data_directory();
    let damage_messages = async |event_type: &str| {
        let statement =
            format!("UPDATE messages SET payload = clear_payload WHERE type = '{event_type}'");
        gateway.database.run_query(&directory, &statement).await;
    };
    let mut ids = Vec::new();
    for event_type in ["damaged-before-indexing", "damaged-after-indexing", ORDER] {
        ids.push(publish_payload(&gateway, event_type, build_fat_order("ada")).await);
    }
    damage_messages("damaged-before-indexing").await;
    gateway
        .put_catalogue(json!({"events": [{"type": "*", "subjects": ["customer.id"]}]}))
        .await;
    wait_for_row_count(&gateway, "message_subjects", 3).await;
    damage_messages("damaged-after-indexing").await;

    let erasure = run_erasure(&gateway, json!({"subject": "ada", "scope": "payload"})).await;
    assert_eq!(erasure["messagesErased"], 1);
    assert_eq!(erasure["messagesUnreadable"], 2);
    let output = gateway
        .build_command(&["erase", "ada"])
        .output()
        .await
        .unwrap();
    assert_eq!(output.status.code(), Some(1));

    for id in &ids[..2] {
        gateway
            .send_delete(&format!("/messages/{id}/payload"))
            .await
            .expect_success();
    }
    let erasure = run_erasure(&gateway, json!({"subject": "ada"})).await;
    assert_eq!(erasure["messagesUnreadable"], 0);
}

#[tokio::test]
async fn index_rows_are_deleted_by_erasure_retention_and_tenant_deletion() {
    let gateway = Gateway::start_with_env(&[("POSTERN_CLEANUP_INTERVAL_SECONDS", "0.05")]).await;
    let deleted_tenant = gateway.create_tenant("deleted").await;
    for api in [&gateway.api, &deleted_tenant] {
        api.put_catalogue(build_catalogue(&["customer.id", "customer.email"]))
            .await;
        publish_payload(api, ORDER, build_fat_order("ada")).await;
    }
    let id = publish_payload(&gateway, ORDER, build_fat_order("bo")).await;
    wait_for_row_count(&gateway, "message_subjects", 6).await;

    gateway
        .send_delete(&format!("/messages/{id}/payload"))
        .await
        .expect_success();
    assert_eq!(count_rows(&gateway, "message_subjects").await, 4);
    // The row of `customer.id` remains, since that field is not personal.
    assert_eq!(erase_subject(&deleted_tenant, "ada@example.com").await, 1);
    assert_eq!(count_rows(&gateway, "message_subjects").await, 3);

    gateway
        .send_delete("/tenants/deleted")
        .await
        .expect_success();
    wait_for_row_count(&gateway, "subject_indexes", 1).await;
    assert_eq!(count_rows(&gateway, "message_subjects").await, 2);
    assert_eq!(count_rows(&gateway, "erasures").await, 0);

    gateway
        .send_patch("/tenants/default", json!({"retentionSeconds": 0.001}))
        .await
        .expect_success();
    wait_for_row_count(&gateway, "message_subjects", 0).await;
}

#[tokio::test]
async fn an_erasure_resumes_after_a_crash_and_counts_each_message_once() {
    const MESSAGE_COUNT: usize = 3000;
    let mut gateway = start_order_gateway().await;
    publish_orders(&gateway, (0..MESSAGE_COUNT).map(|_| build_fat_order("ada"))).await;
    let request = gateway
        .build_request(Method::POST, "/erasures")
        .json(&json!({"subject": "ada"}));
    let pending_request = tokio::spawn(request.send());
    wait_for_row_count(&gateway, "erasures WHERE messages_erased > 0", 1).await;
    gateway.kill_and_restart().await;
    pending_request.abort();

    let audit_events = gateway
        .list_all("/audit-events?action=erasure.created")
        .await;
    let erasure = wait_for_erasure(&gateway, &expect_string(&audit_events[0]["resourceId"])).await;
    assert_eq!(erasure["messagesErased"], MESSAGE_COUNT);
    let messages = gateway.list_all("/messages").await;
    assert_eq!(
        collect_field(&messages, "personalDataErased"),
        json!(vec![true; MESSAGE_COUNT])
    );
}

#[tokio::test]
async fn concurrent_erasures_and_indexing_leave_no_index_row_of_an_erased_payload() {
    let gateway = Gateway::start_default().await;
    let customers = ["a", "b", "c", "d"];
    let orders = customers
        .iter()
        .cycle()
        .take(1200)
        .map(|customer| build_fat_order(customer));
    publish_orders(&gateway, orders).await;
    let messages = gateway.list_all("/messages").await;
    gateway
        .put_catalogue(build_catalogue(&["customer.id"]))
        .await;

    let erasures = customers[1..]
        .iter()
        .map(|customer| run_erasure(&gateway, json!({"subject": customer, "scope": "payload"})));
    let delete_payloads = async {
        for message in messages.as_array().unwrap().iter().step_by(customers.len()) {
            let path = format!("/messages/{}/payload", expect_string(&message["id"]));
            gateway.send_delete(&path).await.expect_success();
        }
    };
    let (erasures, ()) = tokio::join!(futures_util::future::join_all(erasures), delete_payloads);
    assert_eq!(
        collect_field(&json!(erasures), "messagesErased"),
        json!([300, 300, 300])
    );
    assert_eq!(count_rows(&gateway, "message_subjects").await, 0);
}
