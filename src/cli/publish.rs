//! `postern publish`. A payload is validated and sent as text; it is never re-serialized.

use super::{
    client::{ApiError, Client},
    input::read_input,
    remote::Remote,
};
use crate::{
    ingest::NewMessageJson,
    model::{json, time::Time},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    time::Duration,
};

const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_RETRIES: u32 = 5;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true))]
#[command(override_usage = "postern publish [OPTIONS] <TYPE> <PAYLOAD>
       postern publish [OPTIONS] [TYPE] --file <FILE>
       postern publish [OPTIONS] [TYPE] --lines <FILE>")]
pub struct PublishArgs {
    #[command(flatten)]
    metadata: MessageMetadata,
    /// The payload, as JSON
    #[arg(group = "input", allow_negative_numbers = true)]
    payload: Option<String>,
    /// A file with the payload or, without TYPE, a whole message; - is standard input
    #[arg(long, group = "input")]
    file: Option<PathBuf>,
    /// A JSON Lines file of payloads or, without TYPE, of whole messages; - is standard input
    #[arg(
        long,
        group = "input",
        conflicts_with = "source_id",
        value_name = "FILE"
    )]
    lines: Option<PathBuf>,
    /// Starts at this line of --lines, to go on after a failure
    #[arg(long, default_value_t = 1, value_name = "NUMBER")]
    #[arg(conflicts_with_all = ["payload", "file"])]
    from_line: usize,
    /// Lines per request
    #[arg(long, default_value_t = 500, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    batch_size: u16,
}

// The fields of a message other than its payload.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct MessageMetadata {
    /// The event type, such as order.placed
    #[arg(value_name = "TYPE")]
    #[serde(rename = "type")]
    event_type: Option<String>,
    /// Names the fact, so that publishing it again is a duplicate
    #[arg(long, requires = "event_type", value_name = "ID")]
    source_id: Option<String>,
    /// Whose endpoints get it; repeatable, and * is everyone's
    #[arg(long = "consumer", requires = "event_type", value_name = "CONSUMER")]
    consumers: Option<Vec<String>>,
    /// Keeps order within this key at `keyed` endpoints
    #[arg(long, requires = "event_type", value_name = "KEY")]
    ordering_key: Option<String>,
    /// An RFC 3339 time after which it is not sent
    #[arg(long, requires = "event_type", value_name = "TIME")]
    expires_at: Option<Time>,
}

#[derive(Serialize)]
struct Message<'a> {
    #[serde(flatten)]
    metadata: &'a MessageMetadata,
    payload: &'a RawValue,
}

/// The message from one line of `--lines`.
struct MessageLine<'a> {
    line_number: usize,
    json: Cow<'a, str>,
}

impl MessageMetadata {
    /// Returns a message as JSON text. `text` is its payload if `event_type` is set, and otherwise
    /// the whole message. `input_name` and `line_number` locate the start of `text` in errors.
    fn build_message<'a>(
        &self,
        text: &'a str,
        input_name: &str,
        line_number: usize,
    ) -> Result<Cow<'a, str>> {
        let payload = serde_json::from_str(text)
            .map_err(|error| locate_syntax_error(&error, input_name, line_number))?;
        if self.event_type.is_some() {
            let message = Message {
                metadata: self,
                payload,
            };
            return Ok(json::to_text(&message).into());
        }
        if let Err(problem) = json::parse_object::<NewMessageJson>(text) {
            let hint = r#"a whole message is {"type": …, "payload": …}; for a bare payload, give the TYPE"#;
            bail!("{input_name}:{line_number}: {} ({hint})", problem.detail);
        }
        Ok(text.into())
    }
}

/// Reports `error` at its position in the input. Its own line is relative to `first_line_number`.
fn locate_syntax_error(
    error: &serde_json::Error,
    input_name: &str,
    first_line_number: usize,
) -> anyhow::Error {
    let column = error.column();
    let line_number = first_line_number + error.line() - 1;
    // `serde_json` has no accessor for the message without the relative position.
    let relative_position = format!(" at line {} column {column}", error.line());
    let message = error.to_string();
    let reason = message.trim_end_matches(&relative_position);
    anyhow!("{input_name}:{line_number}:{column}: not valid JSON: {reason}")
}

pub async fn publish_messages(args: PublishArgs, remote: &Remote) -> Result<()> {
    if let Some(path) = &args.lines {
        return publish_lines(&args, remote, path).await;
    }
    let (input_name, text) = match &args.file {
        Some(path) => (path.display().to_string(), read_input(path)?),
        None => ("PAYLOAD".into(), args.payload.unwrap_or_default()),
    };
    let message = args.metadata.build_message(&text, &input_name, 1)?;
    let client = remote.connection.build_client()?;
    let response = post_with_retries(&client, &["messages"], &message).await?;
    remote.print_result(&response)
}

