//! Ids are a time in microseconds and 64 random bits, so they sort by age and contain their
//! creation time.

use super::time::Time;
use std::{fmt, str::FromStr};

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const DIGITS: usize = 26;

/// A tenant's number. Callers know a tenant by its slug, which can be used again after a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub i64);

/// Identifies one run of one gateway process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub i64);

fn encode_digits(id: u128) -> [u8; DIGITS] {
    std::array::from_fn(|digit| ALPHABET[(id >> (5 * (DIGITS - 1 - digit))) as usize & 31])
}

fn decode_id(text: &str, prefix: &str) -> Option<u128> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text
        .strip_prefix(prefix)
        .filter(|digits| digits.len() == DIGITS)?;
    let mut id = 0u128;
    for digit in digits.bytes() {
        let value = ALPHABET.iter().position(|candidate| *candidate == digit)?;
        id = id.checked_mul(32)? | value as u128;
    }
    Some(id)
}

macro_rules! define_ids {
    ($($(#[$doc:meta])* $name:ident $prefix:literal)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u128);

        impl $name {
            pub const MIN: Self = Self(0);
            pub const MAX: Self = Self(u128::MAX);

            pub fn new(at: Time) -> Self {
                Self(Self::first_at(at).0 | u128::from(rand::random::<u64>()))
            }

            /// The least id with that time.
            pub fn first_at(at: Time) -> Self {
                Self(u128::from(at.0.max(0).unsigned_abs()) << 64)
            }

            /// The greatest id with that time.
            pub fn last_at(at: Time) -> Self {
                Self(Self::first_at(at).0 | u128::from(u64::MAX))
            }

            pub fn get_time(self) -> Time {
                Time((self.0 >> 64) as i64)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str($prefix)?;
                f.write_str(std::str::from_utf8(&encode_digits(self.0)).map_err(|_| fmt::Error)?)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let error = concat!("expected an id: `", $prefix, "` and 26 letters and digits");
                decode_id(text, $prefix).map(Self).ok_or(error)
            }
        }

        super::impl_string_format!($name, concat!($prefix, "id"));
    )+};
}

define_ids! {
    /// Its time is when the message was accepted, and within a tenant ids increase in commit order.
    MessageId "msg_"
    /// Kept by a retry and by a Resend. A Replay gets a new one.
    EventId "evt_"
    /// Its time is when the attempt began or, if it requests a receipt, when it was prepared.
    AttemptId "dlv_"
    EndpointId "ep_"
    SourceId "src_"
    ReceiptId "rcp_"
    KeyId "key_"
    JobId "rpl_"
    AuditEventId "aud_"
    /// Its time is a position of its tenant, so it is ordered with the tenant's message ids.
    ErasureId "ers_"
}

/// Endpoints are shared among nodes in this many groups.
pub const SHARD_COUNT: usize = 64;

impl EndpointId {
    pub fn get_shard(self) -> usize {
        self.0 as usize % SHARD_COUNT
    }
}
