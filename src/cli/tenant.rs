//! `postern tenant`.

use super::{
    output::Column,
    remote::{ListArgs, Precondition, Remote},
    settings::SettingsArgs,
};
use anyhow::Result;
use serde_json::json;

const TENANTS: &str = "tenants";
const COLUMNS: &[Column] = &[
    Column::new("SLUG", "slug"),
    Column::new("RETENTION (S)", "retentionSeconds"),
    Column::new("RATE", "publishRatePerSecond"),
    Column::new("MAX ENDPOINTS", "maxEndpoints"),
    Column::new("CREATED", "createdAt"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List tenants
    List(ListArgs),
    /// Show a tenant
    Get { slug: String },
    /// Create a tenant
    Create {
        slug: String,
        #[command(flatten)]
        settings: SettingsArgs,
    },
    /// Change a tenant
    Update {
        slug: String,
        #[command(flatten)]
        settings: SettingsArgs,
    },
    /// Delete a tenant and all that it has
    Delete {
        slug: String,
        /// Confirms it: this cannot be undone
        #[arg(long, required = true)]
        yes: bool,
    },
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    match command {
        Command::List(list_args) => {
            remote
                .list_resources(&[TENANTS], &list_args, json!({}), COLUMNS)
                .await
        }
        Command::Get { slug } => remote.show_resource(&[TENANTS, &slug]).await,
        Command::Create { slug, settings } => {
            let body = settings.build_body(&json!({"slug": slug}))?;
            remote.create_resource(&[TENANTS], body).await
        }
        Command::Update { slug, settings } => {
            let patch = settings.build_body(&json!({}))?;
            remote.update_resource(&[TENANTS, &slug], patch).await
        }
        Command::Delete { slug, .. } => {
            remote
                .delete_resource(TENANTS, &slug, Precondition::IfMatch)
                .await
        }
    }
}
