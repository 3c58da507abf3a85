//! Slack's events, slash commands and interactions.

use postern_plugin::{
    json,
    source::{Delivery, Reply, Request, Verdict},
};
use source_common::{
    Config, Form, Provider, SignatureScheme, VerificationResult, build_delivery, build_empty_reply,
    check_unix_timestamp, decode_western_charset, get_json_text, get_tolerance_seconds,
    require_header,
};

const SIGNATURE_HEADER: &str = "x-slack-signature";
const TIMESTAMP_HEADER: &str = "x-slack-request-timestamp";
const SIGNATURE_HEADERS: [&str; 2] = [SIGNATURE_HEADER, TIMESTAMP_HEADER];
const STORED_HEADERS: [&str; 2] = ["x-slack-retry-num", "x-slack-retry-reason"];

pub struct Slack;

impl Provider for Slack {
    const SETTING_NAMES: &[&str] = &["toleranceSeconds"];

    fn receive_request(request: &Request, config: &Config) -> VerificationResult<Verdict> {
        let form = Form::from_request(request, decode_western_charset);
        // Slack's own libraries respond to its certificate check before verifying a signature.
        if form
            .as_ref()
            .is_some_and(|form| form.get_value("ssl_check") == Some("1"))
        {
            return Ok(Verdict::Handshake(build_empty_reply()));
        }
        let signature = require_header(request, SIGNATURE_HEADER)?.strip_prefix("v0=");
        let timestamp = require_header(request, TIMESTAMP_HEADER)?;
        let content_prefix = format!("v0:{timestamp}:");
        SignatureScheme::HEX_SHA256.verify_body(SIGNATURE_HEADER, signature, &content_prefix)?;
        check_unix_timestamp(request, timestamp, get_tolerance_seconds(config))?;

        Ok(match form {
            Some(form) => handle_form(&form),
            None => handle_json(&request.body),
        })
    }
}

/// Handles a slash command or an interaction.
fn handle_form(form: &Form) -> Verdict {
    let event_type = match form.get_value("command") {
        Some(command) => Some(command.trim_start_matches('/').to_owned()),
        None => form
            .get_value("payload")
            .and_then(|payload| get_json_text(payload.as_bytes(), &["type"])),
    };
    Verdict::Accept(Delivery {
        payload: form.to_payload(),
        // The reply is empty because Slack displays it to the user who ran the command.
        reply: Some(build_empty_reply()),
        ..build_delivery(event_type, None, &STORED_HEADERS, &SIGNATURE_HEADERS)
    })
}

/// Handles an Events API request.
fn handle_json(body: &[u8]) -> Verdict {
    let request_type = get_json_text(body, &["type"]);
    let event_type = match request_type.as_deref() {
        Some("url_verification") => return Verdict::Handshake(build_challenge_reply(body)),
        Some("event_callback") => get_json_text(body, &["event", "type"]),
        _ => request_type,
    };
    let id = get_json_text(body, &["event_id"]);
    Verdict::Accept(build_delivery(
        event_type,
        id,
        &STORED_HEADERS,
        &SIGNATURE_HEADERS,
    ))
}

fn build_challenge_reply(request_body: &[u8]) -> Reply {
    let challenge = get_json_text(request_body, &["challenge"]).unwrap_or_default();
    Reply {
        status: 200,
        content_type: Some("application/json".into()),
        body: format!(r#"{{"challenge":{}}}"#, json::quote(&challenge)),
    }
}

postern_plugin::export_source!(source_common::ProviderSource<Slack>);
