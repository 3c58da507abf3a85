//! Parses time arguments and reads input files.

use crate::{
    model::{json, time::Time},
    platform::files,
};
use anyhow::{Context, Result};
use std::{io::Read, path::Path, time::Duration};

/// Parses an RFC 3339 time, or an age such as `15m`, which is subtracted from the current time.
pub fn parse_time_argument(text: &str) -> Result<Time, String> {
    if let Some(age) = parse_age(text) {
        let now = Time(jiff::Timestamp::now().as_microsecond());
        return Ok((now - age).max(Time::EPOCH));
    }
    text.parse().map_err(|_| {
        "expected a time such as 2027-01-02T10:00:00Z, or an age such as 15m or 2h".into()
    })
}

pub fn parse_age(text: &str) -> Option<Duration> {
    let mut characters = text.chars();
    let seconds_per_unit = match characters.next_back()? {
        's' => 1,
        'm' => 60,
        'h' => 3600,
        'd' => 86_400,
        _ => return None,
    };
    let unit_count: u64 = characters.as_str().parse().ok()?;
    unit_count
        .checked_mul(seconds_per_unit)
        .map(Duration::from_secs)
}

/// Reads a text file, or standard input if `path` is `-`.
pub fn read_input(path: &Path) -> Result<String> {
    if path != Path::new("-") {
        return files::read_text(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let text = json::decode_text(&bytes).context("standard input is not UTF-8")?;
    Ok(text.into_owned())
}
