//! Inputs past a limit are refused, and inputs within the limits take bounded memory.

mod connections;
#[cfg(target_os = "linux")]
mod memory;
mod settings;
#[cfg(target_os = "linux")]
mod spool;

use crate::harness::*;
use http::Method;
use serde_json::{Value, json};
use std::io::Read;

const MIB: usize = 1 << 20;

pub fn compress_gzip(plain: impl AsRef<[u8]>) -> Vec<u8> {
    let mut compressed = Vec::new();
    flate2::read::GzEncoder::new(plain.as_ref(), flate2::Compression::fast())
        .read_to_end(&mut compressed)
        .unwrap();
    compressed
}

#[tokio::test]
async fn a_gzip_request_is_decoded_within_the_limit() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({"format": "raw"})).await;
    let publish_gzip = async |body: Vec<u8>| {
        ApiResponse::from_request(
            gateway
                .build_request(Method::POST, "/messages")
                .header("content-encoding", "GZIP")
                .body(body),
        )
        .await
        .unwrap()
    };
    let message = compress_gzip(r#"{"type":"t","payload":1.10}"#);
    assert_eq!(publish_gzip(message.clone()).await.status, 202);
    assert_eq!(receiver.wait_for_nth_request(1).await.get_text(), "1.10");
    publish_gzip(message[..message.len() - 1].into())
        .await
        .expect_problem(400, "MALFORMED_GZIP");
    let gibibyte_of_spaces = compress_gzip(vec![b' '; MIB]).repeat(1024);
    assert!(
        publish_gzip(gibibyte_of_spaces)
            .await
            .expect_problem(413, "BODY_TOO_LARGE")
            .contains("25 MiB")
    );
}
