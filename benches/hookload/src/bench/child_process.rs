//! Runs external programs, and kills them if a measurement is cancelled.

use anyhow::{Context, Result, ensure};
use std::{
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::ChildStdout,
};

const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// An additional environment variable for a server. Its value is a file path.
pub struct EnvVar {
    pub name: &'static str,
    pub path: PathBuf,
}

pub fn set_env_vars(command: &mut Command, env_vars: &[EnvVar]) {
    for variable in env_vars {
        command.env(variable.name, &variable.path);
    }
}

/// Runs `command` to completion and returns its stdout. A non-zero exit status is an error.
pub async fn capture_stdout(command: Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = tokio::process::Command::from(command)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .with_context(|| format!("cannot run {program}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed ({}): {stderr:.400} {stdout:.400}",
        output.status
    );
    Ok(stdout.into_owned())
}

/// A child process that is killed when dropped.
pub struct ChildProcess {
    child: Child,
}

impl ChildProcess {
    pub fn spawn_command(command: &mut Command) -> Result<Self> {
        let child = command
            .stdin(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { child })
    }

    /// Returns the first line of stdout, which must be piped, and discards all later output. The
    /// line is empty if the process exits without printing.
    pub async fn read_first_line(&mut self) -> Result<String> {
        let stdout = self
            .child
            .stdout
            .take()
            .context("stdout of the child process is not piped")?;
        let mut reader = BufReader::new(ChildStdout::from_std(stdout)?);
        let mut line = String::new();
        reader.read_line(&mut line).await?;
        tokio::spawn(async move { tokio::io::copy(&mut reader, &mut tokio::io::sink()).await });
        Ok(line)
    }

    pub fn get_pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    /// Sends SIGTERM through the shell, because `std` can only send SIGKILL.
    pub async fn terminate_and_wait(&mut self) -> Result<()> {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("kill -TERM {}", self.get_pid())]);
        capture_stdout(command).await?;
        while !self.has_exited()? {
            tokio::time::sleep(EXIT_POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub fn kill_and_wait(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
