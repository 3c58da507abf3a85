//! `postern overview`.

use super::{
    input::parse_age,
    output::{self, Column},
    remote::Remote,
};
use anyhow::Result;
use http::Method;
use postern_json::elements;

const SUMMARY_COLUMNS: &[Column] = &[
    Column::new("SINCE", "total.since"),
    Column::new("SUCCEEDED", "total.succeeded"),
    Column::new("FAILED", "total.failed"),
    Column::new("P50 MS", "total.p50Ms"),
    Column::new("P95 MS", "total.p95Ms"),
    Column::new("ENDPOINTS", "endpoints"),
    Column::new("BACKLOG", "backlog"),
    Column::new("DEAD", "deadLetters"),
];
const QUEUE_COLUMNS: &[Column] = &[
    Column::new("ENDPOINT", "endpointId"),
    Column::new("BACKLOG", "backlog"),
    Column::new("DEAD", "deadLetters"),
];

#[derive(clap::Args)]
pub struct OverviewArgs {
    /// Only this endpoint
    #[arg(value_name = "ENDPOINT_ID")]
    endpoint_id: Option<String>,
    /// How far to look back, up to 30d: 90s, 15m, 2h, 7d
    #[arg(long = "period", default_value = "1h", value_name = "PERIOD")]
    #[arg(value_parser = parse_period)]
    period_seconds: u64,
}

fn parse_period(text: &str) -> Result<u64, &'static str> {
    let period = parse_age(text).ok_or("expected a period such as 15m, 2h or 7d")?;
    Ok(period.as_secs())
}

pub async fn show_overview(args: OverviewArgs, remote: &Remote) -> Result<()> {
    let client = remote.connection.build_client()?;
    let mut request = client
        .build_request(Method::GET, &["overview"])
        .query(&[("seconds", args.period_seconds)]);
    if let Some(endpoint_id) = &args.endpoint_id {
        request = request.query(&[("endpointId", endpoint_id)]);
    }
    let overview = client.fetch_json(request).await?;
    if remote.json {
        return remote.print_result(&overview);
    }
    output::print_table(SUMMARY_COLUMNS, std::slice::from_ref(&overview))?;
    let queues = output::get_field(&overview, "lines").and_then(elements);
    let queues = Vec::from_iter(queues.into_iter().flatten().map(String::from));
    if !queues.is_empty() {
        output::print_line("")?;
        output::print_table(QUEUE_COLUMNS, &queues)?;
    }
    Ok(())
}
