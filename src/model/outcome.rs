//! The result of trying to deliver an event, in terms that every kind of destination shares.

use super::attempt::AttemptResult;
use std::time::Duration;

/// What should happen to the event next. The destination decides; the endpoint's retry policy sets
/// the time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposition {
    Delivered,
    Retry {
        after: Option<Duration>,
    },
    /// Like `Retry`, and the receiver asked for a lower rate.
    Throttled {
        after: Option<Duration>,
    },
    /// A retry would fail in the same way.
    Terminal,
    /// The gateway lacked a resource of its own. Nothing was sent, and no attempt is recorded.
    Deferred,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeliveryOutcome {
    pub disposition: Disposition,
    /// The receiver may have the event. Whether a retraction is sent depends on this.
    pub possibly_delivered: bool,
    pub result: AttemptResult,
    /// The receiver's status code, if it responded with one.
    pub status: Option<u16>,
    /// `None` for a success.
    pub error_code: Option<&'static str>,
    /// The start of a failed response, or why there was none.
    pub snippet: Option<String>,
}

impl DeliveryOutcome {
    pub fn from_success(status: Option<u16>) -> Self {
        Self {
            disposition: Disposition::Delivered,
            possibly_delivered: true,
            result: AttemptResult::Success,
            status,
            error_code: None,
            snippet: None,
        }
    }

    pub fn from_plugin_failure(snippet: impl ToString) -> Self {
        Self {
            disposition: Disposition::Terminal,
            possibly_delivered: false,
            result: AttemptResult::PluginFailure,
            status: None,
            error_code: Some("PLUGIN_FAILED"),
            snippet: Some(snippet.to_string()),
        }
    }

    pub fn from_unshapeable_payload() -> Self {
        let snippet = "the body is not JSON, so its personal fields cannot be removed; only a \
            fat endpoint can get it";
        Self {
            error_code: Some("PAYLOAD_UNSHAPEABLE"),
            ..Self::from_plugin_failure(snippet)
        }
    }

    pub fn from_unreadable_message() -> Self {
        Self {
            error_code: Some("MESSAGE_UNREADABLE"),
            ..Self::from_plugin_failure("the stored message cannot be decoded; see the server log")
        }
    }

    pub fn is_success(&self) -> bool {
        self.disposition == Disposition::Delivered
    }
}
