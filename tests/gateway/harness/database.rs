use super::decryption::DataKey;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, SqliteConnection};
use std::{
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

/// A PostgreSQL server from the installed binaries. It is stopped and deleted on drop, or when the
/// test process exits.
pub struct PostgresCluster {
    pub port: u16,
    directory: PathBuf,
    /// A shell that stops the server and deletes `directory` once its stdin closes.
    cleanup_process: Child,
}

impl PostgresCluster {
    pub fn start_server() -> Self {
        let directory = tempfile::tempdir().unwrap().keep();
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let cleanup_script = "read _; pg_ctl -D data -s -m immediate stop; rm -rf \"$PWD\"";
        let cluster = Self {
            port,
            cleanup_process: Self::build_shell_command(&directory, cleanup_script)
                .stdin(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
            directory,
        };
        cluster.run_script(
            "initdb -D data -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null",
        );
        cluster.start_process();
        cluster
    }

    /// Builds a command that runs `script` in `directory` with PostgreSQL's programs on `PATH`.
    pub fn build_shell_command(directory: &Path, script: &str) -> Command {
        let versions = std::fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path().join("bin"));
        let path = std::env::join_paths(
            versions
                .max()
                .into_iter()
                .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
        );
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .env("PATH", path.unwrap())
            .current_dir(directory)
            .stdout(Stdio::null());
        // PostgreSQL refuses to run as root.
        const NOBODY: u32 = 65534;
        if [0, NOBODY].contains(&directory.metadata().unwrap().uid()) {
            std::os::unix::fs::chown(directory, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run_script(&self, script: &str) {
        assert!(
            Self::build_shell_command(&self.directory, script)
                .status()
                .unwrap()
                .success(),
            "`{script}` failed: is PostgreSQL 15 or later installed?"
        );
    }

    pub fn stop_immediately(&self) {
        self.run_script("pg_ctl -D data -s -m immediate stop");
    }

    pub fn start_process(&self) {
        self.start_process_with_prelude("");
    }

    /// `prelude` is shell commands that set the server's environment.
    pub fn start_process_with_prelude(&self, prelude: &str) {
        let options = format!(
            "-p {} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=400",
            self.port
        );
        self.run_script(&format!(
            "{prelude}pg_ctl -D data -s -w -l log -o '{options}' start"
        ));
    }

    pub fn get_url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for PostgresCluster {
    fn drop(&mut self) {
        _ = self.cleanup_process.wait();
    }
}

#[derive(Clone)]
pub enum Database {
    Sqlite,
    Postgres(String),
}

impl Database {
    /// Creates an empty database of the kind that `POSTERN_TEST_DATABASE` names.
    pub async fn create_empty() -> Self {
        match std::env::var("POSTERN_TEST_DATABASE").as_deref() {
            Err(_) | Ok("" | "sqlite") => Self::Sqlite,
            Ok(_) => Self::Postgres(Self::create_empty_postgres().await),
        }
    }

    /// Creates an empty PostgreSQL database, and returns its URL.
    pub async fn create_empty_postgres() -> String {
        static SHARED_CLUSTER: LazyLock<PostgresCluster> =
            LazyLock::new(PostgresCluster::start_server);
        let server_url = std::env::var("POSTERN_TEST_DATABASE")
            .ok()
            .filter(|url| url.contains("://"))
            .unwrap_or_else(|| SHARED_CLUSTER.get_url());
        let name = format!("postern_test_{:x}", rand::random::<u64>());
        let mut connection = PgConnection::connect(&server_url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")))
            .execute(&mut connection)
            .await
            .unwrap();
        let mut url = url::Url::parse(&server_url).unwrap();
        url.set_path(&name);
        url.into()
    }

    /// Runs `sql` on a direct database connection, and returns the bytes of every column of every
    /// row.
    pub async fn run_query(&self, data_directory: &Path, sql: &str) -> Vec<Vec<u8>> {
        macro_rules! fetch_columns {
            ($connection:expr) => {{
                let rows = sqlx::query(AssertSqlSafe(sql))
                    .fetch_all(&mut $connection.await.unwrap())
                    .await
                    .unwrap();
                let cells = rows.iter().flat_map(|row| {
                    (0..row.len())
                        .map(|index| row.try_get_unchecked::<Option<Vec<u8>>, _>(index).unwrap())
                });
                cells.map(Option::unwrap_or_default).collect()
            }};
        }
        match self {
            Self::Sqlite => {
                fetch_columns!(SqliteConnection::connect(&format!(
                    "sqlite:{}",
                    data_directory.join("postern.db").display()
                )))
            }
            Self::Postgres(url) => fetch_columns!(PgConnection::connect(url)),
        }
    }

    /// Returns the tables in which some row contains `needle`, in the clear or under one of `keys`.
    pub(super) async fn find_tables_containing(
        &self,
        data_directory: &Path,
        needle: &str,
        keys: &[DataKey],
    ) -> Vec<String> {
        let contains_needle =
            |bytes: &[u8]| memchr::memmem::find(bytes, needle.as_bytes()).is_some();
        let is_match = |cell: &Vec<u8>| {
            let mut plaintexts = keys
                .iter()
                .filter_map(|key| key.decrypt_unauthenticated(cell));
            contains_needle(cell) || plaintexts.any(|plaintext| contains_needle(&plaintext))
        };
        let list_tables_sql = match self {
            Self::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1",
            Self::Postgres(_) => {
                "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"
            }
        };
        let mut matching_tables = Vec::new();
        for table in self
            .run_query(data_directory, list_tables_sql)
            .await
            .into_iter()
            .map(|name| String::from_utf8(name).unwrap())
        {
            let cells = self
                .run_query(data_directory, &format!("SELECT * FROM {table}"))
                .await;
            if cells.iter().any(is_match) {
                matching_tables.push(table);
            }
        }
        matching_tables
    }
}
