//! A Postern node with a temporary store.

use super::{
    child_process::{EnvVar, set_env_vars},
    postgres::PostgresCluster,
    server::{ADMIN_KEY, SECRET_KEY, Server},
};
use crate::{
    load::LoadGenerator, postern::PosternTarget, processes::has_loaded_library, sink::SinkConfig,
    workload::WorkloadConfig,
};
use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    rc::Rc,
};
use tempfile::TempDir;

/// The subdirectory of `--data-dir` in which Postern caches compiled components.
const PLUGIN_CACHE_SUBDIRECTORY: &str = "plugin-cache";

#[derive(Clone, Copy, PartialEq)]
pub enum StoreKind {
    Sqlite,
    Postgres,
}

impl StoreKind {
    pub fn as_label(self) -> &'static str {
        match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
        }
    }
}

/// Dropping it kills the process and then deletes the store, so `server` must be the first field.
pub struct Gateway {
    server: Server,
    serve_command: Command,
    cluster: Option<Rc<PostgresCluster>>,
    data_directory: TempDir,
}

impl Deref for Gateway {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Gateway {
    /// `serve_flags` are appended to `postern serve`. `env_vars` are set for both Postern and
    /// PostgreSQL.
    pub async fn start_on_empty_store(
        binary: &Path,
        plugin_cache_directory: &Path,
        store_kind: StoreKind,
        serve_flags: &[&str],
        env_vars: &[EnvVar],
    ) -> Result<Self> {
        let cluster = match store_kind {
            StoreKind::Sqlite => None,
            StoreKind::Postgres => Some(Rc::new(PostgresCluster::start_server(env_vars)?)),
        };
        Self::start_node(
            binary,
            plugin_cache_directory,
            cluster,
            serve_flags,
            env_vars,
        )
        .await
    }

    /// Starts another node on the same PostgreSQL database.
    pub async fn start_peer(&self) -> Result<Self> {
        let binary = Path::new(self.serve_command.get_program());
        let plugin_cache_directory = self
            .data_directory
            .path()
            .join(PLUGIN_CACHE_SUBDIRECTORY)
            .read_link()?;
        Self::start_node(
            binary,
            &plugin_cache_directory,
            self.cluster.clone(),
            &[],
            &[],
        )
        .await
    }

    pub async fn start_node(
        binary: &Path,
        plugin_cache_directory: &Path,
        cluster: Option<Rc<PostgresCluster>>,
        serve_flags: &[&str],
        env_vars: &[EnvVar],
    ) -> Result<Self> {
        let data_directory = tempfile::tempdir()?;
        let cache_link = data_directory.path().join(PLUGIN_CACHE_SUBDIRECTORY);
        std::os::unix::fs::symlink(plugin_cache_directory, cache_link)?;

        let mut serve_command = Command::new(binary);
        serve_command
            .env_clear()
            .env("POSTERN_LOG", "error")
            .arg("serve")
            .arg("--listen=127.0.0.1:0")
            .arg("--allow-destinations=127.0.0.1/32")
            .args(["--admin-key", ADMIN_KEY])
            .args(["--secret-key", SECRET_KEY])
            .arg("--data-dir")
            .arg(data_directory.path())
            .args(serve_flags);
        if let Some(cluster) = &cluster {
            serve_command.env("POSTERN_DATABASE_URL", cluster.get_url());
        }
        set_env_vars(&mut serve_command, env_vars);

        let server = Server::start_process(&mut serve_command).await?;
        for variable in env_vars {
            if variable.name == "LD_PRELOAD" {
                ensure!(
                    has_loaded_library(server.get_pid(), &variable.path),
                    "{} ignored LD_PRELOAD={}; it may be statically linked",
                    binary.display(),
                    variable.path.display()
                );
            }
        }
        Ok(Self {
            server,
            serve_command,
            cluster,
            data_directory,
        })
    }

    /// Kills the process and starts another on the same store.
    pub async fn restart_process(&mut self) -> Result<()> {
        self.server.kill_process()?;
        self.server = Server::start_process(&mut self.serve_command).await?;
        Ok(())
    }

    /// Sends SIGTERM, and waits for the process to exit.
    pub async fn terminate_process(&mut self) -> Result<()> {
        self.server.terminate_process().await
    }

    /// Starts `binary` on the store of the terminated process, logging to `log_file` at `info`
    /// level.
    pub async fn start_replacement(&mut self, binary: &Path, log_file: File) -> Result<()> {
        let env_vars = self.serve_command.get_envs();
        let mut command = Command::new(binary);
        command
            .args(self.serve_command.get_args())
            .env_clear()
            .envs(env_vars.filter_map(|(name, value)| Some((name, value?))))
            .env("POSTERN_LOG", "info")
            .stderr(log_file);
        self.serve_command = command;
        self.server = Server::start_process(&mut self.serve_command).await?;
        Ok(())
    }

    pub fn get_cluster(&self) -> Result<&PostgresCluster> {
        self.cluster
            .as_deref()
            .context("the gateway's store is not PostgreSQL")
    }

    pub fn get_sqlite_path(&self) -> PathBuf {
        self.data_directory.path().join("postern.db")
    }

    /// Builds a command that runs the same binary as a client of this gateway.
    pub fn build_cli_command<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new(self.serve_command.get_program());
        command
            .args(args)
            .env_clear()
            .env("POSTERN_URL", format!("http://{}", self.api.address))
            .env("POSTERN_KEY", ADMIN_KEY);
        command
    }

    /// Returns the pid of the gateway, followed by that of PostgreSQL if it is the store.
    pub fn get_pids(&self) -> Result<Vec<u32>> {
        let mut pids = vec![self.get_pid()];
        if let Some(cluster) = &self.cluster {
            pids.push(cluster.read_pid()?);
        }
        Ok(pids)
    }

    pub async fn create_load_generator(
        &self,
        target: PosternTarget,
        workload: WorkloadConfig,
    ) -> Result<LoadGenerator<PosternTarget>> {
        let pids = self.get_pids()?;
        LoadGenerator::new(target, &self.api, workload, SinkConfig::default(), pids).await
    }

    /// Counts tables and indexes, and the write-ahead log of SQLite but not that of PostgreSQL.
    pub fn read_store_size_mib(&self) -> Result<f64> {
        let directory = match &self.cluster {
            Some(cluster) => cluster.get_database_directory(),
            None => self.data_directory.path().to_owned(),
        };
        let total_bytes: u64 = fs::read_dir(directory)?
            .filter_map(|entry| entry.ok()?.metadata().ok())
            .map(|metadata| metadata.len())
            .sum();
        Ok(total_bytes as f64 / f64::from(1 << 20))
    }
}
