//! The limit on open connections, and the idle timeout.

use super::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

async fn connect_and_write(gateway: &Gateway, request_start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(gateway.url.trim_start_matches("http://"))
        .await
        .unwrap();
    stream.write_all(request_start.as_bytes()).await.unwrap();
    stream
}

async fn wait_until_closed(stream: &mut TcpStream) {
    _ = timeout(WAIT_TIMEOUT, stream.read_to_end(&mut Vec::new()))
        .await
        .expect("the connection is still open");
}

#[tokio::test]
async fn at_the_limit_a_new_connection_evicts_the_longest_idle_one() {
    let gateway = Gateway::start_with_env(&[("POSTERN_MAX_CONNECTIONS", "16")]).await;
    let stalled_upload = format!(
        "POST /api/v2/messages HTTP/1.1\r\nauthorization: Bearer {ADMIN_KEY}\r\ncontent-length: 9\r\n\r\n{{"
    );
    let mut streams = Vec::new();
    for request_start in [
        "",
        "GET /healthz HTTP/1.1\r\n\r\n",
        "GET /heal",
        &stalled_upload,
    ]
    .repeat(10)
    {
        streams.push(connect_and_write(&gateway, request_start).await);
    }
    assert_eq!(
        gateway
            .send_post("/messages", json!({"type": "t", "payload": 1}))
            .await
            .status,
        202
    );
    for stream in &mut streams[..4] {
        wait_until_closed(stream).await;
    }
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_the_configured_timeout() {
    let gateway = Gateway::start_with_env(&[("POSTERN_IDLE_TIMEOUT_SECONDS", "0.5")]).await;
    let mut stream = connect_and_write(&gateway, "GET /healthz HTTP/1.1\r\n\r\n").await;
    let mut status_line = [0; 12];
    stream.read_exact(&mut status_line).await.unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 200");
    wait_until_closed(&mut stream).await;
}
