//! Replay protection: compares a signed timestamp with the gateway's clock.

use crate::{Config, VerificationError, VerificationResult};
use postern_plugin::source::Request;

const DEFAULT_TOLERANCE_SECONDS: u64 = 300;

pub fn get_tolerance_seconds(config: &Config) -> u64 {
    config
        .get_integer("toleranceSeconds")
        .ok()
        .flatten()
        .unwrap_or(DEFAULT_TOLERANCE_SECONDS)
}

/// Parses `timestamp` as Unix seconds and applies [`check_freshness`].
pub fn check_unix_timestamp(
    request: &Request,
    timestamp: &str,
    tolerance_seconds: u64,
) -> VerificationResult<()> {
    let sent_seconds: u64 = timestamp
        .parse()
        .map_err(|_| VerificationError("the timestamp is missing or not in Unix seconds".into()))?;
    check_freshness(request, sent_seconds, tolerance_seconds)
}

/// Fails if `sent_seconds` differs from `request.now` by more than `tolerance_seconds`.
pub fn check_freshness(
    request: &Request,
    sent_seconds: u64,
    tolerance_seconds: u64,
) -> VerificationResult<()> {
    let skew_seconds = sent_seconds.abs_diff(request.now);
    if skew_seconds > tolerance_seconds {
        return Err(VerificationError(format!(
            "the timestamp is {skew_seconds} s from the gateway's clock; \
             {tolerance_seconds} s are allowed"
        )));
    }
    Ok(())
}
