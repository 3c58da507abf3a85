//! GitHub, as JSON or as a form.

use postern_plugin::source::{Delivery, Request, Verdict};
use source_common::{
    Config, ParsedBody, Provider, SignatureScheme, VerificationResult, build_delivery,
    decode_western_charset, find_first_header, require_header,
};

const SIGNATURE_HEADER: &str = "x-hub-signature-256";
const STORED_HEADERS: [&str; 7] = [
    "x-github-event",
    "x-github-delivery",
    "x-github-hook-id",
    "x-github-hook-installation-target-id",
    "x-github-hook-installation-target-type",
    "x-github-enterprise-host",
    "x-github-enterprise-version",
];

pub struct GitHub;

impl Provider for GitHub {
    fn receive_request(request: &Request, _: &Config) -> VerificationResult<Verdict> {
        let signature = require_header(request, SIGNATURE_HEADER)?.strip_prefix("sha256=");
        SignatureScheme::HEX_SHA256.verify_body(SIGNATURE_HEADER, signature, "")?;
        let body = ParsedBody::from_request(request, decode_western_charset);
        let action = body.get_text(&["action"]);
        let event_type = request.header("x-github-event").map(|event| match action {
            Some(action) => format!("{event}.{action}"),
            None => event.into(),
        });
        let id = find_first_header(request, &["x-github-delivery"]);
        let signature_headers = [SIGNATURE_HEADER, "x-hub-signature"];
        let delivery = build_delivery(event_type, id, &STORED_HEADERS, &signature_headers);
        Ok(Verdict::Accept(Delivery {
            payload: body.payload,
            ..delivery
        }))
    }
}

postern_plugin::export_source!(source_common::ProviderSource<GitHub>);
