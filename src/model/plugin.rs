use super::time::Time;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use std::fmt;
use utoipa::ToSchema;

/// The limit on `name@version`.
pub const MAX_REFERENCE_BYTES: usize = 128;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    ToSchema,
    strum::Display,
    strum::FromRepr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(i64)]
pub enum World {
    // Extracts a message's deduplication, ordering and correlation keys, and removes withheld
    // fields from its payload.
    Family = 0,
    Transform = 1,
    Source = 2,
}

/// The SHA-256 of a component, a body or a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn hash_bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self(<Sha256 as sha2::Digest>::digest(bytes).into())
    }

    /// Enough to distinguish a few values that no outsider chooses.
    pub fn to_short_id(self) -> i64 {
        i64::from_le_bytes(std::array::from_fn(|index| self.0[index]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl std::str::FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim_start_matches("sha256:")).map(Self)
    }
}

super::impl_string_format!(Digest, "sha256");

/// One version of a plugin.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginVersion {
    pub name: String,
    pub version: u32,
    pub digest: Digest,
    pub world: World,
    pub built_in: bool,
    pub created_at: Option<Time>,
}

/// Splits `name` or `name@version`. A version that is not a number is 0, which no plugin has.
pub fn split_reference(reference: &str) -> (&str, Option<u32>) {
    reference
        .split_once('@')
        .map_or((reference, None), |(name, version)| {
            (name, Some(version.parse().unwrap_or(0)))
        })
}
