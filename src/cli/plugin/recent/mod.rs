//! `postern plugin test --recent`: runs a plugin on a gateway's latest messages, and compares its
//! output with what a thin endpoint was sent. It only sends GET requests.

mod api;

use super::{
    fixture::{EMPTY_CONFIG, Fixture},
    format::{indent_if_json, print_diff, print_indented, print_logs},
    runner::{FixtureRun, PluginOutput, format_failure, run_fixture},
};
use crate::{
    cli::client::Client,
    model::{
        catalogue::{Catalogue, STANDARD_FAMILY},
        plugin::{World, split_reference},
    },
    sandbox::{Plugin, TransformInput, TransformOutput},
};
use anyhow::{Context, Result, ensure};
use api::{StoredMessage, fetch_text, get_string, list_matching_rows};
use postern_json::member;
use serde_json::Value;
use std::collections::HashMap;

// In a diff, these labels represent the outcomes that have no body of their own.
const KEPT_LABEL: &str = "(sent as it is)";
const SKIPPED_LABEL: &str = "(skipped)";
const NOT_SENT_LABEL: &str = "(not sent)";

/// An event that the gateway recorded, with its endpoint's settings.
struct RecordedEvent<'a> {
    event: Value,
    endpoint: &'a Value,
}

impl RecordedEvent<'_> {
    /// Returns the payload in the event's body, assuming that no transform rewrote the body.
    fn get_payload(&self) -> Option<&str> {
        let body = self.event["body"].as_str()?;
        if self.endpoint["format"] == "raw" {
            Some(body)
        } else {
            member(body, "payload")
        }
    }

    /// Returns the body that the endpoint's transform made from `input_payload`, or a label.
    fn describe_outcome(&self, input_payload: &str) -> &str {
        if self.event["state"] == "skipped" {
            SKIPPED_LABEL
        } else if self.get_payload() == Some(input_payload) {
            KEPT_LABEL
        } else {
            self.event["body"].as_str().unwrap_or(NOT_SENT_LABEL)
        }
    }

    fn get_transform_config(&self) -> Option<String> {
        match &self.endpoint["transform"]["config"] {
            Value::Null => None,
            config => Some(config.to_string()),
        }
    }
}

struct TestCase {
    fixture: Fixture,
    /// What the gateway sends without the plugin under test.
    baseline: String,
}

#[derive(Default)]
struct Summary {
    tested_count: usize,
    changed_count: usize,
    failed_count: usize,
}

pub struct DryRun<'a> {
    client: Client,
    plugin: &'a Plugin,
    plugin_name: String,
    config_override: Option<String>,
    catalogue: Catalogue,
    thin_endpoints_by_id: HashMap<String, Value>,
}

impl<'a> DryRun<'a> {
    pub async fn new(
        client: Client,
        plugin: &'a Plugin,
        plugin_name: String,
        config_override: Option<String>,
    ) -> Result<Self> {
        ensure!(
            plugin.world != World::Source,
            "--recent cannot test a source, because the gateway does not store a request's \
             credentials: use fixtures"
        );
        let catalogue = api::fetch_catalogue(&client).await?;
        let thin_endpoints_by_id = api::fetch_thin_endpoints(&client).await?;
        Ok(Self {
            client,
            plugin,
            plugin_name,
            config_override,
            catalogue,
            thin_endpoints_by_id,
        })
    }

