//! Read latency on the populated store, through the list API, the console and the CLI.

use super::{
    populated_store::{ORDER_PLACED, PopulatedStore, RARE_CONSUMER, RARE_SOURCE_ID, RARE_TYPE},
    timing::{measure_duration, measure_median_duration},
    units::format_duration,
};
use crate::{
    api::{ApiClient, fetch_body},
    bench::{
        child_process::{ChildProcess, capture_stdout},
        fixture::Fixture,
        gateway::Gateway,
        seed,
    },
    postern::{MESSAGES_PATH, create_github_source},
};
use anyhow::{Context, Result, ensure};
use hyper::Method;
use serde_json::Value;
use std::{collections::BTreeMap, path::Path, process::Stdio, time::Duration};

const SAMPLE_COUNT: usize = 3;

/// A filter that matches nothing is the worst case, because no full page ends the scan early.
const LIST_REQUESTS: &[&str] = &[
    "messages",
    "messages?type=absent",
    "messages?status=failed",
    "messages?sourceId=absent",
    "webhooks",
    "webhooks/{id}/events",
    "webhooks/{id}/events?state=pending",
    "webhooks/{id}/events?state=dead_letter",
    "webhooks/{id}/deliveries",
    "webhooks/{id}/deliveries?result=timeout",
    "webhooks/{id}/deliveries?evtId={evtId}",
    "webhook-receipts",
    "tenants",
    "keys",
    "sources",
    "plugins",
];

/// Requests that an earlier gateway may reject. Each `rare` value matches only the oldest message.
const SEARCH_REQUESTS: &[&str] = &[
    "messages?type=order.*",
    "messages?type={rareType}*",
    "messages?type=absent*",
    "messages?consumer={rareConsumer}",
    "messages?consumer=absent",
    "messages?sourceId={rareSourceId}",
    "lookup?q={rareSourceId}",
    "lookup?q=absent",
    "overview?seconds=2592000",
    "overview?seconds=2592000&endpointId={id}",
    "overview?seconds=2592000&endpointId={rareId}",
];

struct ConsolePage {
    label: &'static str,
    /// The requests that the scripts in src/http/console/assets send when the page opens.
    requests: &'static [&'static str],
}

const CONSOLE_PAGES: &[ConsolePage] = &[
    ConsolePage {
        label: "signing in",
        requests: &["me", "tenants?limit=250"],
    },
    ConsolePage {
        label: "overview",
        requests: &["overview", "webhooks/{id}"],
    },
    ConsolePage {
        label: "endpoints",
        requests: &["webhooks?limit=25"],
    },
    ConsolePage {
        label: "endpoint",
        requests: &[
            "webhooks/{id}",
            "overview?endpointId={id}",
            "webhooks/{id}/events?limit=15&bodies=false",
            "webhooks/{id}/events?state=retry_scheduled&limit=1&bodies=false",
        ],
    },
    ConsolePage {
        label: "endpoint, dead letters",
        requests: &[
            "webhooks/{id}",
            "overview?endpointId={id}",
            "webhooks/{id}/events?state=dead_letter&limit=15&bodies=false",
        ],
    },
    ConsolePage {
        label: "endpoint editor",
        requests: &[
            "webhooks/{id}",
            "webhooks/{id}/consent?subscriptions={type}",
        ],
    },
    ConsolePage {
        label: "event",
        requests: &[
            "webhooks/events/{evtId}",
            "webhooks/{id}",
            "webhooks/{id}/deliveries?evtId={evtId}&limit=20",
            "webhooks/events/{evtId}/chain-of-custody",
            "webhook-receipts?evtId={evtId}",
        ],
    },
    ConsolePage {
        label: "messages",
        requests: &["messages?limit=25"],
    },
    ConsolePage {
        label: "message",
        requests: &["messages/{messageId}"],
    },
    ConsolePage {
        label: "search for a type",
        requests: &[
            "lookup?q={type}",
            "messages?type={type}&limit=25",
            "webhooks?consumer={type}",
        ],
    },
    ConsolePage {
        label: "search for a `source_id`",
        requests: &[
            "lookup?q={sourceId}",
            "messages?sourceId={sourceId}&limit=25",
            "webhooks?consumer={sourceId}",
        ],
    },
    ConsolePage {
        label: "search that finds nothing",
        requests: &[
            "lookup?q=absent",
            "messages?type=absent&limit=25",
            "webhooks?consumer=absent",
        ],
    },
    ConsolePage {
        label: "catalogue",
        requests: &["catalogue/manifest", "catalogue"],
    },
    ConsolePage {
        label: "sources",
        requests: &["sources", "plugins?world=source&limit=250"],
    },
    ConsolePage {
        label: "plugins",
        requests: &["plugins"],
    },
    ConsolePage {
        label: "keys",
        requests: &["keys"],
    },
];

