//! `ETag` and `If-Match`.

use crate::harness::*;
use http::Method;
use serde_json::{Value, json};

async fn read_etag(api: &ApiClient, path: &str) -> String {
    api.send_get(path).await.headers["etag"]
        .to_str()
        .unwrap()
        .into()
}

async fn write_if_match(
    api: &ApiClient,
    method: Method,
    path: &str,
    etag: &str,
    body: &Value,
) -> ApiResponse {
    ApiResponse::from_request(
        api.build_request(method, path)
            .header("if-match", etag)
            .json(body),
    )
    .await
    .unwrap()
}

#[tokio::test]
async fn a_stale_catalogue_cannot_drop_a_personal_field() {
    let gateway = Gateway::start_default().await;
    let [old, new] = [json!([]), json!(["email"])]
        .map(|paths| json!({"events": [{"type": "t", "personalData": paths}]}));
    gateway.put_catalogue(old.clone()).await;
    let etag = read_etag(&gateway, "/catalogue").await;
    let saved = write_if_match(&gateway, Method::PUT, "/catalogue", &etag, &new).await;
    assert_eq!(
        saved.headers["etag"],
        read_etag(&gateway, "/catalogue").await
    );
    write_if_match(&gateway, Method::PUT, "/catalogue", &etag, &old)
        .await
        .expect_problem(412, "PRECONDITION_FAILED");

    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, old.to_string()).unwrap();
    let mut apply = gateway.build_command(&[
        "catalogue",
        "apply",
        file.path().to_str().unwrap(),
        "--if-match",
        &etag,
    ]);
    let output = apply.output().await.unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("PRECONDITION_FAILED")
    );
    assert_eq!(gateway.send_get("/catalogue").await.expect_success(), new);
}

#[tokio::test]
async fn a_stale_write_to_an_endpoint_a_source_or_a_tenant_changes_nothing() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let source = gateway
        .send_post(
            "/sources",
            json!({"name": "s", "plugin": "github", "secrets": ["s"]}),
        )
        .await
        .expect_success();
    gateway.create_tenant("acme").await;
    for (path, field, values) in [
        (receiver.get_endpoint_path(""), "maxInFlight", [1, 2]),
        (
            format!("/sources/{}", expect_string(&source["id"])),
            "maxBodyBytes",
            [1, 2],
        ),
        ("/tenants/acme".into(), "maxEndpoints", [1, 2]),
    ] {
        let [first, second] = values.map(|value| json!({field: value}));
        let stale = read_etag(&gateway, &path).await;
        write_if_match(&gateway, Method::PATCH, &path, &stale, &first)
            .await
            .expect_success();
        for method in [Method::PATCH, Method::DELETE] {
            write_if_match(&gateway, method, &path, &stale, &second)
                .await
                .expect_problem(412, "PRECONDITION_FAILED");
        }
        assert_eq!(gateway.send_get(&path).await.expect_success()[field], 1);
        for spelling in ["*", "W/ETAG", "\"other\", ETAG"] {
            let if_match = spelling.replace("ETAG", &read_etag(&gateway, &path).await);
            write_if_match(&gateway, Method::PATCH, &path, &if_match, &second)
                .await
                .expect_success();
        }
    }
    let rotation = write_if_match(
        &gateway,
        Method::POST,
        &receiver.get_endpoint_path("/secret-rotations"),
        "\"0\"",
        &json!({}),
    )
    .await;
    rotation.expect_problem(412, "PRECONDITION_FAILED");
    assert_eq!(
        gateway.list_all("/webhooks").await[0]["etag"],
        read_etag(&gateway, &receiver.get_endpoint_path("")).await
    );
}
