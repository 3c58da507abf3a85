//! The marker that identifies an event in a delivery, whatever envelope the gateway adds.

use memchr::memmem::Finder;
use std::{fmt, sync::LazyLock, time::Instant};

const MARKER_PREFIX: &str = "HOOKLOAD";
const DIGITS_PER_FIELD: usize = 12;

/// Microseconds on the monotonic clock that the publisher and the sink share.
pub fn read_clock_us() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_micros() as u64
}

/// Encoded as `MARKER_PREFIX` and three 12-digit hexadecimal fields, which no JSON encoder escapes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marker {
    /// Distinguishes this phase's events from those of a warm-up or an earlier run. Less than 2^48.
    pub phase_id: u64,
    pub sequence: u64,
    pub sent_at_us: u64,
}

impl fmt::Display for Marker {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{MARKER_PREFIX}{:012x}{:012x}{:012x}",
            self.phase_id, self.sequence, self.sent_at_us
        )
    }
}

pub fn find_markers(body: &[u8]) -> impl Iterator<Item = Marker> {
    static PREFIX_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARKER_PREFIX));
    PREFIX_FINDER.find_iter(body).filter_map(|offset| {
        let fields = &body[offset + MARKER_PREFIX.len()..];
        Some(Marker {
            phase_id: parse_field(fields, 0)?,
            sequence: parse_field(fields, 1)?,
            sent_at_us: parse_field(fields, 2)?,
        })
    })
}

fn parse_field(fields: &[u8], field_index: usize) -> Option<u64> {
    let start = field_index * DIGITS_PER_FIELD;
    let digits = fields.get(start..start + DIGITS_PER_FIELD)?;
    u64::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
}
