use super::{ApiClient, Database, WAIT_TIMEOUT, decryption::DataKey};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub const ADMIN_KEY: &str = "an-admin-key-for-the-tests";

/// Builds a command for the `postern` binary, without the inherited `POSTERN_*` variables.
pub fn build_postern_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("POSTERN_")) {
        command.env_remove(name);
    }
    command.kill_on_drop(true).stdin(Stdio::null());
    command
}

/// A `postern serve` process. It dereferences to an [`ApiClient`] with the admin key.
pub struct Gateway {
    pub api: ApiClient,
    pub database: Database,
    /// The environment of the next process start.
    pub env: BTreeMap<String, String>,
    /// Shell commands that run before the binary replaces the shell, such as `ulimit`.
    pub prelude: String,
    directory: TempDir,
    child: Option<Child>,
}

impl std::ops::Deref for Gateway {
    type Target = ApiClient;

    fn deref(&self) -> &ApiClient {
        &self.api
    }
}

impl Gateway {
    pub async fn start_default() -> Self {
        Self::start_with_env(&[]).await
    }

    pub async fn start_with_env(env: &[(&str, &str)]) -> Self {
        Self::start_on_database(Database::create_empty().await, env).await
    }

    pub async fn start_on_database(database: Database, env: &[(&str, &str)]) -> Self {
        let mut gateway = Self::new(database, env);
        gateway.start_process().await;
        gateway
    }

    /// Configures a gateway without starting its process. `env` overrides the defaults.
    pub fn new(database: Database, env: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        // Shared, so that each component is compiled once for all tests.
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugin-cache");
        std::fs::create_dir_all(&cache).unwrap();
        std::os::unix::fs::symlink(cache, directory.path().join("plugin-cache")).unwrap();
        let default_env = [
            ("POSTERN_LISTEN", "127.0.0.1:0"),
            ("POSTERN_DATA_DIR", directory.path().to_str().unwrap()),
            (
                "POSTERN_DATABASE_URL",
                if let Database::Postgres(url) = &database {
                    url
                } else {
                    ""
                },
            ),
            ("POSTERN_ADMIN_KEY", ADMIN_KEY),
            (
                "POSTERN_SECRET_KEY",
                "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=",
            ),
            ("POSTERN_ALLOW_DESTINATIONS", "127.0.0.0/8"),
            ("POSTERN_LEASE_SECONDS", "5"),
        ];
        let env = default_env
            .iter()
            .chain(env)
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        Self {
            api: ApiClient::new(String::new(), ADMIN_KEY),
            database,
            env,
            prelude: String::new(),
            directory,
            child: None,
        }
    }

    /// Starts the process on a new port. If startup fails, the error is its log.
    pub async fn try_start_process(&mut self) -> Result<(), String> {
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.directory.path().join("log"))
            .unwrap();
        let mut command = Command::new("sh");
        command.args([
            "-c",
            &format!("{}\nexec \"$0\" serve", self.prelude),
            env!("CARGO_BIN_EXE_postern"),
        ]);
        command
            .env_clear()
            .envs(&self.env)
            .kill_on_drop(true)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log);
        let child = self.child.insert(command.spawn().unwrap());
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let Some(line) = tokio::time::timeout(WAIT_TIMEOUT, lines.next_line())
            .await
            .unwrap()
            .unwrap()
        else {
            assert!(!child.wait().await.unwrap().success());
            return Err(self.read_log());
        };
        self.api.url = line
            .split(' ')
            .find(|word| word.starts_with("http://"))
            .unwrap()
            .into();
        Ok(())
    }

    pub async fn start_process(&mut self) {
        self.try_start_process().await.unwrap();
    }

    pub fn get_pid(&self) -> u32 {
        self.child
            .as_ref()
            .unwrap()
            .id()
            .expect("the gateway has exited")
    }

    pub fn is_running(&mut self) -> bool {
        self.child
            .as_mut()
            .is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    /// Sends a signal by name, such as `STOP`.
    pub fn send_signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.get_pid());
        let status = std::process::Command::new("sh")
            .args(["-c", &script])
            .status()
            .unwrap();
        assert!(status.success());
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        tokio::time::timeout(WAIT_TIMEOUT, self.child.take().unwrap().wait())
            .await
            .unwrap()
            .unwrap()
    }

    pub async fn stop_process(&mut self) {
        self.send_signal("TERM");
        assert!(self.wait_for_exit().await.success());
    }

    pub async fn kill_process(&mut self) {
        self.child.take().unwrap().kill().await.unwrap();
    }

    pub async fn restart_process(&mut self) {
        self.stop_process().await;
        self.start_process().await;
    }

    pub async fn kill_and_restart(&mut self) {
        self.kill_process().await;
        self.start_process().await;
    }

    /// Returns the peak resident set size of the process.
    #[cfg(target_os = "linux")]
    pub fn get_peak_memory_mib(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.get_pid())).unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with("VmHWM:"))
            .unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<usize>()
            .unwrap()
            >> 10
    }

    pub fn get_data_directory(&self) -> PathBuf {
        self.directory.path().into()
    }

    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(
            &std::fs::read(self.directory.path().join("log")).unwrap_or_default(),
        )
        .into()
    }

    /// Builds a CLI command that connects to this gateway with the admin key.
    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = build_postern_command();
        command
            .args(args)
            .env("POSTERN_URL", &self.api.url)
            .env("POSTERN_KEY", ADMIN_KEY);
        command
    }

    /// Also searches what the tenants' data keys encrypt.
    pub async fn find_tables_containing(&self, needle: &str) -> Vec<String> {
        let directory = self.directory.path();
        let query = "SELECT data_key FROM tenants";
        let wrapped_keys = self.database.run_query(directory, query).await;
        let unwrap_key =
            |wrapped: &Vec<u8>| DataKey::from_wrapped(&self.env["POSTERN_SECRET_KEY"], wrapped);
        let keys = Vec::from_iter(wrapped_keys.iter().map(unwrap_key));
        self.database
            .find_tables_containing(directory, needle, &keys)
            .await
    }

    /// Whether `needle` is in the SQLite file or its WAL, or in a PostgreSQL table.
    pub async fn has_clear_text(&self, needle: &str) -> bool {
        match self.database {
            Database::Sqlite => {
                memchr::memmem::find(&self.read_sqlite_files(), needle.as_bytes()).is_some()
            }
            Database::Postgres(_) => {
                let directory = self.directory.path();
                !self
                    .database
                    .find_tables_containing(directory, needle, &[])
                    .await
                    .is_empty()
            }
        }
    }

    /// The WAL first, since a checkpoint moves pages from it to the database file.
    pub fn read_sqlite_files(&self) -> Vec<u8> {
        let read_file = |name| std::fs::read(self.directory.path().join(name)).unwrap_or_default();
        ["postern.db-wal", "postern.db"].map(read_file).concat()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.read_log();
            eprintln!(
                "--- end of the gateway's log:\n{}",
                &log[log.ceil_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
    }
}
