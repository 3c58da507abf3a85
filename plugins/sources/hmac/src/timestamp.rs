//! The timestamp formats that providers sign.

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

/// The year 5138 in seconds and 1973 in milliseconds, so a timestamp's magnitude implies its unit.
const MAX_SECONDS: u64 = 100_000_000_000;

/// Converts an RFC 3339 time, or a Unix time in seconds, milliseconds or finer, to Unix seconds.
pub fn parse_timestamp(text: &str) -> Option<u64> {
    let (integer, fraction) = text.split_once('.').unwrap_or((text, ""));
    match integer.parse::<u64>() {
        Ok(mut unix_time) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => {
            while unix_time >= MAX_SECONDS {
                unix_time /= 1000;
            }
            Some(unix_time)
        }
        _ => OffsetDateTime::parse(text, &Rfc3339)
            .ok()?
            .unix_timestamp()
            .try_into()
            .ok(),
    }
}
