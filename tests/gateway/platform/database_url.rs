//! Database URLs and `PG*` variables that are refused or reinterpreted.

use super::*;
use tokio::net::TcpListener;

const SECRET: &str = "hunter2hunter2";

/// The listener never responds. It only reserves a loopback port for URLs that must be refused
/// before connecting.
async fn bind_unused_port() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").await.unwrap()
}

#[tokio::test]
async fn an_unsupported_parameter_fails_startup_and_its_value_is_not_logged() {
    let listener = bind_unused_port().await;
    let address = listener.local_addr().unwrap();
    for (query, expected) in [
        (format!("sslpassword={SECRET}"), "`sslpassword`"),
        (format!("sslcrl={SECRET}"), "`sslcrl`"),
        (format!("pasword={SECRET}"), "`pasword`"),
        (format!("sslmode={SECRET}"), "`sslmode`"),
        (format!("port={SECRET}"), "`port`"),
        (
            format!("sslmode=require&sslrootcert=/{SECRET}"),
            "`sslrootcert`",
        ),
        (format!("password=a&{SECRET}"), "percent-encode"),
        ("channel_binding=require".into(), "`channel_binding`"),
        ("require_auth=scram-sha-256".into(), "`require_auth`"),
        (
            "target_session_attrs=standby".into(),
            "`target_session_attrs`",
        ),
        (
            "ssl_min_protocol_version=TLSv1.3".into(),
            "`ssl_min_protocol_version`",
        ),
        (
            "sslmode=require&sslrootcert=system".into(),
            "`sslmode=verify-full`",
        ),
        ("connect_timeout=1".into(), "`connect_timeout`"),
    ] {
        let url = format!("postgres://postern:{SECRET}@{address}/postern?{query}");
        let log = get_startup_error(Database::Postgres(url), &[]).await;
        assert_contains(&log, expected);
        assert!(!log.contains(SECRET), "{log}");
    }
}

#[tokio::test]
async fn an_unsupported_variable_fails_startup() {
    let listener = bind_unused_port().await;
    let url = format!(
        "postgres://postern@{}/postern",
        listener.local_addr().unwrap()
    );
    for (name, value) in [
        ("PGSSLMODE", "verify_full"),
        ("PGSSLCRL", "crl.pem"),
        ("PGCHANNELBINDING", "require"),
    ] {
        assert_contains(
            &get_startup_error(Database::Postgres(url.clone()), &[(name, value)]).await,
            name,
        );
    }
}

#[tokio::test]
async fn a_multi_host_url_is_refused_by_name() {
    let listener = bind_unused_port().await;
    let address = listener.local_addr().unwrap();
    let url = format!("postgres://postern@{address},{address}/postern");
    assert_contains(
        &get_startup_error(Database::Postgres(url), &[]).await,
        "multiple hosts are not supported",
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn supported_parameters_reach_the_server() {
    let url = Database::create_empty_postgres().await;
    run_sql(&url, "CREATE SCHEMA hooks").await;
    let query = "application_name=a+b&options=-c%20search_path%3Dhooks&target_session_attrs=read-write&connect_timeout=10";
    let gateway =
        Gateway::start_on_database(Database::Postgres(format!("{url}?{query}")), &[]).await;
    assert_delivers(&gateway).await;
    assert_eq!(
        run_sql(&url, "SELECT count(*)::text FROM hooks.messages").await,
        ["1"]
    );
    let names = run_sql(
        &url,
        "SELECT application_name FROM pg_stat_activity WHERE datname = current_database()",
    )
    .await;
    assert!(names.contains(&"a+b".into()), "{names:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_malformed_password_file_is_not_logged() {
    let url = Database::create_empty_postgres().await;
    let password_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password_file, format!("*:*:{SECRET}\n")).unwrap();
    let env = [("PGPASSFILE", password_file.path().to_str().unwrap())];
    let log = Gateway::start_on_database(Database::Postgres(url), &env)
        .await
        .read_log();
    assert!(!log.contains(SECRET), "{log}");
}

/// A gateway whose working directory is its data directory.
fn prepare_sqlite_gateway(url: &str) -> Gateway {
    let mut gateway = Gateway::new(Database::Sqlite, &[("POSTERN_DATABASE_URL", url)]);
    gateway.prelude = r#"cd "$POSTERN_DATA_DIR""#.into();
    gateway
}

#[tokio::test]
async fn a_sqlite_url_is_parsed() {
    for (url, file_name) in [
        ("sqlite://data.db?mode=rwc", "data.db"),
        ("sqlite:my%20data.db", "my data.db"),
    ] {
        let mut gateway = prepare_sqlite_gateway(url);
        gateway.start_process().await;
        assert_delivers(&gateway).await;
        assert!(
            gateway.get_data_directory().join(file_name).is_file(),
            "{url}"
        );
    }
}

#[tokio::test]
async fn a_sqlite_file_named_after_the_whole_url_is_still_opened() {
    let mut gateway = prepare_sqlite_gateway("sqlite:data.db%3Fmode=rwc");
    gateway.start_process().await;
    gateway
        .send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_success();
    gateway.env.insert(
        "POSTERN_DATABASE_URL".into(),
        "sqlite://data.db?mode=rwc".into(),
    );
    gateway.restart_process().await;
    assert_eq!(
        collect_field(&gateway.list_all("/messages").await, "type"),
        json!(["t"])
    );
}

#[tokio::test]
async fn a_sqlite_url_that_cannot_store_messages_is_refused() {
    for (url, expected) in [
        ("sqlite::memory:", "in-memory"),
        ("sqlite://data.db?mode=memory", "in-memory"),
        ("sqlite://data.db?mode=ro", "`mode`"),
        ("sqlite://data.db?mode=rw", "does not exist"),
        ("sqlite://data.db?immutable=1", "`immutable`"),
        ("sqlite:", "empty"),
    ] {
        assert_contains(
            &prepare_sqlite_gateway(url)
                .try_start_process()
                .await
                .expect_err(url),
            expected,
        );
    }
}
