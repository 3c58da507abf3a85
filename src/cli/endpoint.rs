//! `postern endpoint`.

use super::{
    output::Column,
    remote::{ListArgs, Precondition, Remote},
    settings::{SettingsArgs, serialize_flags},
};
use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use http::Method;
use serde_json::{Value, json};

const WEBHOOKS: &str = "webhooks";
const COLUMNS: &[Column] = &[
    Column::new("ID", "id"),
    Column::new("CONSUMER", "consumer"),
    Column::new("PAUSED", "paused"),
    Column::new("DISABLED", "disabled"),
    Column::new("BREAKER", "breaker.state"),
    Column::new("FAILURES", "health.failures"),
    Column::new("BACKLOG", "health.backlog"),
    Column::new("DEAD", "health.deadLetters"),
    Column::new("URL", "url"),
];

#[derive(Subcommand)]
pub enum Command {
    /// List endpoints with their health
    List {
        /// Only this consumer's
        #[arg(long)]
        consumer: Option<String>,
        /// Only those in this condition
        #[arg(long, value_parser = ["healthy", "failing", "breaker_open", "backlog", "dead_letters"])]
        health: Option<String>,
        /// Order by this count, the highest first
        #[arg(long, value_parser = ["backlog", "deadLetters", "failures"])]
        sort: Option<String>,
        #[command(flatten)]
        list_args: ListArgs,
    },
    /// Show an endpoint
    Get { id: String },
    /// Create an endpoint. Its secret is shown only now
    Create {
        url: String,
        /// The signing secret [default: generated]
        #[arg(long)]
        secret: Option<String>,
        /// The customer who owns it
        #[arg(long)]
        consumer: Option<String>,
        #[command(flatten)]
        settings: EndpointSettingsArgs,
    },
    /// Change an endpoint
    Update {
        id: String,
        /// Used from the next attempt on
        #[arg(long)]
        url: Option<String>,
        #[command(flatten)]
        settings: EndpointSettingsArgs,
    },
    /// Delete an endpoint and cancel its unfinished events
    Delete { id: String },
    /// Keep recording events, and send none
    Pause { id: String },
    /// End a pause or a disabling, and close the breaker
    Resume { id: String },
    /// Send a test event
    Test { id: String },
    /// Replace the signing secret
    Rotate {
        id: String,
        /// How long the old secret signs too [default: 86400]
        #[arg(long, value_name = "SECONDS")]
        overlap_seconds: Option<u32>,
    },
    /// List the personal fields to acknowledge before the endpoint can be fat
    Consent { id: String },
}

#[derive(Args)]
pub struct EndpointSettingsArgs {
    /// Event types or patterns, comma-separated [default: *]
    #[arg(long, value_delimiter = ',', value_name = "TYPES")]
    subscribe: Vec<String>,
    /// A note for people
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A header for every attempt; repeatable
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    #[command(flatten)]
    other_settings: SettingsArgs,
}

impl EndpointSettingsArgs {
    fn build_body(&self, mut flags: Value) -> Result<Value> {
        flags["subscriptions"] = json!(self.subscribe);
        flags["description"] = json!(self.description);
        for header in &self.header {
            let (name, value) = header
                .split_once(':')
                .context("--header takes 'Name: value'")?;
            flags["headers"][name.trim()] = value.trim().into();
        }
        self.other_settings.build_body(&flags)
    }
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    match command {
        Command::List {
            consumer,
            health,
            sort,
            list_args,
        } => {
            let filters = json!({"consumer": consumer, "health": health, "sort": sort});
            remote
                .list_resources(&[WEBHOOKS], &list_args, filters, COLUMNS)
                .await
        }
        Command::Get { id } => remote.show_resource(&[WEBHOOKS, &id]).await,
        Command::Create {
            url,
            secret,
            consumer,
            settings,
        } => {
            let flags = json!({"url": url, "secret": secret, "consumer": consumer});
            let body = settings.build_body(flags)?;
            remote.create_resource(&[WEBHOOKS], body).await
        }
        Command::Update { id, url, settings } => {
            let patch = settings.build_body(json!({"url": url}))?;
            remote.update_resource(&[WEBHOOKS, &id], patch).await
        }
        Command::Delete { id } => {
            remote
                .delete_resource(WEBHOOKS, &id, Precondition::IfMatch)
                .await
        }
        Command::Pause { id } => {
            let patch = json!({"paused": true});
            remote.update_resource(&[WEBHOOKS, &id], patch).await
        }
        Command::Resume { id } => {
            let patch = json!({"paused": false, "disabled": false});
            remote.update_resource(&[WEBHOOKS, &id], patch).await
        }
        Command::Test { id } => {
            let path = [WEBHOOKS, &id, "test-events"];
            remote.create_resource(&path, json!({})).await
        }
        Command::Rotate {
            id,
            overlap_seconds,
        } => {
            let path = [WEBHOOKS, &id, "secret-rotations"];
            let body = serialize_flags(&json!({"overlapSeconds": overlap_seconds}));
            remote.write_conditionally(Method::POST, &path, body).await
        }
        Command::Consent { id } => remote.show_resource(&[WEBHOOKS, &id, "consent"]).await,
    }
}
