//! What an incomplete upload leaves in the gateway's temporary files.

use super::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const MARKER: &str = "ada@example.com ";

/// The contents of the unlinked files that the gateway has open in its data directory.
fn read_spool_files(gateway: &Gateway) -> Vec<Vec<u8>> {
    let directory = gateway.get_data_directory().canonicalize().unwrap();
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", gateway.get_pid())).unwrap();
    let is_spool_file = |descriptor: &std::path::PathBuf| {
        std::fs::read_link(descriptor).is_ok_and(|target| {
            target.starts_with(&directory) && target.to_string_lossy().ends_with(" (deleted)")
        })
    };
    descriptors
        .map(|entry| entry.unwrap().path())
        .filter(is_spool_file)
        .filter_map(|descriptor| std::fs::read(descriptor).ok())
        .collect()
}

/// Sends a chunked publish without its last chunk. Its first 128 KiB start in memory.
async fn start_chunked_publish(gateway: &Gateway, body: &str) -> TcpStream {
    let address = gateway.url.trim_start_matches("http://");
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!(
        "POST /api/v2/messages HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {ADMIN_KEY}\r\n\
         content-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n",
        body.len()
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn each_spooled_upload_is_encrypted_with_its_own_key_and_arrives_unchanged() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let payload = MARKER.repeat(20_000);
    let body = json!({"type": "t", "payload": payload}).to_string();
    let streams = [
        start_chunked_publish(&gateway, &body).await,
        start_chunked_publish(&gateway, &body).await,
    ];
    let files = wait_until("both uploads to be spooled", async || {
        let mut files = read_spool_files(&gateway);
        files.retain(|file| file.len() == body.len());
        (files.len() == 2).then_some(files)
    })
    .await;
    for file in &files {
        assert_eq!(memchr::memmem::find(file, MARKER.as_bytes()), None);
    }
    // A reused keystream would repeat a block, since the body repeats every 16 bytes.
    let blocks = Vec::from_iter(files.iter().flat_map(|file| file.chunks_exact(16)));
    let distinct_blocks = std::collections::HashSet::<_>::from_iter(&blocks);
    assert_eq!(distinct_blocks.len(), blocks.len());

    for mut stream in streams {
        stream.write_all(b"0\r\n\r\n").await.unwrap();
        let mut status_line = [0; 12];
        stream.read_exact(&mut status_line).await.unwrap();
        assert_eq!(&status_line, b"HTTP/1.1 202");
    }
    for request in receiver.wait_for_requests(2).await {
        assert!(request.parse_json()["payload"] == payload);
    }
}
