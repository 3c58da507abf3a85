//! Upload, versions, pinning and the cache.

use super::*;
use std::sync::atomic::{AtomicBool, Ordering};

/// Returns the component with every occurrence of `from` replaced by `to`, which must have the same
/// length.
fn rename_in_component(name: &str, from: &str, to: &str) -> Vec<u8> {
    let mut bytes = read_component(name);
    while let Some(offset) = bytes
        .windows(from.len())
        .position(|window| window == from.as_bytes())
    {
        bytes[offset..offset + from.len()].copy_from_slice(to.as_bytes());
    }
    bytes
}

/// Only `pseudonymise` changes the note.
async fn publish_and_get_note(api: &ApiClient) -> Value {
    let id = api
        .publish_message("order.placed", json!({"note": "a@example.com"}))
        .await;
    serde_json::from_str::<Value>(&expect_string(&api.get_event(&id).await["body"])).unwrap()["payload"]["note"].take()
}

#[tokio::test]
async fn an_invalid_component_is_refused_with_a_hint() {
    let gateway = Gateway::start_default().await;
    for (bytes, expected_hint) in [
        (Vec::new(), "not WebAssembly"),
        (b"junk".to_vec(), "postern plugin build"),
        (b"\0asm\x01\0\0\0".to_vec(), "core WebAssembly module"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "must export exactly one of"),
        (
            read_component("test-source")[..2000].to_vec(),
            "cannot be compiled",
        ),
        (
            rename_in_component("test-source", "@0.1.0", "@0.9.0"),
            "this gateway has version 0.1.x",
        ),
        (
            rename_in_component("test-source", "receive", "deceive"),
            "export every function of the `source` world",
        ),
        (
            rename_in_component("test-source", "plugin/secrets", "plugin/network"),
            "postern:plugin/network",
        ),
    ] {
        assert_contains(
            upload_component(&gateway, "mine", bytes)
                .await
                .expect_problem(422, "PLUGIN_INVALID"),
            expected_hint,
        );
    }
    gateway
        .send_get("/plugins/mine")
        .await
        .expect_problem(404, "PLUGIN_NOT_FOUND");
    upload_component(&gateway, "standard", read_component("test-family"))
        .await
        .expect_problem(409, "PLUGIN_BUILT_IN");
}

#[tokio::test]
async fn a_plugin_is_restricted_to_its_world_its_tenant_and_valid_configs() {
    let (gateway, receiver) = start_with_test_family().await;
    let response = upload_component(&gateway, "mine", read_component("test-transform")).await;
    assert_contains(
        response.expect_problem(422, "PLUGIN_INVALID"),
        "`mine` is a family and this component is a transform",
    );
    let response = gateway
        .send_patch(
            &receiver.get_endpoint_path(""),
            json!({"transform": {"plugin": "mine"}}),
        )
        .await;
    assert_eq!(response.status, 422);
    assert_contains(response.text, "family");
    assert_contains(
        set_family(&gateway, json!({"plugin": "filter"}))
            .await
            .expect_problem(422, "CATALOGUE_INVALID"),
        "transform",
    );
    let response = set_family(&gateway, json!({"plugin": "mine", "config": {"wrong": 1}})).await;
    assert_contains(
        response.expect_problem(422, "CATALOGUE_INVALID"),
        "`wrong` is not a setting",
    );

    let other = gateway.create_tenant("other").await;
    other
        .send_get("/plugins/mine")
        .await
        .expect_problem(404, "PLUGIN_NOT_FOUND");
    set_family(&other, json!({"plugin": "mine"}))
        .await
        .expect_problem(422, "CATALOGUE_INVALID");
}

