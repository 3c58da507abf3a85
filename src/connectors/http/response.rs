//! Reads a receiver's response, and classifies it by the endpoint's retry preset.

use super::failure::{FailureKind, SendFailure};
use crate::{
    model::{
        attempt::{AttemptResult, MAX_SNIPPET_BYTES},
        endpoint::Preset,
        outcome::{DeliveryOutcome, Disposition},
        time::Time,
    },
    platform::clock::Clock,
};
use http::{StatusCode, header};
use reqwest::Response;
use std::time::{Duration, UNIX_EPOCH};
use tokio::time::{Instant, timeout_at};

/// A success's body is read only so that its connection can be reused.
const MAX_SUCCESS_BODY_BYTES: usize = 64 << 10;
const SUCCESS_BODY_TIMEOUT: Duration = Duration::from_millis(100);
const SNIPPET_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ResponseSummary {
    status: StatusCode,
    retry_after: Option<Duration>,
    snippet: Option<String>,
}

pub async fn read_response(
    mut response: Response,
    deadline: Instant,
    clock: &Clock,
) -> ResponseSummary {
    let status = response.status();
    let retry_after = response.headers().get(header::RETRY_AFTER);
    let retry_after = retry_after
        .and_then(|value| parse_retry_after(value.to_str().ok()?, clock.read_wall_time()));
    let (max_bytes, timeout) = if status.is_success() {
        (MAX_SUCCESS_BODY_BYTES, SUCCESS_BODY_TIMEOUT)
    } else {
        (MAX_SNIPPET_BYTES, SNIPPET_TIMEOUT)
    };
    let body = read_body_prefix(
        &mut response,
        max_bytes,
        deadline.min(Instant::now() + timeout),
    )
    .await;
    let snippet = (!status.is_success() && !body.is_empty()).then(|| to_snippet(&body));
    ResponseSummary {
        status,
        retry_after,
        snippet,
    }
}

/// Up to `max_bytes` of the body, or as much as has arrived by `deadline`.
pub async fn read_body_prefix(
    response: &mut Response,
    max_bytes: usize,
    deadline: Instant,
) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < max_bytes && response.content_length() != Some(0) {
        let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await else {
            break;
        };
        body.extend_from_slice(&chunk[..chunk.len().min(max_bytes - body.len())]);
    }
    body
}

fn to_snippet(body: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(body).replace('\0', "\u{fffd}");
    text.truncate(text.floor_char_boundary(MAX_SNIPPET_BYTES));
    text
}

impl ResponseSummary {
    /// With `is_proxied_http`, a 403 or 407 may be the egress proxy's and not the receiver's.
    pub fn into_outcome(self, preset: Preset, is_proxied_http: bool) -> DeliveryOutcome {
        let Self {
            status,
            retry_after,
            snippet,
        } = self;
        if status.is_success() {
            return DeliveryOutcome::from_success(Some(status.as_u16()));
        }
        if is_proxied_http
            && matches!(
                status,
                StatusCode::FORBIDDEN | StatusCode::PROXY_AUTHENTICATION_REQUIRED
            )
        {
            let detail = format!(
                "{status} from the egress proxy or through it\n{}",
                snippet.unwrap_or_default()
            );
            return SendFailure::new(FailureKind::ProxyRefused, detail.trim_end())
                .into_outcome(preset);
        }
        DeliveryOutcome {
            disposition: classify_failure_status(status.as_u16(), preset, retry_after),
            possibly_delivered: true,
            result: AttemptResult::HttpFailure,
            status: Some(status.as_u16()),
            error_code: Some(if status.is_redirection() {
                "REDIRECT_NOT_FOLLOWED"
            } else {
                "HTTP_ERROR"
            }),
            snippet,
        }
    }
}

fn classify_failure_status(status: u16, preset: Preset, after: Option<Duration>) -> Disposition {
    match (status, preset) {
        (429, _) => Disposition::Throttled { after },
        (408 | 500..600, _) | (409 | 425, Preset::Bounded) => Disposition::Retry { after },
        (400..500, _) | (_, Preset::Bounded) => Disposition::Terminal,
        (_, Preset::Persistent) => Disposition::Retry { after },
    }
}

/// Accepts whole seconds of any length, or an HTTP date.
fn parse_retry_after(value: &str, now: Time) -> Option<Duration> {
    let value = value.trim();
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(value.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    let since_epoch = httpdate::parse_http_date(value)
        .ok()?
        .duration_since(UNIX_EPOCH)
        .ok()?;
    Some((Time::EPOCH + since_epoch).duration_since(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_preset_has_its_own_terminal_statuses() {
        for (status, expected) in [
            (301, [false, true]),
            (400, [true, true]),
            (408, [false, false]),
            (409, [true, false]),
            (410, [true, true]),
            (425, [true, false]),
            (429, [false, false]),
            (503, [false, false]),
            (600, [false, true]),
        ] {
            let is_terminal =
                |preset| classify_failure_status(status, preset, None) == Disposition::Terminal;
            assert_eq!(
                [Preset::Persistent, Preset::Bounded].map(is_terminal),
                expected,
                "{status}"
            );
        }
    }

    #[test]
    fn retry_after_accepts_seconds_and_all_three_date_formats() {
        let parse_seconds = |value| {
            parse_retry_after(value, Time(784_111_700_000_000)).map(|delay| delay.as_secs())
        };
        for date in [
            "Sun, 06 Nov 1994 08:49:37 GMT",
            "Sunday, 06-Nov-94 08:49:37 GMT",
            "Sun Nov  6 08:49:37 1994",
        ] {
            assert_eq!(parse_seconds(date), Some(77));
        }
        assert_eq!(parse_seconds("99999999999999999999"), Some(u64::MAX));
        assert_eq!(
            ["-1", "+5", "1.5", "", "soon"].map(parse_seconds),
            [None; 5]
        );
    }
}
