//! Validates what a plugin returns, and converts it from the generated types.

use super::{
    AcceptedWebhook, ChainPosition, FamilyFacts, PluginFailure, SourceInput, SourceReply,
    SourceVerdict, TransformOutput,
    bindings::{family_rules, source_rules, transform_rules},
};
use crate::{
    model::{
        catalogue::WithheldPaths, check_label, endpoint::check_header, message::MAX_ID_BYTES,
        secret::SecretText,
    },
    policy::envelope::Rewrite,
};
use std::{fmt::Display, ops::RangeInclusive};

const MAX_REASON_BYTES: usize = 1000;
const MAX_TRANSFORM_HEADERS: usize = 64;
const MAX_SELECTED_HEADERS: usize = 32;
const HANDSHAKE_STATUSES: RangeInclusive<u16> = 200..=599;
const ACCEPT_STATUSES: RangeInclusive<u16> = 200..=299;

/// Truncates `reason` to `MAX_REASON_BYTES` and replaces NUL, which PostgreSQL cannot store.
pub fn sanitize_reason(reason: &str) -> String {
    let end = reason.floor_char_boundary(MAX_REASON_BYTES);
    reason[..end].replace('\0', "\u{fffd}")
}

fn build_output_failure(reason: impl Display) -> PluginFailure {
    PluginFailure::from_message(format!("its output is invalid: {reason}"))
}

/// `subject` names `text` in the error message.
pub fn check_json(subject: &str, text: &str) -> Result<(), PluginFailure> {
    postern_json::validate(text)
        .map_err(|error| build_output_failure(format!("{subject} is {error}")))
}

fn check_identifier(field_name: &str, value: &str) -> Result<(), PluginFailure> {
    check_label(field_name, value, MAX_ID_BYTES)
        .map_err(|error| build_output_failure(&error.detail))
}

pub fn convert_facts(facts: family_rules::Facts) -> Result<FamilyFacts, PluginFailure> {
    if let Some(source_id) = &facts.source_id {
        check_identifier("source-id", source_id)?;
    }
    if let Some(ordering_key) = &facts.ordering_key {
        check_identifier("ordering-key", ordering_key)?;
    }
    if let Some(fingerprint) = &facts.fingerprint {
        check_json("the fingerprint", fingerprint)?;
    }
    Ok(FamilyFacts {
        source_id: facts.source_id,
        correlation_key: facts.correlation_key,
        ordering_key: facts.ordering_key,
        chain: facts.chain.map(convert_chain_position).transpose()?,
        fingerprint: facts.fingerprint,
    })
}

fn convert_chain_position(
    position: family_rules::ChainPosition,
) -> Result<ChainPosition, PluginFailure> {
    check_identifier("block-hash", &position.block_hash)?;
    check_json("the bare retraction", &position.bare_retraction)?;
    let to_i64 = |number: u64| {
        i64::try_from(number)
            .map_err(|_| build_output_failure("a chain id or block number is above 2^63 - 1"))
    };
    Ok(ChainPosition {
        chain_id: to_i64(position.chain_id)?,
        block_number: to_i64(position.block_number)?,
        block_hash: position.block_hash.to_lowercase(),
        bare_retraction: position.bare_retraction,
    })
}

/// Fails if `payload` is not JSON or contains one of the `withheld` paths.
pub fn check_shaped_payload(payload: &str, withheld: &WithheldPaths) -> Result<(), PluginFailure> {
    let reason = match withheld.matcher.find(payload) {
        Ok(None) => return Ok(()),
        Ok(Some(index)) => format!(
            "the withheld field `{}` is still there",
            withheld.paths[index]
        ),
        Err(error) => format!("the shaped payload is {error}"),
    };
    Err(build_output_failure(reason))
}

pub fn convert_transform_outcome(
    outcome: transform_rules::Outcome,
) -> Result<TransformOutput, PluginFailure> {
    match outcome {
        transform_rules::Outcome::Keep => Ok(TransformOutput::Keep),
        transform_rules::Outcome::Skip => Ok(TransformOutput::Skip),
        transform_rules::Outcome::Rewrite(rewritten) => {
            check_rewritten(&rewritten)?;
            let headers = rewritten.headers.into_iter();
            let rewrite = Rewrite {
                content_type: rewritten.content_type,
                headers: headers.map(|header| (header.name, header.value)).collect(),
            };
            Ok(TransformOutput::Rewrite {
                rewrite,
                body: rewritten.body,
            })
        }
    }
}