#[tokio::test]
async fn a_name_resolves_to_the_newest_version_and_one_in_use_cannot_be_deleted() {
    let (gateway, _receiver) = start_with_test_family().await;
    assert_eq!(
        upload_component(&gateway, "mine", read_component("test-family"))
            .await
            .expect_success()["version"],
        1
    );
    assert_eq!(publish_and_get_note(&gateway).await, "a@example.com");
    let second = upload_component(&gateway, "mine", read_component("pseudonymise"))
        .await
        .expect_success();
    assert_eq!(
        (&second["version"], &second["world"]),
        (&json!(2), &json!("family"))
    );
    assert_eq!(
        second["digest"],
        postern_receiver::content_hash(&read_component("pseudonymise"))
    );
    assert_eq!(publish_and_get_note(&gateway).await, "[email]");
    gateway
        .send_delete("/plugins/mine@2")
        .await
        .expect_problem(409, "PLUGIN_IN_USE");

    set_family(&gateway, json!({"plugin": "mine@3"}))
        .await
        .expect_problem(422, "CATALOGUE_INVALID");
    set_family(&gateway, json!({"plugin": "mine@1"}))
        .await
        .expect_success();
    assert_eq!(publish_and_get_note(&gateway).await, "a@example.com");
    assert_contains(
        gateway
            .send_delete("/plugins/mine")
            .await
            .expect_problem(409, "PLUGIN_IN_USE"),
        "the family `own`",
    );
    gateway
        .send_delete("/plugins/mine@2")
        .await
        .expect_success();
    assert_eq!(
        collect_field(
            &gateway.send_get("/plugins/mine").await.expect_success()["versions"],
            "version"
        ),
        json!([1])
    );

    set_family(&gateway, json!({"plugin": "standard"}))
        .await
        .expect_success();
    gateway.send_delete("/plugins/mine").await.expect_success();
    let names = collect_field(&gateway.list_all("/plugins?world=family").await, "name");
    assert_eq!(names, json!(["chain-log", "standard"]));
}

#[tokio::test]
async fn a_swap_under_load_fails_no_request() {
    let (gateway, _receiver) = start_with_test_family().await;
    let is_done = AtomicBool::new(false);
    let publishers = futures_util::future::join_all((0..4).map(|_| async {
        while !is_done.load(Ordering::Relaxed) {
            assert_eq!(try_publish(&gateway, json!({})).await.status, 202);
        }
    }));
    let swaps = async {
        for (name, note) in [
            ("pseudonymise", "[email]"),
            ("test-family", "a@example.com"),
        ]
        .repeat(3)
        {
            upload_component(&gateway, "mine", read_component(name))
                .await
                .expect_success();
            assert_eq!(publish_and_get_note(&gateway).await, note);
        }
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(publishers, swaps);
}

#[tokio::test]
async fn a_component_is_compiled_once_for_all_tenants_and_restarts() {
    use std::os::unix::fs::MetadataExt;
    let mut gateway = Gateway::new(Database::create_empty().await, &[]);
    let cache = gateway.get_data_directory().join("plugin-cache");
    // Remove the symlink to the cache that the other tests share.
    std::fs::remove_file(&cache).unwrap();
    gateway.start_process().await;
    let digest =
        postern_receiver::content_hash(&read_component("pseudonymise")).replace("sha256:", "");
    let list_cache_files = || -> Vec<_> {
        let files = cache.read_dir().unwrap().map(Result::unwrap);
        let matching_files =
            files.filter(|file| file.file_name().to_string_lossy().starts_with(&digest));
        matching_files
            .map(|file| (file.path(), file.metadata().unwrap().ino()))
            .collect()
    };
    upload_component(&gateway, "mine", read_component("pseudonymise"))
        .await
        .expect_success();
    let first = list_cache_files();
    assert_eq!(first.len(), 1);
    upload_component(
        &gateway.create_tenant("other").await,
        "theirs",
        read_component("pseudonymise"),
    )
    .await
    .expect_success();
    set_family(&gateway, json!({"plugin": "mine"}))
        .await
        .expect_success();
    let _receiver = gateway.create_receiver(json!({})).await;

    gateway.restart_process().await;
    assert_eq!(publish_and_get_note(&gateway).await, "[email]");
    assert_eq!(list_cache_files(), first);

    gateway.stop_process().await;
    std::fs::write(&first[0].0, "damaged").unwrap();
    gateway.start_process().await;
    assert_eq!(publish_and_get_note(&gateway).await, "[email]");
    assert_ne!(list_cache_files(), first);
}

#[tokio::test]
async fn the_number_of_a_deleted_version_is_never_reused() {
    let gateway = Gateway::start_default().await;
    let upload_version = async |component_name| {
        gateway
            .upload_plugin("t", component_name)
            .await
            .expect_success()["version"]
            .take()
    };
    assert_eq!(
        [
            upload_version("test-transform").await,
            upload_version("filter").await
        ],
        [1, 2]
    );
    gateway.send_delete("/plugins/t@2").await.expect_success();
    assert_eq!(upload_version("cloudevents").await, 3);
    gateway.send_delete("/plugins/t").await.expect_success();
    assert_eq!(upload_version("filter").await, 4);
}
