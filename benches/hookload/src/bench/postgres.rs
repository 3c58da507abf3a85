//! A temporary PostgreSQL server with default settings.

use super::{
    child_process::{EnvVar, capture_stdout, set_env_vars},
    latency_proxy::LatencyProxy,
    server::find_free_port,
};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::PathBuf,
    process::Command,
};
use tempfile::TempDir;

/// The user and group id of `nobody`.
const NOBODY_ID: u32 = 65534;
const INSTALL_HINT: &str = "install PostgreSQL 15 or later, or pass --store sqlite";

/// Dropping it stops the server and deletes its data.
pub struct PostgresCluster {
    directory: TempDir,
    port: u16,
    proxy: Option<LatencyProxy>,
}

impl PostgresCluster {
    pub fn start_server(env_vars: &[EnvVar]) -> Result<Self> {
        let port = find_free_port()?;
        let cluster = Self {
            directory: tempfile::tempdir()?,
            port,
            proxy: None,
        };
        // PostgreSQL does not run as root, and `run_program` runs as the directory's owner.
        if cluster.directory.path().metadata()?.uid() == 0 {
            std::os::unix::fs::chown(&cluster.directory, Some(NOBODY_ID), Some(NOBODY_ID))?;
        }
        let initdb_args = [
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
        ];
        cluster.run_program("initdb", &initdb_args, &[])?;
        let server_options = format!("-h 127.0.0.1 -p {port} -k ''");
        let start_args = ["start", "--log=log", "-o", &server_options];
        cluster.run_program("pg_ctl", &start_args, env_vars)?;
        Ok(cluster)
    }

    /// Makes [`Self::get_url`] return the address of a [`LatencyProxy`].
    pub async fn start_proxy(&mut self) -> Result<()> {
        self.proxy = Some(LatencyProxy::start_listening(self.port).await?);
        Ok(())
    }

    pub fn get_proxy(&self) -> Result<&LatencyProxy> {
        self.proxy.as_ref().context("the cluster has no proxy")
    }

    pub fn get_url(&self) -> String {
        format_url(self.proxy.as_ref().map_or(self.port, |proxy| proxy.port))
    }

    pub fn get_direct_url(&self) -> String {
        format_url(self.port)
    }

    /// Returns one line for each row, with `|` between the columns.
    pub async fn run_query(&self, query: &str) -> Result<String> {
        capture_stdout(build_psql_command(&self.get_direct_url(), &[query])).await
    }

    pub fn read_pid(&self) -> Result<u32> {
        let pid_file = fs::read_to_string(self.directory.path().join("data/postmaster.pid"))?;
        Ok(pid_file.lines().next().unwrap_or_default().parse()?)
    }

    /// The directory with the tables and indexes of the `postgres` database, whose OID is 5 since
    /// PostgreSQL 15.
    pub fn get_database_directory(&self) -> PathBuf {
        self.directory.path().join("data/base/5")
    }

    fn run_program(&self, program: &str, args: &[&str], env_vars: &[EnvVar]) -> Result<()> {
        let metadata = self.directory.path().metadata()?;
        let mut command = Command::new(find_program(program));
        set_env_vars(&mut command, env_vars);
        let output = command
            .args(args)
            .env("PGDATA", "data")
            .current_dir(&self.directory)
            .uid(metadata.uid())
            .gid(metadata.gid())
            .output()
            .with_context(|| format!("cannot run {program}: {INSTALL_HINT}"))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        // The dynamic loader only prints a warning if it cannot preload a library.
        let has_preload_error = stderr.contains("LD_PRELOAD");
        ensure!(
            output.status.success() && !has_preload_error,
            "{program} failed: {stderr}"
        );
        Ok(())
    }
}

impl Drop for PostgresCluster {
    fn drop(&mut self) {
        let _ = self.run_program("pg_ctl", &["stop", "--mode=immediate"], &[]);
    }
}

fn format_url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

/// Builds a `psql` command that runs `commands` in one session, and prints only their rows.
pub fn build_psql_command(database_url: &str, commands: &[&str]) -> Command {
    let mut psql = Command::new(find_program("psql"));
    psql.env("LC_ALL", "C")
        .args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
        .args(["--set=ON_ERROR_STOP=1", "--dbname", database_url]);
    for command in commands {
        psql.args(["--command", command]);
    }
    psql
}

/// Debian installs the server's programs outside `PATH`, in one directory per version.
fn find_program(program: &str) -> PathBuf {
    let Ok(version_directories) = fs::read_dir("/usr/lib/postgresql") else {
        return program.into();
    };
    version_directories
        .flatten()
        .map(|directory| directory.path().join("bin").join(program))
        .filter(|path| path.exists())
        .max()
        .unwrap_or_else(|| program.into())
}