async fn publish_lines(args: &PublishArgs, remote: &Remote, path: &Path) -> Result<()> {
    let input_name = path.display().to_string();
    let text = read_input(path)?;
    let client = remote.connection.build_client()?;
    // Every line is validated before the first request.
    let messages = parse_lines(args, &text, &input_name)?;

    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}  {eta} left")?;
    let progress_bar = ProgressBar::new(messages.len() as u64).with_style(style);
    let mut published_count = 0;
    let mut duplicate_count = 0;
    while published_count < messages.len() {
        let batch = take_batch(&messages[published_count..], args.batch_size.into());
        let response = send_batch(&client, batch)
            .await
            .map_err(|error| annotate_batch_error(error, &input_name, batch, published_count))?;
        duplicate_count += count_duplicates(&response)?;
        published_count += batch.len();
        progress_bar.inc(batch.len() as u64);
    }
    progress_bar.finish_and_clear();

    let accepted_count = published_count - duplicate_count;
    let summary = json!({"accepted": accepted_count, "duplicates": duplicate_count});
    remote.print_result(&summary.to_string())
}

fn parse_lines<'a>(
    args: &PublishArgs,
    text: &'a str,
    input_name: &str,
) -> Result<Vec<MessageLine<'a>>> {
    let mut messages = Vec::new();
    for (line_number, line) in (1..).zip(text.lines()) {
        if line_number < args.from_line || line.trim().is_empty() {
            continue;
        }
        let json = args.metadata.build_message(line, input_name, line_number)?;
        messages.push(MessageLine { line_number, json });
    }
    ensure!(
        !messages.is_empty(),
        "{input_name} has no messages from line {} on",
        args.from_line
    );
    Ok(messages)
}

/// Returns the longest prefix within `max_count` and `MAX_BATCH_BYTES`, but at least one message.
fn take_batch<'a>(messages: &'a [MessageLine<'a>], max_count: usize) -> &'a [MessageLine<'a>] {
    let mut message_count = 0;
    let mut byte_count = 0;
    for message in messages.iter().take(max_count) {
        byte_count += message.json.len();
        if byte_count > MAX_BATCH_BYTES {
            break;
        }
        message_count += 1;
    }
    &messages[..message_count.max(1)]
}

async fn send_batch(client: &Client, batch: &[MessageLine<'_>]) -> Result<String> {
    let messages: Vec<&str> = batch.iter().map(|message| &*message.json).collect();
    let body = format!(r#"{{"messages":[{}]}}"#, messages.join(","));
    post_with_retries(client, &["messages", "batch"], &body).await
}

fn count_duplicates(response: &str) -> Result<usize> {
    let response: Value = response.parse()?;
    let results = response["data"]
        .as_array()
        .context("the batch response has no `data` array")?;
    Ok(results
        .iter()
        .filter(|result| result["status"] == "duplicate")
        .count())
}

/// Adds the line number of the rejected message, and the `--from-line` value that resumes.
fn annotate_batch_error(
    mut error: anyhow::Error,
    input_name: &str,
    batch: &[MessageLine],
    published_count: usize,
) -> anyhow::Error {
    if let Some(ApiError { problem, .. }) = error.downcast_mut()
        && let Some(index) = problem["index"].as_u64()
        && let Some(message) = batch.get(index as usize)
        && let Some(Value::String(detail)) = problem.get_mut("detail")
    {
        // The line number replaces the index in the batch, with which the gateway starts `detail`.
        let reason = detail.trim_start_matches(&format!("messages[{index}]: "));
        *detail = format!("{input_name}:{}: {reason}", message.line_number);
    }
    let resume_line_number = batch[0].line_number;
    error.context(format!(
        "stopped with {published_count} published (go on with --from-line {resume_line_number})"
    ))
}

/// Retries with exponential backoff. All attempts share one idempotency key, so that a retry cannot
/// publish a message twice.
async fn post_with_retries(client: &Client, path: &[&str], body: &str) -> Result<String> {
    let idempotency_key = format!("{:032x}", rand::random::<u128>());
    let mut retry_count = 0;
    loop {
        let request = client
            .build_request(Method::POST, path)
            .header("idempotency-key", &idempotency_key)
            .body(body.to_owned());
        match client.fetch_json(request).await {
            Err(error) if is_retryable(&error) && retry_count < MAX_RETRIES => {
                tokio::time::sleep(Duration::from_secs(1 << retry_count)).await;
                retry_count += 1;
            }
            result => return result,
        }
    }
}

fn is_retryable(error: &anyhow::Error) -> bool {
    let Some(ApiError { status, problem }) = error.downcast_ref() else {
        return false;
    };
    matches!(status, 429 | 503) && problem["code"] != "PLUGIN_FAILED"
}
