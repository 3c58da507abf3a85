//! Plugins with limited address space, and the cache of compiled plugins.

use super::*;
use std::{
    fs::{self, File},
    path::PathBuf,
    time::{Duration, SystemTime},
};

#[tokio::test]
async fn plugins_run_with_64_gib_of_address_space() {
    let mut gateway = Gateway::new(Database::create_empty().await, &[]);
    gateway.prelude = format!("ulimit -v {}", 64 << 20);
    gateway.start_process().await;
    assert_delivers(&gateway).await;

    let component = fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/plugins/dist/test-family.wasm"
    ))
    .unwrap();
    gateway
        .send_request(http::Method::PUT, "/plugins/uploaded", component)
        .await
        .expect_success();
    let catalogue = json!({
        "families": {"own": {"plugin": "uploaded"}},
        "events": [{"type": "*", "family": "own"}],
    });
    gateway.put_catalogue(catalogue).await;
    let response = gateway
        .send_post(
            "/messages",
            json!({"type": "t", "payload": {"do": "allocate"}}),
        )
        .await;
    assert_contains(&response.expect_problem(503, "PLUGIN_FAILED"), "256 MiB");
    gateway.publish_message("t", json!({})).await;
}

struct CacheFixture {
    gateway: Gateway,
    /// The compiled `standard` plugin, in a cache that no other test shares.
    cached_file: PathBuf,
}

impl CacheFixture {
    async fn fill_cache() -> Self {
        let mut gateway = Gateway::new(Database::create_empty().await, &[]);
        let cache_directory = gateway.get_data_directory().join("plugin-cache");
        fs::remove_file(&cache_directory).unwrap();
        gateway.start_process().await;
        gateway.stop_process().await;
        let cached_file = fs::read_dir(cache_directory)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        Self {
            gateway,
            cached_file,
        }
    }
}

#[tokio::test]
async fn a_corrupt_cache_file_is_recompiled() {
    let CacheFixture {
        mut gateway,
        cached_file,
    } = CacheFixture::fill_cache().await;
    let original = fs::read(&cached_file).unwrap();
    let mut zeroed = original.clone();
    // The machine code, which wasmtime does not check.
    zeroed[original.len() / 8..original.len() / 2].fill(0);
    for damaged in [zeroed, original[..10].to_vec()] {
        fs::write(&cached_file, &damaged).unwrap();
        gateway.start_process().await;
        assert_delivers(&gateway).await;
        gateway.stop_process().await;
        assert!(
            fs::read(&cached_file).unwrap() != damaged,
            "the damaged file was not replaced"
        );
    }
    gateway.start_process().await;
    assert_eq!(gateway.read_log().matches("failed its checksum").count(), 2);
}

#[tokio::test]
async fn only_cache_files_that_no_process_has_used_recently_are_pruned() {
    let CacheFixture {
        mut gateway,
        cached_file,
    } = CacheFixture::fill_cache().await;
    let create_file = |file_name: &str, age_days: u64| {
        let path = cached_file.with_file_name(file_name);
        File::create(&path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(age_days * 86_400))
            .unwrap();
        path
    };
    let kept_files = [
        create_file("recent.cwasm", 1),
        create_file("unrelated.txt", 30),
    ];
    let pruned_files = [create_file("old.cwasm", 30), create_file(".tmpAbc123", 30)];
    gateway.start_process().await;
    wait_until("pruning", async || {
        pruned_files.iter().all(|path| !path.exists()).then_some(())
    })
    .await;
    assert!(cached_file.exists() && kept_files.iter().all(|path| path.exists()));
}
