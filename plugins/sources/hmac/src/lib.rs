//! Any provider that sends an HMAC in a header, as described by the source's config.

mod settings;
mod timestamp;
mod validation;

use postern_plugin::{
    Result,
    source::{Delivery, KeyFormat, Part, Request, Verdict, require_key_format},
};
use settings::{Settings, TemplatePart, ValueLocation};
use source_common::{
    Config, ParsedBody, Provider, VerificationError, VerificationResult, build_delivery,
    check_freshness, decode_any_charset, find_list_entries, get_tolerance_seconds, require_header,
};
use timestamp::parse_timestamp;

const INVALID_TIMESTAMP_MESSAGE: &str =
    "the timestamp is missing, or is not in Unix seconds, Unix milliseconds or RFC 3339";

pub struct Hmac;

impl Provider for Hmac {
    const SETTING_NAMES: &[&str] = &settings::SETTING_NAMES;

    fn check_config(config: &Config) -> Result<()> {
        let settings = Settings::from_config(config)?;
        validation::validate_settings(&settings, config)?;
        if matches!(settings.scheme.key_format, KeyFormat::Base64) {
            require_key_format(KeyFormat::Base64);
        }
        Ok(())
    }

    fn receive_request(request: &Request, config: &Config) -> VerificationResult<Verdict> {
        let settings =
            Settings::from_config(config).map_err(|error| VerificationError(error.to_string()))?;
        let list = require_header(request, &settings.signature_header)?;
        let body = ParsedBody::from_request(request, decode_any_charset);
        let read_value = |location: &ValueLocation| match location {
            ValueLocation::Header(name) => request.header(name).map(str::to_owned),
            ValueLocation::Body(path) => body.get_text(&path.split('.').collect::<Vec<_>>()),
            ValueLocation::Entry(prefix) => find_list_entries(list, &settings.separator, prefix)
                .next()
                .map(str::to_owned),
        };
        let id = settings.id.as_ref().and_then(read_value);
        let timestamp = settings
            .timestamp
            .as_ref()
            .and_then(read_value)
            .unwrap_or_default();

        let content = render_template(
            &settings.template,
            id.as_deref().unwrap_or_default(),
            &timestamp,
        );
        let signatures = find_list_entries(list, &settings.separator, &settings.signature_prefix);
        settings
            .scheme
            .verify_parts(&settings.signature_header, signatures, &content)?;
        if settings.timestamp.is_some() {
            let sent_seconds = parse_timestamp(&timestamp)
                .ok_or_else(|| VerificationError(INVALID_TIMESTAMP_MESSAGE.into()))?;
            check_freshness(request, sent_seconds, get_tolerance_seconds(config))?;
        }

        let event_type = match &settings.event_type {
            Some(location) => read_value(location),
            None => Some("event".into()),
        };
        let stored_headers: Vec<_> = [&settings.id, &settings.event_type]
            .into_iter()
            .filter_map(ValueLocation::get_header_name)
            .collect();
        let mut signature_headers = vec![settings.signature_header.as_str()];
        signature_headers.extend(ValueLocation::get_header_name(&settings.timestamp));
        let delivery = build_delivery(event_type, id, &stored_headers, &signature_headers);
        Ok(Verdict::Accept(Delivery {
            payload: body.payload,
            reply: settings.reply,
            ..delivery
        }))
    }
}

/// Returns the signed content: `template` with its placeholders substituted.
fn render_template(template: &[TemplatePart], id: &str, timestamp: &str) -> Vec<Part> {
    let render_part = |part: &TemplatePart| match part {
        TemplatePart::Body => Part::Body,
        TemplatePart::Id => Part::Bytes(id.into()),
        TemplatePart::Timestamp => Part::Bytes(timestamp.into()),
        TemplatePart::Literal(text) => Part::Bytes(text.as_bytes().into()),
    };
    template.iter().map(render_part).collect()
}

postern_plugin::export_source!(source_common::ProviderSource<Hmac>);
