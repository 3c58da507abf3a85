//! `postern audit`.

use super::{
    output::Column,
    remote::{ListArgs, Remote},
};
use anyhow::Result;
use serde_json::json;

const COLUMNS: &[Column] = &[
    Column::new("AT", "at"),
    Column::new("KEY", "keyId"),
    Column::new("ACTION", "action"),
    Column::new("RESOURCE", "resourceId"),
    Column::from_list_member("FIELDS", "changes", "field"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List audit events. --json includes the old and new values
    List {
        /// Only events of this resource: an id, a tenant's slug, a plugin's name or `catalogue`
        #[arg(long, value_name = "ID")]
        resource_id: Option<String>,
        /// Only requests made with this key: its id, or `admin`
        #[arg(long, value_name = "ID")]
        key_id: Option<String>,
        /// Such as endpoint.updated, key.revoked or event.resent
        #[arg(long)]
        action: Option<String>,
        #[command(flatten)]
        list_args: ListArgs,
    },
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    let Command::List {
        resource_id,
        key_id,
        action,
        list_args,
    } = command;
    let filters = json!({"resourceId": resource_id, "keyId": key_id, "action": action});
    remote
        .list_resources(&["audit-events"], &list_args, filters, COLUMNS)
        .await
}