const CLI_COMMANDS: &[&str] = &[
    "catalogue get",
    "catalogue check {catalogue}",
    "catalogue diff {catalogue}",
    "endpoint list",
    "endpoint get {id}",
    "source list",
    "source get {source}",
    "key list",
    "tenant list",
    "tenant get default",
    "event list {id}",
    "event list {id} --state dead_letter",
    "event list {id} --type absent",
    "event get {evtId}",
    "event attempts {evtId}",
    "custody get {evtId}",
    "custody verify {evtId}",
];

/// The values of the placeholders in the requests and commands above.
#[derive(Default)]
struct Placeholders {
    values: BTreeMap<&'static str, String>,
}

impl Placeholders {
    /// Takes the values from the store's endpoint and its latest event.
    async fn from_store(store: &PopulatedStore) -> Result<Self> {
        let event = store.fetch_latest_event(&store.endpoint_path).await?;
        let message_id = get_string_field(&event, "messageId")?;
        let message = store
            .gateway
            .api
            .get_json(&format!("{MESSAGES_PATH}/{message_id}"))
            .await?;

        let mut placeholders = Self::default();
        placeholders.set_value("{id}", get_last_segment(&store.endpoint_path));
        placeholders.set_value("{type}", ORDER_PLACED);
        placeholders.set_value("{rareId}", get_last_segment(&store.rare_endpoint_path));
        placeholders.set_value("{rareType}", RARE_TYPE);
        placeholders.set_value("{rareConsumer}", RARE_CONSUMER);
        placeholders.set_value("{rareSourceId}", RARE_SOURCE_ID);
        placeholders.set_value("{evtId}", get_string_field(&event, "evtId")?);
        placeholders.set_value("{messageId}", get_string_field(&message, "id")?);
        placeholders.set_value("{sourceId}", get_string_field(&message, "sourceId")?);
        Ok(placeholders)
    }

    fn set_value(&mut self, placeholder: &'static str, value: &str) {
        self.values.insert(placeholder, value.to_owned());
    }

    fn expand_template(&self, template: &str) -> String {
        let mut text = template.to_owned();
        for (placeholder, value) in &self.values {
            text = text.replace(placeholder, value);
        }
        text
    }
}

pub async fn measure_list_requests(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let api = &store.gateway.api;
    let placeholders = Placeholders::from_store(store).await?;
    let mut slowest = (Duration::ZERO, "");
    for &template in LIST_REQUESTS.iter().chain(SEARCH_REQUESTS) {
        let label = format!("`GET /{template}`");
        let path = format!("/api/v2/{}", placeholders.expand_template(template));
        let response = api.build_request(Method::GET, &path).send().await?;
        let status = response.status().as_u16();
        if matches!(status, 400 | 422) && SEARCH_REQUESTS.contains(&template) {
            fixture.print_row(label, format!("not supported (status {status})"));
            continue;
        }
        let summary = summarize_page(&response.json().await?);
        let duration = measure_requests(api, &placeholders, &[template]).await?;
        fixture.print_row(label, format_duration(duration) + &summary);
        slowest = slowest.max((duration, template));
    }
    let (duration, template) = slowest;
    fixture.print_row(
        format!("the slowest: `GET /{template}`"),
        format_duration(duration),
    );
    Ok(())
}

/// Distinguishes a complete result from a scan that ended early. Empty if `page` is not a list.
fn summarize_page(page: &Value) -> String {
    match page["data"].as_array() {
        Some(rows) if page["nextCursor"].is_string() => format!("; {} and a cursor", rows.len()),
        Some(rows) => format!("; {} in all", rows.len()),
        None => String::new(),
    }
}