    /// Tests the newest `max_count` messages, oldest first, and prints a report.
    pub async fn test_messages(&self, max_count: usize, event_type: Option<&str>) -> Result<()> {
        let mut summary = Summary::default();
        let rows = self.list_messages(max_count, event_type).await?;
        for row in rows.iter().rev() {
            let path = ["messages", get_string(row, "id")];
            let message_json = fetch_text(&self.client, &path, &[]).await?;
            let message: StoredMessage = serde_json::from_str(&message_json)?;
            let heading = format!("{} {}", message.id, message.event_type.escape_debug());
            if message.is_erased {
                println!("erased  {heading}");
                continue;
            }
            if event_type.is_none() && self.is_outside_transform_scope(&message) {
                println!("ignored {heading}: no endpoint with this transform has an event for it");
                continue;
            }
            let payload = member(&message_json, "payload")
                .context("the API key cannot read payloads: use one with the `manage` scope")?;
            let test_case = self.build_test_case(&message, payload).await?;
            self.run_test_case(&test_case, &heading, &mut summary);
        }

        let Summary {
            tested_count,
            changed_count,
            failed_count,
        } = summary;
        println!(
            "{tested_count} tried, {changed_count} would change, {failed_count} would fail; \
             nothing was sent"
        );
        ensure!(
            failed_count == 0,
            "the plugin failed on or rejected {failed_count} of {tested_count} messages"
        );
        Ok(())
    }

    fn run_test_case(&self, test_case: &TestCase, heading: &str, summary: &mut Summary) {
        let FixtureRun { result, usage } = run_fixture(self.plugin, &test_case.fixture);
        summary.tested_count += 1;
        match result {
            Ok(output) => {
                let baseline = indent_if_json(&test_case.baseline);
                let actual = indent_if_json(describe_output(&output));
                if baseline == actual {
                    println!("same    {heading}");
                } else {
                    summary.changed_count += 1;
                    println!("changed {heading}");
                    print_diff("now", &baseline, &self.plugin_name, &actual);
                }
            }
            Err(failure) => {
                summary.failed_count += 1;
                println!("FAIL    {heading}");
                print_indented(&format_failure(&failure));
            }
        }
        print_logs(&usage.logs);
    }

    /// Lists the newest `max_count` messages of `event_type`. For a family, the default is the
    /// types that the catalogue assigns to it.
    async fn list_messages(
        &self,
        max_count: usize,
        event_type: Option<&str>,
    ) -> Result<Vec<Value>> {
        let mut filters = Vec::new();
        let mut is_limited_to_family = false;
        if let Some(event_type) = event_type {
            filters.push(("type", event_type));
        } else if self.plugin.world == World::Family {
            is_limited_to_family = self.is_family_in_use();
            if !is_limited_to_family {
                println!(
                    "no type in the catalogue uses `{}` yet, so all types are tried; \
                     --type selects one",
                    self.plugin_name
                );
            }
        }
        let is_included =
            |row: &Value| !is_limited_to_family || self.is_type_in_family(get_string(row, "type"));
        list_matching_rows(&self.client, "messages", &filters, max_count, is_included).await
    }

    fn is_tested_plugin(&self, reference: &str) -> bool {
        let (name, _version) = split_reference(reference);
        name == self.plugin_name
    }

    fn is_type_in_family(&self, event_type: &str) -> bool {
        self.is_tested_plugin(&self.catalogue.get_rules(event_type).plugin)
    }

    fn is_family_in_use(&self) -> bool {
        // Unlisted types belong to `standard`.
        if self.plugin_name == STANDARD_FAMILY {
            return true;
        }
        let mut entries = self.catalogue.document.events.iter();
        entries.any(|entry| self.is_tested_plugin(self.catalogue.get_plugin(entry)))
    }

    fn has_tested_transform(&self, endpoint: &Value) -> bool {
        self.is_tested_plugin(get_string(&endpoint["transform"], "plugin"))
    }

    fn find_thin_endpoint(&self, event: &Value) -> Option<&Value> {
        self.thin_endpoints_by_id
            .get(get_string(event, "endpointId"))
    }

    /// Whether some endpoints use the tested transform but `message` has an event for none of them,
    /// so that no config applies to it.
    fn is_outside_transform_scope(&self, message: &StoredMessage) -> bool {
        let has_transform = |endpoint| self.has_tested_transform(endpoint);
        let is_transform_in_use = self.thin_endpoints_by_id.values().any(has_transform);
        let mut recipients = message
            .events
            .iter()
            .filter_map(|event| self.find_thin_endpoint(event));
        is_transform_in_use && !recipients.any(has_transform)
    }

