use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    time::Duration,
};

/// Microseconds since the Unix epoch. It is displayed to the millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    pub const EPOCH: Self = Self(0);
    pub const NEVER: Self = Self(i64::MAX);

    pub fn from_unix_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    pub fn to_unix_seconds(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// Zero if `earlier` is later.
    pub fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// As an upper bound, a time that the API displayed covers everything displayed with that time.
    pub fn to_inclusive_bound(self) -> Self {
        if self.0 % 1000 == 0 {
            Self(self.0 + 999)
        } else {
            self
        }
    }
}

fn to_microseconds(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// For a setting in seconds. It saturates at zero and at `Duration::MAX`.
pub fn duration_from_seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_microseconds(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_microseconds(duration)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:.3}",
            jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::MAX)
        )
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const ERROR: &str = "expected an RFC 3339 time with its offset, such as \
            2027-01-02T10:00:00Z (in a URL, `+` is %2B)";
        // The last day of 9999 is a common way to say never, and just past what jiff can hold.
        let text = text.replace("9999-12-31", "9999-12-29");
        let timestamp: jiff::Timestamp = text.trim().parse().map_err(|_| ERROR)?;
        Ok(Self(timestamp.as_microsecond()))
    }
}

super::impl_string_format!(Time, "date-time");

/// Keeps every microsecond of a stored time. Use it with `#[serde(with)]`.
pub mod microseconds {
    use super::Time;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(time.0)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        i64::deserialize(deserializer).map(Time)
    }
}