pub async fn measure_console_pages(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let placeholders = Placeholders::from_store(store).await?;
    for page in CONSOLE_PAGES {
        let duration = measure_requests(&store.gateway.api, &placeholders, page.requests).await?;
        fixture.print_row(page.label, format_duration(duration));
    }
    Ok(())
}

/// Returns the median time to send all of `templates` sequentially.
async fn measure_requests(
    api: &ApiClient,
    placeholders: &Placeholders,
    templates: &[&str],
) -> Result<Duration> {
    let send_requests = async |_| {
        for template in templates {
            let path = format!("/api/v2/{}", placeholders.expand_template(template));
            fetch_body(api.build_request(Method::GET, &path)).await?;
        }
        Ok(())
    };
    measure_median_duration(SAMPLE_COUNT, send_requests).await
}

pub async fn measure_cli(fixture: &Fixture<'_>, store: &PopulatedStore) -> Result<()> {
    let temp_directory = tempfile::tempdir()?;
    measure_read_commands(fixture, store, temp_directory.path()).await?;
    measure_tail_command(fixture, &store.gateway).await?;
    measure_publish_command(fixture, store, temp_directory.path()).await
}

async fn measure_read_commands(
    fixture: &Fixture<'_>,
    store: &PopulatedStore,
    temp_directory: &Path,
) -> Result<()> {
    let gateway = &store.gateway;
    let mut placeholders = Placeholders::from_store(store).await?;
    let catalogue = capture_stdout(gateway.build_cli_command(["catalogue", "get"])).await?;
    let catalogue_path = write_file(temp_directory, "catalogue.json", &catalogue)?;
    placeholders.set_value("{catalogue}", &catalogue_path);
    let source_path = create_github_source(&gateway.api).await?;
    placeholders.set_value("{source}", get_last_segment(&source_path));

    for template in CLI_COMMANDS {
        let args: Vec<_> = template
            .split(' ')
            .map(|arg| placeholders.expand_template(arg))
            .collect();
        let run_command = async |_| {
            capture_stdout(gateway.build_cli_command(args.iter().map(String::as_str))).await
        };
        let duration = measure_median_duration(SAMPLE_COUNT, run_command).await?;
        fixture.print_row(format!("`postern {template}`"), format_duration(duration));
    }
    Ok(())
}

async fn measure_tail_command(fixture: &Fixture<'_>, gateway: &Gateway) -> Result<()> {
    let run_command = async |_| {
        let mut command = gateway.build_cli_command(["tail", "-n", "1"]);
        let mut process = ChildProcess::spawn_command(command.stdout(Stdio::piped()))?;
        let first_line = process.read_first_line().await?;
        ensure!(
            !first_line.is_empty(),
            "`postern tail` exited without output"
        );
        Ok(())
    };
    let duration = measure_median_duration(SAMPLE_COUNT, run_command).await?;
    fixture.print_row(
        "`postern tail`, to its first line",
        format_duration(duration),
    );
    Ok(())
}

async fn measure_publish_command(
    fixture: &Fixture<'_>,
    store: &PopulatedStore,
    temp_directory: &Path,
) -> Result<()> {
    let line_count = fixture.scale_count(100_000);
    // Greater than every index that other scenarios publish, so that no message is a duplicate.
    let first_index = 100 * store.event_count;
    let lines: String = (first_index..first_index + line_count)
        .map(|index| seed::format_small_message(ORDER_PLACED, index) + "\n")
        .collect();
    let path = write_file(temp_directory, "lines.jsonl", &lines)?;
    let command = store
        .gateway
        .build_cli_command(["publish", "--lines", &path]);
    let duration = measure_duration(capture_stdout(command)).await?.duration;
    let lines_per_second = line_count as f64 / duration.as_secs_f64();
    fixture.print_row(
        format!("`postern publish --lines` of {line_count} lines"),
        format!("{}, {lines_per_second:.0}/s", format_duration(duration)),
    );
    Ok(())
}

/// Returns the path of the new file.
fn write_file(directory: &Path, file_name: &str, contents: &str) -> Result<String> {
    let path = directory.join(file_name);
    std::fs::write(&path, contents)?;
    Ok(path.display().to_string())
}

fn get_string_field<'a>(object: &'a Value, name: &str) -> Result<&'a str> {
    object[name]
        .as_str()
        .with_context(|| format!("expected string field `{name}` in {object}"))
}

fn get_last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}
