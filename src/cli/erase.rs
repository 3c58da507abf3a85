//! `postern erase`.

use super::{
    client::Client,
    input::read_input,
    output::{format_field, get_field, print_diagnostic},
    remote::Remote,
};
use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use std::{path::Path, time::Duration};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct EraseArgs {
    /// A value at one of the catalogue's `subjects` paths, or - to read it from standard input
    #[arg(required_unless_present = "id", allow_negative_numbers = true)]
    subject: Option<String>,
    /// personalData removes the personal fields, and payload the whole payloads
    #[arg(long, default_value = "personalData", value_parser = ["personalData", "payload"])]
    scope: String,
    /// Waits for an erasure that has already been started
    #[arg(long, conflicts_with_all = ["subject", "scope"])]
    id: Option<String>,
    /// Prints the erasure's current state without waiting for it to finish
    #[arg(long)]
    no_wait: bool,
}

pub async fn erase_subject(args: EraseArgs, remote: &Remote) -> Result<()> {
    let client = remote.connection.build_client()?;
    let id = match &args.id {
        Some(id) => id.clone(),
        None => start_erasure(&client, &args).await?,
    };
    let mut erasure = client.get_json(&["erasures", &id]).await?;
    if is_running(&erasure) && !args.no_wait {
        print_diagnostic(format_args!(
            "Waiting for {id}. It continues if this command is interrupted."
        ));
        while is_running(&erasure) {
            tokio::time::sleep(POLL_INTERVAL).await;
            erasure = client.get_json(&["erasures", &id]).await?;
        }
    }
    remote.print_result(&erasure)?;
    check_counts(&erasure)
}

/// Returns the erasure's id.
async fn start_erasure(client: &Client, args: &EraseArgs) -> Result<String> {
    let subject = match args.subject.as_deref() {
        Some("-") => Some(read_input(Path::new("-"))?),
        _ => args.subject.clone(),
    };
    ensure!(
        subject
            .as_ref()
            .is_none_or(|text| !text.trim().contains('\n')),
        "the subject has several lines: run one erasure for each subject"
    );
    let body = json!({"subject": subject, "scope": args.scope});
    let accepted: Value = client.post_json(&["erasures"], &body).await?.parse()?;
    let id = accepted["id"]
        .as_str()
        .context("the response has no `id`")?;
    Ok(id.into())
}

fn is_running(erasure: &str) -> bool {
    format_field(erasure, "state") == "running"
}

fn check_counts(erasure: &str) -> Result<()> {
    let unreadable_count = get_field(erasure, "messagesUnreadable").unwrap_or("0");
    ensure!(
        unreadable_count == "0",
        "{unreadable_count} stored messages cannot be decoded and were not erased: the server log \
         has their ids"
    );
    if !is_running(erasure) && get_field(erasure, "messagesErased") == Some("0") {
        print_diagnostic(
            "warning: no message was erased: check the subject and the catalogue's `subjects`",
        );
    }
    Ok(())
}
