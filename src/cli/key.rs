//! `postern key`.

use super::{
    output::Column,
    remote::{ListArgs, Precondition, Remote},
    settings::serialize_flags,
};
use crate::model::time::Time;
use anyhow::Result;
use serde_json::json;

const KEYS: &str = "keys";
const COLUMNS: &[Column] = &[
    Column::new("ID", "id"),
    Column::new("SCOPES", "scopes"),
    Column::new("CONSUMER", "consumer"),
    Column::new("EXPIRES", "expiresAt"),
    Column::new("DESCRIPTION", "description"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List keys
    List(ListArgs),
    /// Create a key. It is shown only now
    Create {
        /// Comma-separated: publish, receipts, read, manage, consent, metrics
        #[arg(long, required = true, value_delimiter = ',')]
        scopes: Vec<String>,
        /// Limits the key to this consumer's endpoints
        #[arg(long)]
        consumer: Option<String>,
        /// A note for people
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// An RFC 3339 time
        #[arg(long, value_name = "TIME")]
        expires_at: Option<Time>,
    },
    /// Revoke a key by its id
    #[command(visible_alias = "revoke")]
    Delete { id: String },
    /// Replace the generated admin key. The old one stops working on every node
    RotateAdmin,
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    match command {
        Command::List(list_args) => {
            remote
                .list_resources(&[KEYS], &list_args, json!({}), COLUMNS)
                .await
        }
        Command::Create {
            scopes,
            consumer,
            description,
            expires_at,
        } => {
            let flags = json!({
                "scopes": scopes,
                "consumer": consumer,
                "description": description,
                "expiresAt": expires_at,
            });
            remote
                .create_resource(&[KEYS], serialize_flags(&flags))
                .await
        }
        Command::Delete { id } => {
            remote
                .delete_resource(KEYS, &id, Precondition::Unconditional)
                .await
        }
        Command::RotateAdmin => {
            remote
                .create_resource(&["admin-key-rotations"], json!({}))
                .await
        }
    }
}
