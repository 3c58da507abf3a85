//! PostgreSQL servers that the gateway cannot run on.

use super::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

async fn assert_start_fails(url: String, expected: &str) {
    let log = get_startup_error(Database::Postgres(url), &[]).await;
    assert_contains(log.lines().last().unwrap(), expected);
    assert!(!log.contains("sourceId"), "{log}");
}

/// Completes one startup handshake as PostgreSQL 11 would.
async fn accept_as_version_11(listener: TcpListener) {
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut startup_message = vec![0; stream.read_u32().await.unwrap() as usize - 4];
    stream.read_exact(&mut startup_message).await.unwrap();
    // AuthenticationOk, ParameterStatus and ReadyForQuery.
    for (kind, body) in [
        (b'R', &[0_u8; 4][..]),
        (b'S', b"server_version\x0011.22\0"),
        (b'Z', b"I"),
    ] {
        stream
            .write_all(&[&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat())
            .await
            .unwrap();
    }
    _ = stream.read_u8().await;
}

#[tokio::test]
async fn an_old_postgres_version_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "postgres://postern@{}/postern?sslmode=disable",
        listener.local_addr().unwrap()
    );
    tokio::join!(
        accept_as_version_11(listener),
        assert_start_fails(url, "PostgreSQL 11, and version 15 or later")
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_unusable_database_role_or_server_is_named() {
    let cluster = PostgresCluster::start_server();
    let admin_url = cluster.get_url();
    let get_url = |role: &str, database: &str| {
        format!("postgres://{role}@127.0.0.1:{}/{database}", cluster.port)
    };

    run_sql(
        &admin_url,
        "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0",
    )
    .await;
    assert_start_fails(get_url("postgres", "latin"), "encoding is LATIN1").await;

    run_sql(&admin_url, "CREATE ROLE limited LOGIN").await;
    assert_start_fails(
        get_url("limited", "postgres"),
        "the role limited cannot create tables",
    )
    .await;

    Gateway::start_on_database(Database::Postgres(admin_url.clone()), &[])
        .await
        .stop_process()
        .await;
    run_sql(&admin_url, "GRANT CREATE ON SCHEMA public TO limited").await;
    assert_start_fails(
        get_url("limited", "postgres"),
        "permission denied for table migrations",
    )
    .await;

    run_sql(
        &admin_url,
        "ALTER ROLE limited SET default_transaction_read_only = on",
    )
    .await;
    assert_start_fails(
        get_url("limited", "postgres"),
        "default_transaction_read_only",
    )
    .await;

    let data_directory = run_sql(&admin_url, "SHOW data_directory").await.remove(0);
    cluster.stop_immediately();
    std::fs::write(format!("{data_directory}/standby.signal"), "").unwrap();
    cluster.start_process();
    assert_start_fails(admin_url, "read-only standby").await;
}
