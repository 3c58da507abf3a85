//! `postern resend`, `postern replay` and `postern recover`.

use super::{
    input::parse_time_argument, output::get_field, remote::Remote, settings::serialize_flags,
};
use crate::model::time::Time;
use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use http::Method;
use serde::Serialize;

#[derive(Args)]
pub struct ResendArgs {
    /// The event's id
    event: String,
}

pub async fn resend_event(args: ResendArgs, remote: &Remote) -> Result<()> {
    let client = remote.connection.build_client()?;
    let path = ["webhooks", "events", &args.event, "retries"];
    let request = client.build_request(Method::POST, &path);
    let response = client.fetch_json(request).await?;
    remote.print_result(&response)?;
    ensure!(
        get_field(&response, "scheduled") == Some("true"),
        "nothing was scheduled: the event is replaced, canceled, expired, erased or held for \
         finality, or an attempt is already in progress; `postern event get` shows which"
    );
    Ok(())
}

// Serialized as the request body.
#[derive(Args, Serialize)]
#[command(group = ArgGroup::new("selection").required(true))]
#[serde(rename_all = "camelCase")]
pub struct ReplayArgs {
    /// The endpoint's id
    #[serde(skip)]
    endpoint: String,
    /// One event
    #[arg(long = "event", group = "selection", value_name = "ID")]
    #[serde(rename = "evtId")]
    event_id: Option<String>,
    /// The events from this time on: RFC 3339, or how long ago, such as 2h
    #[arg(long, group = "selection", value_parser = parse_time_argument, value_name = "TIME")]
    since: Option<Time>,
    /// Up to this time
    #[arg(long, requires = "since", value_parser = parse_time_argument, value_name = "TIME")]
    until: Option<Time>,
    /// The chain of --from-block
    #[arg(long = "chain", value_name = "ID")]
    chain_id: Option<i64>,
    /// The events from this block on
    #[arg(
        long,
        group = "selection",
        requires = "chain_id",
        value_name = "NUMBER"
    )]
    from_block: Option<i64>,
    /// Up to this block [default: the endpoint's newest]
    #[arg(long, requires = "from_block", value_name = "NUMBER")]
    to_block: Option<i64>,
    /// Allows more than 10,000 blocks
    #[arg(long, requires = "from_block")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    confirm_large_range: bool,
}

pub async fn replay_events(args: ReplayArgs, remote: &Remote) -> Result<()> {
    let path = ["webhooks", &args.endpoint, "replays"];
    remote.create_resource(&path, serialize_flags(&args)).await
}

// Serialized as the request body.
#[derive(Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RecoverArgs {
    /// The endpoint's id
    #[serde(skip)]
    endpoint: String,
    /// When the outage began: RFC 3339, or how long ago, such as 2h
    #[arg(long, value_parser = parse_time_argument, value_name = "TIME")]
    since: Time,
    /// When it ended [default: now]
    #[arg(long, value_parser = parse_time_argument, value_name = "TIME")]
    until: Option<Time>,
    /// Also sends what was published while the endpoint was disabled or did not exist
    #[arg(long)]
    include_missed: bool,
}

pub async fn recover_events(args: RecoverArgs, remote: &Remote) -> Result<()> {
    let path = ["webhooks", &args.endpoint, "recoveries"];
    remote.create_resource(&path, serialize_flags(&args)).await
}
