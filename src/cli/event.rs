//! `postern event`.

use super::{
    output::{Column, format_field},
    remote::{ListArgs, Remote},
};
use anyhow::Result;
use serde_json::json;

const EVENT_COLUMNS: &[Column] = &[
    Column::new("ID", "id"),
    Column::new("CREATED", "createdAt"),
    Column::new("STATE", "state"),
    Column::new("WAITING FOR", "waitingFor"),
    Column::new("ATTEMPTS", "attempts"),
    Column::new("TYPE", "type"),
];
const ATTEMPT_COLUMNS: &[Column] = &[
    Column::new("ID", "id"),
    Column::new("STARTED", "startedAt"),
    Column::new("RESULT", "result"),
    Column::new("STATUS", "status"),
    Column::new("ERROR", "errorCode"),
    Column::new("MS", "durationMs"),
    Column::new("RESPONSE", "snippet"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an endpoint's events
    List {
        endpoint: String,
        /// Such as pending, retry_scheduled, delivered or dead_letter
        #[arg(long)]
        state: Option<String>,
        /// Only events of this type
        #[arg(long = "type", value_name = "TYPE")]
        event_type: Option<String>,
        #[command(flatten)]
        list_args: ListArgs,
    },
    /// Show an event with its body
    Get { id: String },
    /// List an event's attempts
    Attempts {
        id: String,
        #[command(flatten)]
        list_args: ListArgs,
    },
    /// Give up on an event, so that its line moves on
    Stop { id: String },
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    match command {
        Command::List {
            endpoint,
            state,
            event_type,
            list_args,
        } => {
            let path = ["webhooks", &endpoint, "events"];
            let filters = json!({"state": state, "type": event_type, "bodies": remote.json});
            remote
                .list_resources(&path, &list_args, filters, EVENT_COLUMNS)
                .await
        }
        Command::Get { id } => remote.show_resource(&["webhooks", "events", &id]).await,
        Command::Attempts { id, list_args } => list_attempts(remote, &id, &list_args).await,
        Command::Stop { id } => {
            let path = ["webhooks", "events", &id, "stop"];
            remote.create_resource(&path, json!({})).await
        }
    }
}

async fn list_attempts(remote: &Remote, event_id: &str, list_args: &ListArgs) -> Result<()> {
    // The API lists attempts by endpoint, so the event is read first for its `endpointId`.
    let client = remote.connection.build_client()?;
    let event = client.get_json(&["webhooks", "events", event_id]).await?;
    let endpoint_id = format_field(&event, "endpointId");
    let path = ["webhooks", &endpoint_id, "deliveries"];
    let filters = json!({"evtId": event_id});
    remote
        .list_resources(&path, list_args, filters, ATTEMPT_COLUMNS)
        .await
}
