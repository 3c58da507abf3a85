//! Starts a server process and waits until it is ready.

use super::{
    child_process::{ChildProcess, EnvVar, capture_stdout, set_env_vars},
    postgres::PostgresCluster,
};
use crate::{api::ApiClient, processes::ProcessTree};
use anyhow::{Context, Result, ensure};
use std::{
    net::{Ipv4Addr, TcpListener},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

pub const ADMIN_KEY: &str = "the-admin-key-of-the-benchmark";
pub const SECRET_KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const READINESS_POLL_INTERVAL: Duration = Duration::from_millis(2);

pub fn find_free_port() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok(listener.local_addr()?.port())
}

/// A running Postern node, relay or Svix server. Dropping it kills the process.
pub struct Server {
    pub api: ApiClient,
    /// The time from spawning the process to the first successful readiness check.
    pub startup_duration: Duration,
    process: ChildProcess,
}

impl Server {
    /// Starts Postern or the relay, both of which print their URL in the first line of stdout.
    pub async fn start_process(command: &mut Command) -> Result<Self> {
        let started_at = Instant::now();
        let program = command.get_program().display().to_string();
        let mut process = ChildProcess::spawn_command(command.stdout(Stdio::piped()))?;
        let first_line = process.read_first_line().await?;
        let url = first_line
            .split_whitespace()
            .find(|word| word.starts_with("http://"))
            .with_context(|| format!("{program} did not print the URL that it listens on"))?;
        let api = ApiClient::new(url, ADMIN_KEY.into())?;
        Self::wait_until_ready(process, api, "/readyz", started_at)
            .await
            .with_context(|| format!("cannot start {program}"))
    }

    pub async fn start_relay(queue_capacity: usize, env_vars: &[EnvVar]) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([
            "relay",
            "--port",
            "0",
            "--queue",
            &queue_capacity.to_string(),
        ]);
        set_env_vars(&mut command, env_vars);
        Self::start_process(&mut command).await
    }

    /// Starts Svix in its fastest configuration, on the empty database of `cluster`.
    pub async fn start_svix(binary: &Path, cluster: &PostgresCluster) -> Result<Self> {
        let started_at = Instant::now();
        let address = format!("127.0.0.1:{}", find_free_port()?);
        let build_command = |args: &[&str]| {
            let mut command = Command::new(binary);
            command.args(args).env_clear().envs([
                ("SVIX_LISTEN_ADDRESS", address.as_str()),
                ("SVIX_DB_DSN", &cluster.get_url()),
                // The default of 100 leaves no PostgreSQL connections for Svix's other pools.
                ("SVIX_DB_POOL_MAX_SIZE", "90"),
                ("SVIX_JWT_SECRET", SECRET_KEY),
                ("SVIX_QUEUE_TYPE", "memory"),
                ("SVIX_CACHE_TYPE", "memory"),
                ("SVIX_WORKER_MAX_TASKS", "0"),
                ("SVIX_WHITELIST_SUBNETS", "[127.0.0.1/32]"),
                // Svix's own log level setting cannot be less verbose than `info`.
                ("RUST_LOG", "error"),
            ]);
            command
        };
        capture_stdout(build_command(&["migrate"])).await?;
        let jwt_output = capture_stdout(build_command(&["jwt", "generate"])).await?;
        let token = jwt_output
            .split_whitespace()
            .last()
            .context("Svix's `jwt generate` printed no token")?;
        let api = ApiClient::new(&format!("http://{address}"), token.into())?;
        let process = ChildProcess::spawn_command(build_command(&[]).stdout(std::io::stderr()))?;
        Self::wait_until_ready(process, api, "/api/v1/health", started_at)
            .await
            .context("cannot start Svix")
    }

    async fn wait_until_ready(
        mut process: ChildProcess,
        api: ApiClient,
        readiness_path: &str,
        started_at: Instant,
    ) -> Result<Self> {
        while api.get_json(readiness_path).await.is_err() {
            ensure!(
                !process.has_exited()?,
                "the process exited before GET {readiness_path} succeeded"
            );
            tokio::time::sleep(READINESS_POLL_INTERVAL).await;
        }
        Ok(Self {
            api,
            startup_duration: started_at.elapsed(),
            process,
        })
    }

    pub fn get_pid(&self) -> u32 {
        self.process.get_pid()
    }

    pub fn read_process_tree(&self) -> ProcessTree {
        ProcessTree::from_root_pids(&[self.get_pid()])
    }

    pub async fn terminate_process(&mut self) -> Result<()> {
        self.process.terminate_and_wait().await
    }

    pub fn kill_process(&mut self) -> Result<()> {
        self.process.kill_and_wait()
    }
}
