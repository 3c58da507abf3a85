//! Stripe. The key is the secret's text, `whsec_` included.

use postern_plugin::source::{Request, Verdict};
use source_common::{
    Config, Provider, SignatureListFormat, SignatureScheme, VerificationResult, build_delivery,
    get_json_text,
};

const SIGNATURE_HEADER: &str = "stripe-signature";
const SIGNATURE_FORMAT: SignatureListFormat = SignatureListFormat {
    entry_separator: ",",
    timestamp_prefix: "t=",
    signature_prefix: "v1=",
    content_separator: ".",
};

pub struct Stripe;

impl Provider for Stripe {
    const SETTING_NAMES: &[&str] = &["toleranceSeconds"];

    fn receive_request(request: &Request, config: &Config) -> VerificationResult<Verdict> {
        SignatureScheme::HEX_SHA256.verify_list(
            request,
            config,
            SIGNATURE_HEADER,
            &SIGNATURE_FORMAT,
        )?;
        let event_type = get_json_text(&request.body, &["type"]);
        let id = get_json_text(&request.body, &["id"]);
        let delivery = build_delivery(event_type, id, &[], &[SIGNATURE_HEADER]);
        Ok(Verdict::Accept(delivery))
    }
}

postern_plugin::export_source!(source_common::ProviderSource<Stripe>);
