//! PgBouncer in transaction mode, with no parameter in the database URL.

use super::*;
use std::process::Stdio;
use tempfile::TempDir;
use tokio::process::{Child, Command};

const POOL_SIZE: usize = 20;

struct PgBouncer {
    url: String,
    _process: Child,
    _directory: TempDir,
}

impl PgBouncer {
    /// `POSTERN_TEST_PGBOUNCER` names another binary. From 1.24 it tracks prepared statements by
    /// default.
    async fn start_server(cluster: &PostgresCluster, extra_settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
             default_pool_size = {POOL_SIZE}\nserver_round_robin = 1\n{extra_settings}\n",
            cluster.port
        );
        std::fs::write(directory.path().join("pgbouncer.ini"), settings).unwrap();
        let script =
            r#"PATH=$PATH:/usr/sbin exec "${POSTERN_TEST_PGBOUNCER:-pgbouncer}" pgbouncer.ini"#;
        let mut command = Command::from(PostgresCluster::build_shell_command(
            directory.path(),
            script,
        ));
        let mut process = command
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        wait_until("PgBouncer to listen", async || {
            assert!(
                process.try_wait().unwrap().is_none(),
                "PgBouncer did not start: is it installed?"
            );
            tokio::net::TcpStream::connect(("127.0.0.1", port))
                .await
                .ok()
        })
        .await;
        Self {
            url: format!("postgres://postgres@127.0.0.1:{port}/postgres"),
            _process: process,
            _directory: directory,
        }
    }

    /// Holds every server connection at once, and lists the settings, channels and statements left
    /// on them.
    async fn list_session_state(&self) -> Vec<String> {
        const QUERY: &str = "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val \
                AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone') \
            UNION ALL SELECT pg_listening_channels() \
            UNION ALL SELECT name FROM pg_prepared_statements WHERE name NOT LIKE 'PGBOUNCER%'";
        let options = self
            .url
            .parse::<sqlx::postgres::PgConnectOptions>()
            .unwrap()
            .extra_float_digits(None);
        let mut connections = Vec::new();
        let mut state = Vec::new();
        for _ in 0..POOL_SIZE {
            let mut connection = PgConnection::connect_with(&options).await.unwrap();
            connection.execute("BEGIN").await.unwrap();
            state.extend(
                connection
                    .fetch_all(QUERY)
                    .await
                    .unwrap()
                    .iter()
                    .map(|row| row.get::<String, _>(0)),
            );
            connections.push(connection);
        }
        state
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn no_session_state_stays_on_shared_connections() {
    let cluster = PostgresCluster::start_server();
    for extra_settings in ["", "ignore_startup_parameters = options"] {
        let pgbouncer = PgBouncer::start_server(&cluster, extra_settings).await;
        let mut gateway =
            Gateway::start_on_database(Database::Postgres(pgbouncer.url.clone()), &[]).await;
        assert_delivers(&gateway).await;
        gateway.stop_process().await;
        assert_eq!(pgbouncer.list_session_state().await, [""; 0]);
        assert!(
            !gateway.read_log().contains("WARN"),
            "{}",
            gateway.read_log()
        );
    }
}