fn check_rewritten(rewritten: &transform_rules::Rewritten) -> Result<(), PluginFailure> {
    if rewritten.headers.len() > MAX_TRANSFORM_HEADERS {
        return Err(build_output_failure(format!(
            "it has more than {MAX_TRANSFORM_HEADERS} headers"
        )));
    }
    for header in &rewritten.headers {
        check_header(&header.name, &header.value).map_err(build_output_failure)?;
    }
    let content_type = rewritten.content_type.as_deref();
    if let Some(content_type) = content_type {
        check_header("content-type", content_type).map_err(build_output_failure)?;
    }
    if content_type.is_none_or(is_json_content_type) {
        check_json("the body", &rewritten.body)?;
    }
    Ok(())
}

fn is_json_content_type(content_type: &str) -> bool {
    let media_type = content_type.split(';').next().unwrap_or_default();
    let media_type = media_type.trim().to_ascii_lowercase();
    media_type.ends_with("/json") || media_type.ends_with("+json")
}

pub fn convert_verdict(
    verdict: source_rules::Verdict,
    input: &SourceInput,
) -> Result<SourceVerdict, PluginFailure> {
    Ok(match verdict {
        source_rules::Verdict::Refuse(reason) => SourceVerdict::Refuse(sanitize_reason(&reason)),
        source_rules::Verdict::Handshake(reply) => {
            SourceVerdict::Handshake(convert_reply(reply, HANDSHAKE_STATUSES)?)
        }
        source_rules::Verdict::Accept(delivery) => {
            SourceVerdict::Accept(Box::new(convert_delivery(delivery, input)?))
        }
    })
}

fn convert_delivery(
    delivery: source_rules::Delivery,
    input: &SourceInput,
) -> Result<AcceptedWebhook, PluginFailure> {
    if let Some(payload) = &delivery.payload {
        check_json("the payload", payload)?;
    }
    let reply = match delivery.reply {
        Some(reply) => Some(convert_reply(reply, ACCEPT_STATUSES)?),
        None => None,
    };
    Ok(AcceptedWebhook {
        event_type: delivery.event_type,
        id: delivery.id.filter(|id| !id.is_empty()),
        payload: delivery.payload,
        headers: select_headers(input, &delivery.headers),
        signature_headers: select_headers(input, &delivery.signature_headers),
        reply,
    })
}

fn convert_reply(
    reply: source_rules::Reply,
    allowed_statuses: RangeInclusive<u16>,
) -> Result<SourceReply, PluginFailure> {
    if !allowed_statuses.contains(&reply.status) {
        return Err(build_output_failure(format!(
            "the reply's status must be from {} to {}",
            allowed_statuses.start(),
            allowed_statuses.end()
        )));
    }
    if let Some(content_type) = &reply.content_type {
        check_header("content-type", content_type).map_err(build_output_failure)?;
    }
    Ok(SourceReply {
        status: reply.status,
        content_type: reply.content_type,
        body: reply.body,
    })
}

/// Returns the request headers that are listed in `names`. Credentials and invalid headers are
/// omitted even if the plugin lists them.
fn select_headers(input: &SourceInput, names: &[String]) -> Vec<(String, String)> {
    input
        .headers
        .iter()
        .filter(|(name, _)| names.iter().any(|listed| listed.eq_ignore_ascii_case(name)))
        .filter(|(name, value)| !is_credential(name, value, &input.secrets))
        .filter(|(name, value)| check_header(name, value).is_ok())
        .take(MAX_SELECTED_HEADERS)
        .cloned()
        .collect()
}

fn is_credential(header_name: &str, header_value: &str, secrets: &[SecretText]) -> bool {
    matches!(header_name, "authorization" | "cookie")
        || secrets
            .iter()
            .any(|secret| header_value.trim() == secret.expose_secret())
}
