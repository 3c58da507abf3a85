//! `postern message`.

use super::{
    output::Column,
    remote::{ListArgs, Remote},
};
use anyhow::Result;
use serde_json::json;

const COLUMNS: &[Column] = &[
    Column::new("ID", "id"),
    Column::new("CREATED", "createdAt"),
    Column::new("STATUS", "status"),
    Column::new("TYPE", "type"),
    Column::new("SOURCE ID", "sourceId"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List messages
    List {
        /// A type, or a pattern such as 'order.*'
        #[arg(long = "type", value_name = "PATTERN")]
        event_type: Option<String>,
        /// Only messages whose `consumers` has this name
        #[arg(long, value_name = "NAME")]
        consumer: Option<String>,
        /// pending, delivered, partial, failed or unrouted
        #[arg(long)]
        status: Option<String>,
        /// A `sourceId` as it was published, a provider's id, or an envelope's `source_id`
        #[arg(long, value_name = "ID")]
        source_id: Option<String>,
        #[command(flatten)]
        list_args: ListArgs,
    },
    /// Show a message with its payload and the states of its events
    Get { id: String },
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    match command {
        Command::List {
            event_type,
            consumer,
            status,
            source_id,
            list_args,
        } => {
            let filters = json!({
                "type": event_type, "consumer": consumer, "status": status, "sourceId": source_id
            });
            remote
                .list_resources(&["messages"], &list_args, filters, COLUMNS)
                .await
        }
        Command::Get { id } => remote.show_resource(&["messages", &id]).await,
    }
}
