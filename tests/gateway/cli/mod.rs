//! The CLI, the example receivers, and metrics, traces and logs.

mod catalogue;
mod observability;
mod operating;
mod publishing;
mod receiving;

use crate::harness::*;
use serde_json::Value;
use std::{path::Path, process::Stdio};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader, Lines},
    process::Command,
    time::timeout,
};

const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

#[derive(Debug)]
struct CommandOutput {
    code: i32,
    stdout: String,
    stderr: String,
}

impl CommandOutput {
    async fn run_command(command: &mut Command) -> Self {
        let output = timeout(WAIT_TIMEOUT * 2, command.output())
            .await
            .unwrap()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code().unwrap(),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    fn expect_success(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn expect_failure(&self, code: i32, expected_error: &str) {
        assert!(
            self.code == code && self.stderr.contains(expected_error),
            "expected {code} and `{expected_error}`: {self:?}"
        );
    }
}

/// Runs `postern` with `command_line` split at spaces.
async fn run_cli(gateway: &Gateway, command_line: &str) -> CommandOutput {
    CommandOutput::run_command(
        gateway
            .build_command(&Vec::from_iter(command_line.split(' ')))
            .current_dir(gateway.get_data_directory()),
    )
    .await
}

async fn run_cli_json(gateway: &Gateway, command_line: &str) -> Value {
    run_cli(gateway, &format!("{command_line} --json"))
        .await
        .expect_success()
        .parse()
        .unwrap()
}

fn write_file(directory: impl AsRef<Path>, name: &str, bytes: impl AsRef<[u8]>) {
    std::fs::write(directory.as_ref().join(name), bytes).unwrap();
}

fn read_example(name: &str) -> String {
    std::fs::read_to_string(Path::new(EXAMPLES).join(name)).unwrap()
}

/// Returns `text` unchanged, and with different BOMs, line endings, whitespace and encodings.
fn encode_file_variants(text: &str) -> [Vec<u8>; 7] {
    let windows_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.into(),
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        format!("\n{}\n", text.replace('\n', "\n\n  \n")).into(),
        text.trim_end().into(),
        windows_text
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        windows_text
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect(),
    ]
}

/// A long-running command with piped stdout and stderr.
struct RunningCommand {
    stdout: Lines<BufReader<tokio::process::ChildStdout>>,
    stderr: Lines<BufReader<tokio::process::ChildStderr>>,
    _child: tokio::process::Child,
}

impl RunningCommand {
    fn spawn_command(command: &mut Command) -> Self {
        let mut child = command
            .kill_on_drop(true)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = child.stdout.take().unwrap();
        let stderr = child.stderr.take().unwrap();
        Self {
            stdout: BufReader::new(stdout).lines(),
            stderr: BufReader::new(stderr).lines(),
            _child: child,
        }
    }
}

async fn read_line(lines: &mut Lines<BufReader<impl AsyncRead + Unpin>>) -> String {
    timeout(WAIT_TIMEOUT, lines.next_line())
        .await
        .unwrap()
        .unwrap()
        .expect("the command ended")
}

fn find_url(line: &str) -> &str {
    line.split(' ')
        .find(|word| word.starts_with("http://"))
        .unwrap()
}
