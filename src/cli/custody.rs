//! `postern custody`.

use super::{input::read_input, output::print_line, remote::Remote};
use crate::{model::id::EventId, services::custody};
use anyhow::{Context, Result};
use serde_json::Value;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print an event's chain of custody as JSON, to keep as evidence
    Get { event: String },
    /// Check that a chain of custody is what the gateway signed
    Verify {
        /// A saved chain of custody, - for standard input, or an event's id
        custody: String,
        /// A saved /.well-known/jwks.json, to verify offline [default: the gateway's]
        #[arg(long, visible_alias = "jwks", value_name = "FILE")]
        keys: Option<PathBuf>,
    },
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    match command {
        Command::Get { event } => {
            print_line(fetch_custody(remote, &event).await?)?;
            Ok(())
        }
        Command::Verify { custody, keys } => {
            verify_custody(remote, &custody, keys.as_deref()).await
        }
    }
}

async fn verify_custody(
    remote: &Remote,
    event_id_or_path: &str,
    key_set_path: Option<&Path>,
) -> Result<()> {
    let document = if event_id_or_path.parse::<EventId>().is_ok() {
        fetch_custody(remote, event_id_or_path).await?.parse()?
    } else {
        read_json_file(Path::new(event_id_or_path))?
    };
    let key_set = match key_set_path {
        Some(path) => read_json_file(path)?,
        None => fetch_key_set(remote).await?,
    };
    let mut claims = custody::verify_chain_of_custody(&document, &key_set)?;
    claims["verified"] = true.into();
    remote.print_result(&claims.to_string())
}

async fn fetch_custody(remote: &Remote, event_id: &str) -> Result<String> {
    let client = remote.connection.build_client()?;
    client
        .get_json(&["webhooks", "events", event_id, "chain-of-custody"])
        .await
}

async fn fetch_key_set(remote: &Remote) -> Result<Value> {
    let client = remote.connection.build_anonymous_client()?;
    let request = client.build_public_request(&[".well-known", "jwks.json"]);
    let key_set = client
        .fetch_json(request)
        .await
        .context("cannot fetch the key set (--keys reads it from a file)")?;
    Ok(key_set.parse()?)
}

fn read_json_file(path: &Path) -> Result<Value> {
    read_input(path)?
        .parse()
        .with_context(|| format!("{} is not JSON", path.display()))
}
