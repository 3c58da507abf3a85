//! Standard Webhooks, also with the `svix-` header prefix.

use postern_plugin::{
    Result,
    source::{Delivery, KeyFormat, Request, Verdict, require_key_format},
};
use source_common::{
    Config, ParsedBody, Provider, VerificationResult, build_delivery, decode_any_charset,
    get_json_text, verify_standard_webhooks,
};

/// The `svix` library prefers each of these to its `webhook-` counterpart, so an endpoint must
/// receive all or none: `svix-id` alone would be verified against the gateway's signature, which
/// covers a different id.
const SVIX_HEADERS: [&str; 3] = ["svix-id", "svix-timestamp", "svix-signature"];

pub struct StandardWebhooks;

impl Provider for StandardWebhooks {
    const SETTING_NAMES: &[&str] = &["toleranceSeconds"];

    fn check_config(_: &Config) -> Result<()> {
        require_key_format(KeyFormat::Base64);
        Ok(())
    }

    fn receive_request(request: &Request, config: &Config) -> VerificationResult<Verdict> {
        let uses_svix_prefix = request.header("webhook-signature").is_none()
            && request.header("svix-signature").is_some();
        let header_prefix = if uses_svix_prefix { "svix" } else { "webhook" };
        let id = verify_standard_webhooks(request, config, header_prefix)?;
        // The gateway sets its own outbound `webhook-` headers, so only Svix's can be forwarded.
        let has_svix_headers = SVIX_HEADERS
            .iter()
            .all(|name| request.header(name).is_some());
        let signature_headers: &[&str] = if has_svix_headers { &SVIX_HEADERS } else { &[] };
        let event_type = get_json_text(&request.body, &["type"]);
        let delivery = build_delivery(event_type, Some(id), &[], signature_headers);
        Ok(Verdict::Accept(Delivery {
            payload: ParsedBody::from_request(request, decode_any_charset).payload,
            ..delivery
        }))
    }
}

postern_plugin::export_source!(source_common::ProviderSource<StandardWebhooks>);
