//! Paddle Billing, which documents only 200 as success.

use postern_plugin::source::{Delivery, Request, Verdict};
use source_common::{
    Config, Provider, SignatureListFormat, SignatureScheme, VerificationResult, build_delivery,
    build_empty_reply, get_json_text,
};

const SIGNATURE_HEADER: &str = "paddle-signature";
const SIGNATURE_FORMAT: SignatureListFormat = SignatureListFormat {
    entry_separator: ";",
    timestamp_prefix: "ts=",
    signature_prefix: "h1=",
    content_separator: ":",
};

pub struct Paddle;

impl Provider for Paddle {
    const SETTING_NAMES: &[&str] = &["toleranceSeconds"];

    fn receive_request(request: &Request, config: &Config) -> VerificationResult<Verdict> {
        // The default tolerance is 300 s, not the 5 s of Paddle's Python SDK: the id is signed, so
        // a replay is deduplicated, and with 5 s a small clock drift would reject every request.
        SignatureScheme::HEX_SHA256.verify_list(
            request,
            config,
            SIGNATURE_HEADER,
            &SIGNATURE_FORMAT,
        )?;
        let event_type = get_json_text(&request.body, &["event_type"]);
        let id = get_json_text(&request.body, &["event_id"]);
        let delivery = build_delivery(event_type, id, &[], &[SIGNATURE_HEADER]);
        Ok(Verdict::Accept(Delivery {
            reply: Some(build_empty_reply()),
            ..delivery
        }))
    }
}

postern_plugin::export_source!(source_common::ProviderSource<Paddle>);
