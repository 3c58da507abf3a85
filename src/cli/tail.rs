//! `postern tail`: polls each endpoint's newest attempts and prints each completed attempt once.

use super::{
    client::{Client, MAX_PAGE_SIZE},
    output::{format_field, get_field, print_diagnostic, print_line},
    remote::Remote,
};
use anyhow::Result;
use serde_json::json;
use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const PRINTED_FIELDS: [&str; 6] = [
    "startedAt",
    "endpointId",
    "evtId",
    "result",
    "status",
    "errorCode",
];

#[derive(clap::Args)]
pub struct TailArgs {
    /// Endpoint ids [default: every endpoint]
    endpoints: Vec<String>,
    /// How many past attempts to start with
    #[arg(short = 'n', long, default_value_t = 10, value_name = "COUNT")]
    last: usize,
}

pub async fn follow_attempts(args: TailArgs, remote: &Remote) -> Result<()> {
    let mut poller = AttemptPoller {
        client: remote.connection.build_client()?,
        endpoint_ids: args.endpoints,
        completed_ids_by_endpoint: HashMap::new(),
    };
    // `--last` limits only the first poll.
    let mut print_limit = args.last;
    loop {
        let attempts = poller.poll_attempts().await?;
        let first_index = attempts.len().saturating_sub(print_limit);
        for attempt in &attempts[first_index..] {
            print_attempt(remote, attempt)?;
        }
        print_limit = usize::MAX;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn print_attempt(remote: &Remote, attempt: &str) -> Result<()> {
    if remote.json {
        return remote.print_result(attempt);
    }
    let fields = PRINTED_FIELDS.map(|path| format_field(attempt, path));
    let duration_ms = format_field(attempt, "durationMs");
    print_line(format_args!("{}  {duration_ms} ms", fields.join("  ")))?;
    Ok(())
}

struct AttemptPoller {
    client: Client,
    /// Empty selects every endpoint that exists at each poll.
    endpoint_ids: Vec<String>,
    /// The completed attempts of the previous poll. A slow attempt completes after newer ones, so a
    /// timestamp or a cursor would skip it.
    completed_ids_by_endpoint: HashMap<String, HashSet<String>>,
}

impl AttemptPoller {
    /// Returns the attempts that completed since the previous poll, oldest first.
    async fn poll_attempts(&mut self) -> Result<Vec<String>> {
        let mut attempts = Vec::new();
        for endpoint_id in self.list_endpoint_ids().await? {
            attempts.extend(self.poll_endpoint(endpoint_id).await?);
        }
        attempts.sort_by_cached_key(|attempt| format_field(attempt, "startedAt"));
        Ok(attempts)
    }

    async fn list_endpoint_ids(&self) -> Result<Vec<String>> {
        if !self.endpoint_ids.is_empty() {
            return Ok(self.endpoint_ids.clone());
        }
        let list = self
            .client
            .list_rows(&["webhooks"], &json!({}), usize::MAX)
            .await?;
        Ok(list
            .rows
            .iter()
            .map(|endpoint| format_field(endpoint, "id"))
            .collect())
    }

    async fn poll_endpoint(&mut self, endpoint_id: String) -> Result<Vec<String>> {
        let path = ["webhooks", &endpoint_id, "deliveries"];
        let list = self
            .client
            .list_rows(&path, &json!({}), MAX_PAGE_SIZE)
            .await?;
        let mut attempts = list.rows;
        attempts.retain(|attempt| get_field(attempt, "result").is_some());
        let completed_ids: HashSet<_> = attempts
            .iter()
            .map(|attempt| format_field(attempt, "id"))
            .collect();

        if let Some(previous_ids) = self.completed_ids_by_endpoint.get(&endpoint_id) {
            if list.has_more && previous_ids.is_disjoint(&completed_ids) {
                print_diagnostic(format_args!(
                    "{endpoint_id} is too busy to follow: only its newest {MAX_PAGE_SIZE} attempts \
                     are shown"
                ));
            }
            attempts.retain(|attempt| !previous_ids.contains(&format_field(attempt, "id")));
        }
        self.completed_ids_by_endpoint
            .insert(endpoint_id, completed_ids);
        attempts.reverse();
        Ok(attempts)
    }
}
