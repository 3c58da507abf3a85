//! Shopify. Its Events product omits the `X-` prefix from every header.

use postern_plugin::source::{Delivery, Request, Verdict};
use source_common::{
    Config, Encoding, Provider, SignatureScheme, VerificationResult, build_delivery,
    find_first_header, require_header,
};

const SCHEME: SignatureScheme = SignatureScheme {
    encoding: Encoding::Base64,
    ..SignatureScheme::HEX_SHA256
};
const HEADER_PREFIXES: [&str; 2] = ["shopify", "x-shopify"];
/// Every header that `@shopify/shopify-api` reads from a webhook, apart from the signature.
const STORED_HEADER_SUFFIXES: [&str; 11] = [
    "action",
    "api-version",
    "event-id",
    "handle",
    "name",
    "resource-id",
    "shop-domain",
    "sub-topic",
    "topic",
    "triggered-at",
    "webhook-id",
];

pub struct Shopify;

impl Provider for Shopify {
    fn receive_request(request: &Request, _: &Config) -> VerificationResult<Verdict> {
        let prefix = if request.header("shopify-hmac-sha256").is_some() {
            "shopify"
        } else {
            "x-shopify"
        };
        let signature_header = format!("{prefix}-hmac-sha256");
        let signature = require_header(request, &signature_header)?;
        SCHEME.verify_body(&signature_header, [signature], "")?;

        let topic = find_first_header(request, &[&format!("{prefix}-topic")]);
        let id = find_first_header(request, &[&format!("{prefix}-webhook-id")]);
        // A request may use both prefixes, regardless of the signature header's.
        let headers = HEADER_PREFIXES
            .iter()
            .flat_map(|prefix| STORED_HEADER_SUFFIXES.map(|suffix| format!("{prefix}-{suffix}")))
            .collect();
        let delivery = build_delivery(topic, id, &[], &[&signature_header]);
        Ok(Verdict::Accept(Delivery {
            headers,
            ..delivery
        }))
    }
}

postern_plugin::export_source!(source_common::ProviderSource<Shopify>);
