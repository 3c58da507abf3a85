//! The counters that order writes. Each has its own type, so that one cannot be passed for another.

use super::time::Time;
use serde::{Deserialize, Serialize};

/// Orders a tenant's messages and events. It is assigned under the tenant's lock, so position order
/// is commit order. It never falls behind the clock in microseconds, so its gaps reveal nothing
/// about other endpoints' traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position(pub i64);

impl Position {
    pub fn from_time(time: Time) -> Self {
        Self(time.0)
    }

    pub fn to_time(self) -> Time {
        Time(self.0)
    }

    /// The position to assign after this one at `now`.
    pub fn compute_next(self, now: Time) -> Self {
        Self(now.0.max(self.0 + 1))
    }
}

/// Increases with each change of a tenant's configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct ConfigVersion(pub i64);

/// Counts the replacements of one tenant's catalogue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CatalogueVersion(pub i64);

/// The fencing token of a lease. Each new lease gets a higher one, and a claim on an event carries
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fence(pub i64);
