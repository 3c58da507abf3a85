//! Large, oversized and slow bodies.

use super::*;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

const MIB: usize = 1 << 20;

fn build_padded_webhook(size: usize, delivery: &str) -> Webhook {
    let start = r#"{"email":"ada@example.com","text":""#;
    let end = r#""}"#;
    Webhook::new(
        JSON,
        [start, &"x".repeat(size - start.len() - end.len()), end].concat(),
    )
    .sign_as_github("push", delivery)
}

/// A request whose head has been sent.
struct Upload(BufReader<TcpStream>);

impl Upload {
    async fn send_head(source: &Source, webhook: &Webhook) -> Self {
        let (address, path) = source
            .url
            .trim_start_matches("http://")
            .split_once('/')
            .unwrap();
        let headers = String::from_iter(
            webhook
                .headers
                .iter()
                .map(|(name, value)| format!("{name}: {value}\r\n")),
        );
        let mut upload = Self(BufReader::new(TcpStream::connect(address).await.unwrap()));
        upload
            .write_bytes(format!(
                "POST /{path} HTTP/1.1\r\nhost: {address}\r\n{headers}\r\n"
            ))
            .await;
        upload
    }

    async fn send_head_with_length(source: &Source, webhook: &Webhook) -> Self {
        Self::send_head(
            source,
            &webhook
                .clone()
                .with_header("content-length", webhook.body.len()),
        )
        .await
    }

    async fn write_bytes(&mut self, bytes: impl AsRef<[u8]>) {
        tokio::time::timeout(WAIT_TIMEOUT, self.0.write_all(bytes.as_ref()))
            .await
            .unwrap()
            .unwrap();
    }

    async fn read_status(&mut self) -> u16 {
        let mut line = String::new();
        tokio::time::timeout(WAIT_TIMEOUT, self.0.read_line(&mut line))
            .await
            .unwrap()
            .unwrap();
        line[9..12].parse().unwrap()
    }
}

#[tokio::test]
async fn a_secret_removed_during_an_upload_no_longer_verifies_it() {
    let gateway = Gateway::start_default().await;
    let source = Source::create_default(&gateway, "github").await;
    let webhook = build_padded_webhook(100, "1");
    let mut upload = Upload::send_head_with_length(
        &source,
        &webhook.clone().with_header("expect", "100-continue"),
    )
    .await;
    // The gateway has loaded the source by the time it sends `100 Continue`.
    assert_eq!(upload.read_status().await, 100);
    upload.0.read_line(&mut String::new()).await.unwrap();
    gateway
        .send_patch(&source.path, json!({"secrets": ["new"]}))
        .await
        .expect_success();
    upload.write_bytes(&webhook.body).await;
    assert_eq!(
        (upload.read_status().await, count_messages(&gateway).await),
        (401, 0)
    );
}

#[tokio::test]
async fn a_body_of_25_mib_is_accepted_and_delivered() {
    let gateway = Gateway::start_default().await;
    withhold_emails(&gateway).await;
    let raw = create_fat_raw_receiver(&gateway).await;
    let thin = gateway.create_receiver(json!({"format": "raw"})).await;
    let webhook = build_padded_webhook(25 * MIB, "1");
    let source = Source::create_default(&gateway, "github").await;
    assert_eq!(
        source.send_webhook(&webhook).await.status,
        202,
        "{}",
        gateway.send_get(&source.path).await.expect_success()["refusals"]
    );
    assert_eq!(
        collect_field(&gateway.wait_until_drained(&raw).await, "state"),
        json!(["delivered"])
    );
    assert_unchanged(&raw.wait_for_nth_request(1).await, &webhook);
    let shaped = thin.wait_for_nth_request(1).await;
    assert!(shaped.get_text().starts_with(r#"{"text":"x"#));
    assert_eq!(
        shaped.body.len(),
        25 * MIB - r#""email":"ada@example.com","#.len()
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_larger_body_is_refused_without_being_held_in_memory() {
    let gateway = Gateway::start_default().await;
    let source = Source::create_default(&gateway, "github").await;
    let webhook = Webhook::new(JSON, vec![b' '; 25 * MIB + 1]);
    let peak_before = gateway.get_peak_memory_mib();
    assert_eq!(
        Upload::send_head_with_length(&source, &webhook)
            .await
            .read_status()
            .await,
        413
    );
    let waiting = webhook.clone().with_header("expect", "100-continue");
    assert_eq!(
        Upload::send_head_with_length(&source, &waiting)
            .await
            .read_status()
            .await,
        413
    );

    // A client that reads only after writing the whole body still receives the 413.
    let mut eager = Upload::send_head_with_length(&source, &webhook).await;
    eager.write_bytes(&webhook.body).await;
    assert_eq!(eager.read_status().await, 413);

    let mut endless = Upload::send_head(
        &source,
        &Webhook::new(JSON, "").with_header("transfer-encoding", "chunked"),
    )
    .await;
    endless.write_bytes(format!("{:x}\r\n", 100 * MIB)).await;
    endless.write_bytes(&webhook.body).await;
    assert_eq!(endless.read_status().await, 413);
    let growth_mib = gateway.get_peak_memory_mib() - peak_before;
    assert!(growth_mib < 20, "memory grew by {growth_mib} MiB");
    assert_eq!(count_messages(&gateway).await, 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn two_hundred_slow_large_uploads_starve_no_small_request_and_stay_in_bounded_memory() {
    let gateway = Gateway::start_default().await;
    let source = Source::create_default(&gateway, "github").await;
    let webhook = build_padded_webhook(4 * MIB, "large");
    let (leading_bytes, last_byte) = webhook.body.split_at(webhook.body.len() - 1);
    let mut uploads = Vec::new();
    let peak_before = gateway.get_peak_memory_mib();
    for _ in 0..200 {
        uploads.push(Upload::send_head_with_length(&source, &webhook).await);
    }
    for (index, chunk) in leading_bytes.chunks(MIB).enumerate() {
        for upload in &mut uploads {
            upload.write_bytes(chunk).await;
        }
        assert_eq!(
            source
                .send_webhook(&build_padded_webhook(100, &index.to_string()))
                .await
                .status,
            202
        );
    }
    let stalled_growth_mib = gateway.get_peak_memory_mib() - peak_before;

    for upload in &mut uploads {
        upload.write_bytes(last_byte).await;
    }
    assert_eq!(
        source
            .send_webhook(&build_padded_webhook(100, "amid"))
            .await
            .status,
        202
    );
    let statuses =
        futures_util::future::join_all(uploads.iter_mut().map(Upload::read_status)).await;
    // An upload that times out waiting for the memory budget gets a retryable status.
    assert!(
        statuses
            .iter()
            .all(|status| [200, 202, 429, 503].contains(status)),
        "{statuses:?}"
    );
    assert_eq!(statuses.iter().filter(|status| **status == 202).count(), 1);
    let total_growth_mib = gateway.get_peak_memory_mib() - peak_before;
    eprintln!(
        "memory grew by {stalled_growth_mib} MiB while the uploads were stalled, and by {total_growth_mib} MiB in total"
    );
    assert!(stalled_growth_mib < 200 && total_growth_mib < 640);
}
