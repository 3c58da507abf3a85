mod client;
mod database;
mod decryption;
mod gateway;
mod receiver;

pub use client::{ApiClient, ApiResponse};
pub use database::{Database, PostgresCluster};
pub use gateway::{ADMIN_KEY, Gateway, build_postern_command};
pub use receiver::{ReceivedRequest, Receiver};

use serde_json::Value;
use std::time::{Duration, Instant};

/// The timeout of every wait in the tests. Only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Calls `poll` until it returns `Some`, and panics after `WAIT_TIMEOUT`.
pub async fn wait_until<T>(description: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(value) = poll().await {
            return value;
        }
        assert!(
            Instant::now() < deadline,
            "timed out waiting for {description}"
        );
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
}

#[track_caller]
pub fn expect_string(value: &Value) -> String {
    value
        .as_str()
        .unwrap_or_else(|| panic!("not a string: {value}"))
        .into()
}

/// Returns the value of `field` in each element of `array`.
pub fn collect_field(array: &Value, field: &str) -> Value {
    array
        .as_array()
        .unwrap_or_else(|| panic!("not an array: {array}"))
        .iter()
        .map(|element| element[field].clone())
        .collect()
}

/// Returns the stem and contents of each file in `$POSTERN_TEST_PAYLOADS/<set_name>`, sorted by
/// stem. The files are not part of the repository.
pub fn read_payload_files(set_name: &str) -> Vec<(String, Vec<u8>)> {
    let root = std::env::var_os("POSTERN_TEST_PAYLOADS").expect("POSTERN_TEST_PAYLOADS");
    let directory = std::path::Path::new(&root).join(set_name);
    let paths = std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file());
    let mut files: Vec<_> = paths
        .map(|path| {
            (
                path.file_stem().unwrap().to_string_lossy().into_owned(),
                std::fs::read(&path).unwrap(),
            )
        })
        .collect();
    files.sort();
    assert!(!files.is_empty(), "no files in {set_name}");
    files
}