    /// Fetches the first event of `message` for a thin endpoint that satisfies `is_selected`.
    async fn fetch_recorded_event(
        &self,
        message: &StoredMessage,
        is_selected: impl Fn(&Value) -> bool,
    ) -> Result<Option<RecordedEvent<'_>>> {
        for event_summary in &message.events {
            if let Some(endpoint) = self.find_thin_endpoint(event_summary)
                && is_selected(endpoint)
            {
                let path = ["webhooks", "events", get_string(event_summary, "evtId")];
                let event = serde_json::from_str(&fetch_text(&self.client, &path, &[]).await?)?;
                return Ok(Some(RecordedEvent { event, endpoint }));
            }
        }
        Ok(None)
    }

    async fn build_test_case(
        &self,
        message: &StoredMessage,
        published_payload: &str,
    ) -> Result<TestCase> {
        let rules = self.catalogue.get_rules(&message.event_type);
        let untransformed = self
            .fetch_recorded_event(message, |endpoint| endpoint["transform"].is_null())
            .await?;
        let transformed = self
            .fetch_recorded_event(message, |endpoint| self.has_tested_transform(endpoint))
            .await?;
        let thin_payload = match untransformed.as_ref().and_then(RecordedEvent::get_payload) {
            Some(payload) => payload.to_owned(),
            None => rules.thin.matcher.strip(published_payload)?.into_owned(),
        };
        let event = match transformed.as_ref().or(untransformed.as_ref()) {
            Some(recorded) => &recorded.event,
            None => &Value::Null,
        };

        if self.plugin.world == World::Family {
            let is_current_family = self.is_tested_plugin(&rules.plugin);
            let config = is_current_family.then(|| rules.config.to_string());
            let fixture = Fixture::Family {
                message: self.build_input(message, event, published_payload, config),
                identifiers: rules.identifiers.clone(),
                withheld: rules.thin.clone(),
            };
            return Ok(TestCase {
                fixture,
                baseline: thin_payload,
            });
        }

        let config = transformed
            .as_ref()
            .and_then(RecordedEvent::get_transform_config);
        let input = self.build_input(message, event, &thin_payload, config);
        let baseline = match &transformed {
            Some(recorded) => recorded.describe_outcome(&thin_payload),
            None => KEPT_LABEL,
        };
        Ok(TestCase {
            fixture: Fixture::Transform(input),
            baseline: baseline.into(),
        })
    }

    /// `event` is null if the gateway recorded no comparable event.
    fn build_input(
        &self,
        message: &StoredMessage,
        event: &Value,
        payload: &str,
        gateway_config: Option<String>,
    ) -> TransformInput {
        let config = self.config_override.clone().or(gateway_config);
        TransformInput {
            id: event["evtId"].as_str().unwrap_or("evt_trial").into(),
            event_type: message.event_type.clone(),
            version: message.version,
            timestamp: message.created_at.clone(),
            source_id: message.source_id.clone(),
            lifecycle: message.lifecycle,
            supersedes: event["supersedes"].as_str().map(String::from),
            is_replay: event["isReplay"] == true,
            payload: payload.into(),
            config: config.unwrap_or(EMPTY_CONFIG.into()),
        }
    }
}

/// Returns the payload or body in `output`, or a label.
fn describe_output(output: &PluginOutput) -> &str {
    match output {
        PluginOutput::Family { payload, .. } => payload,
        PluginOutput::Transform(TransformOutput::Rewrite { body, .. }) => body,
        PluginOutput::Transform(TransformOutput::Skip) => SKIPPED_LABEL,
        PluginOutput::Transform(TransformOutput::Keep) | PluginOutput::Source(_) => KEPT_LABEL,
    }
}
