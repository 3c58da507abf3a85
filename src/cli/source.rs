//! `postern source`.

use super::{
    output::Column,
    remote::{ListArgs, Precondition, Remote},
    settings::SettingsArgs,
};
use anyhow::Result;
use serde_json::json;

const SOURCES: &str = "sources";
const COLUMNS: &[Column] = &[
    Column::new("ID", "id"),
    Column::new("NAME", "name"),
    Column::new("PLUGIN", "plugin"),
    Column::new("DISABLED", "disabled"),
    Column::new("URL", "url"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List sources
    List(ListArgs),
    /// Show a source, with its refused requests
    Get { id: String },
    /// Create a source, and show the URL to give to the provider
    Create {
        name: String,
        /// github, stripe, shopify, slack, twilio, gitlab, paddle, standard-webhooks, hmac or one of your own
        #[arg(long)]
        plugin: String,
        /// The provider's signing secret; repeatable
        #[arg(long)]
        secret: Vec<String>,
        #[command(flatten)]
        settings: SettingsArgs,
    },
    /// Change a source
    Update {
        id: String,
        /// Replaces all the secrets; repeatable
        #[arg(long)]
        secret: Vec<String>,
        #[command(flatten)]
        settings: SettingsArgs,
    },
    /// Delete a source
    Delete { id: String },
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    match command {
        Command::List(list_args) => {
            remote
                .list_resources(&[SOURCES], &list_args, json!({}), COLUMNS)
                .await
        }
        Command::Get { id } => remote.show_resource(&[SOURCES, &id]).await,
        Command::Create {
            name,
            plugin,
            secret,
            settings,
        } => {
            let flags = json!({"name": name, "plugin": plugin, "secrets": secret});
            let body = settings.build_body(&flags)?;
            remote.create_resource(&[SOURCES], body).await
        }
        Command::Update {
            id,
            secret,
            settings,
        } => {
            let patch = settings.build_body(&json!({"secrets": secret}))?;
            remote.update_resource(&[SOURCES, &id], patch).await
        }
        Command::Delete { id } => {
            remote
                .delete_resource(SOURCES, &id, Precondition::IfMatch)
                .await
        }
    }
}
