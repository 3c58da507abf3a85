//! Runs a fixture in the sandbox that the server uses, and formats the result as JSON.

use super::{fixture::Fixture, format::ObjectBuilder};
use crate::{
    model::json::to_text,
    sandbox::{
        FamilyFacts, FamilyInput, Plugin, PluginFailure, PluginFailureKind, PluginRun, Session,
        SourceVerdict, TransformOutput, Usage,
    },
};
use std::{collections::BTreeMap, time::Duration};
use tokio::task::block_in_place;

/// Everything that a plugin returned for one fixture.
pub enum PluginOutput {
    Family {
        facts: FamilyFacts,
        payload: String,
        retraction: Option<String>,
    },
    Transform(TransformOutput),
    Source(SourceVerdict),
}

pub struct FixtureRun {
    pub result: Result<PluginOutput, PluginFailure>,
    pub usage: Usage,
}

/// Checks the config and then calls the plugin, each on its own instance as the gateway does.
pub fn run_fixture(plugin: &Plugin, fixture: &Fixture) -> FixtureRun {
    // A guest that imports WASI may block.
    block_in_place(|| {
        let PluginRun {
            result: config_result,
            usage,
        } = plugin.run_blocking(|session| session.check_config(fixture.get_config()));
        if let Err(mut failure) = config_result {
            failure.message = format!("its config: {}", failure.message);
            return FixtureRun {
                result: Err(failure),
                usage,
            };
        }
        let PluginRun { result, usage } =
            plugin.run_blocking(|session| call_plugin(session, fixture));
        FixtureRun { result, usage }
    })
}

/// Returns the median duration of `run_count` runs, each on a new instance. `run_count` is not 0.
pub fn measure_median_duration(plugin: &Plugin, fixture: &Fixture, run_count: usize) -> Duration {
    block_in_place(|| {
        let mut durations = Vec::new();
        for _ in 0..run_count {
            let usage = plugin
                .run_blocking(|session| call_plugin(session, fixture))
                .usage;
            durations.push(usage.time);
        }
        durations.sort();
        durations[run_count / 2]
    })
}

/// Makes the calls that the gateway makes for one message or request.
fn call_plugin(session: &mut Session, fixture: &Fixture) -> Result<PluginOutput, PluginFailure> {
    match fixture {
        Fixture::Family {
            message,
            identifiers,
            withheld,
        } => {
            let input = FamilyInput {
                event_type: &message.event_type,
                version: message.version,
                lifecycle: message.lifecycle,
                payload: &message.payload,
                identifiers,
                config: &message.config,
            };
            let facts = session.admit_message(input)?;
            let payload = session.shape_payload(input, withheld)?;
            let retraction = if facts.chain.is_some() {
                Some(session.build_retraction(input)?)
            } else {
                None
            };
            Ok(PluginOutput::Family {
                facts,
                payload,
                retraction,
            })
        }
        Fixture::Transform(event) => Ok(PluginOutput::Transform(
            session.apply_transform(event.clone())?,
        )),
        Fixture::Source(request) => Ok(PluginOutput::Source(session.receive_request(request)?)),
    }
}

/// Formats `output` as it is stored in `NAME.expected.json`, where key order is significant.
pub fn format_output(output: PluginOutput) -> String {
    match output {
        PluginOutput::Family {
            facts,
            payload,
            retraction,
        } => format_family_output(facts, payload, retraction),
        PluginOutput::Transform(outcome) => format_transform_output(outcome),
        PluginOutput::Source(verdict) => format_source_output(verdict),
    }
}

pub fn format_failure(failure: &PluginFailure) -> String {
    let key = if failure.kind == PluginFailureKind::Rejected {
        "rejected"
    } else {
        "failed"
    };
    let mut object = ObjectBuilder::default();
    object.add_string(key, &failure.message);
    object.to_json()
}

fn format_family_output(facts: FamilyFacts, payload: String, retraction: Option<String>) -> String {
    let mut object = ObjectBuilder::default();
    object.add_optional_string("sourceId", facts.source_id.as_deref());
    object.add_optional_string("correlationKey", facts.correlation_key.as_deref());
    object.add_optional_string("orderingKey", facts.ordering_key.as_deref());
    object.add_json("chain", facts.chain.as_ref().map(to_text));
    object.add_json("fingerprint", facts.fingerprint);
    object.add_json("payload", Some(payload));
    object.add_json("retraction", retraction);
    object.to_json()
}

fn format_transform_output(outcome: TransformOutput) -> String {
    let mut object = ObjectBuilder::default();
    match outcome {
        TransformOutput::Keep => object.add_string("outcome", "keep"),
        TransformOutput::Skip => object.add_string("outcome", "skip"),
        TransformOutput::Rewrite { rewrite, body } => {
            object.add_string("outcome", "rewrite");
            object.add_optional_string("contentType", rewrite.content_type.as_deref());
            object.add_json("headers", format_headers(rewrite.headers));
            if postern_json::validate(&body).is_ok() {
                object.add_json("body", Some(body));
            } else {
                object.add_string("text", &body);
            }
        }
    }
    object.to_json()
}

fn format_source_output(verdict: SourceVerdict) -> String {
    let mut object = ObjectBuilder::default();
    match verdict {
        SourceVerdict::Refuse(reason) => {
            object.add_string("verdict", "refuse");
            object.add_string("reason", &reason);
        }
        SourceVerdict::Handshake(reply) => {
            object.add_string("verdict", "handshake");
            object.add_json("reply", Some(to_text(&reply)));
        }
        SourceVerdict::Accept(delivery) => {
            object.add_string("verdict", "accept");
            object.add_string("type", &delivery.event_type);
            object.add_optional_string("id", delivery.id.as_deref());
            object.add_json("payload", delivery.payload);
            object.add_json("headers", format_headers(delivery.headers));
            object.add_json(
                "signatureHeaders",
                format_headers(delivery.signature_headers),
            );
            object.add_json("reply", delivery.reply.as_ref().map(to_text));
        }
    }
    object.to_json()
}

/// Returns a JSON object sorted by header name, or `None` if there are no headers.
fn format_headers(headers: Vec<(String, String)>) -> Option<String> {
    if headers.is_empty() {
        return None;
    }
    Some(to_text(&BTreeMap::from_iter(headers)))
}
