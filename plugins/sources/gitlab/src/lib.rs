//! GitLab, with a signing token or a plain secret token.

use postern_plugin::source::{Request, Verdict, verify_token};
use source_common::{
    Config, Provider, VerificationError, VerificationResult, build_delivery, find_first_header,
    get_json_text, require_header, verify_standard_webhooks,
};

// Excludes `x-gitlab-token`, which contains the secret.
const STORED_HEADERS: [&str; 5] = [
    "x-gitlab-event",
    "x-gitlab-event-uuid",
    "x-gitlab-instance",
    "x-gitlab-webhook-uuid",
    "idempotency-key",
];

pub struct GitLab;

impl Provider for GitLab {
    const SETTING_NAMES: &[&str] = &["toleranceSeconds"];

    fn receive_request(request: &Request, config: &Config) -> VerificationResult<Verdict> {
        // A hook may send both tokens while this source is configured with only one.
        if !request.header("x-gitlab-token").is_some_and(verify_token) {
            if request.header("webhook-signature").is_none() {
                require_header(request, "x-gitlab-token")?;
                return Err(VerificationError(
                    "the x-gitlab-token header matches none of this source's secrets".into(),
                ));
            }
            verify_standard_webhooks(request, config, "webhook")?;
        }
        // System hooks have only `event_name`.
        let event_type = get_json_text(&request.body, &["object_kind"])
            .or_else(|| get_json_text(&request.body, &["event_name"]));
        let id = find_first_header(request, &["webhook-id", "idempotency-key"]);
        let delivery = build_delivery(event_type, id, &STORED_HEADERS, &[]);
        Ok(Verdict::Accept(delivery))
    }
}

postern_plugin::export_source!(source_common::ProviderSource<GitLab>);
