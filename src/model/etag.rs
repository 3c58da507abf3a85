//! Entity tags, which let a write fail if its resource has changed since it was read.

use super::plugin::Digest;
use crate::error::{Error, ErrorCode, Result};
use serde::Serialize;
use std::fmt::Display;
use utoipa::ToSchema;

/// The value of an `ETag` header, quotes included. Send it as `If-Match`.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ETag(String);

impl ETag {
    /// `version` is hashed, since configuration versions count the changes of all tenants.
    pub fn new(resource_id: impl Display, version: impl Display) -> Self {
        let digest = Digest::hash_bytes(format!("{resource_id} {version}"));
        Self(format!("\"{}\"", hex::encode(&digest.0[..12])))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Makes a write conditional on the resource's tag: a comma-separated list of tags, or `*`. The
/// default has no condition.
#[derive(Default)]
pub struct Precondition(pub Option<String>);

impl Precondition {
    /// Call it under the tenant's lock, with the tag of the resource that is about to be changed.
    pub fn check_etag(&self, current: &ETag) -> Result<()> {
        // A compressing proxy adds `W/`, and a shell removes the quotes.
        let is_match = |candidate: &str| {
            let candidate = candidate.trim().trim_start_matches("W/").trim_matches('"');
            candidate == "*" || candidate == current.0.trim_matches('"')
        };
        if self
            .0
            .as_ref()
            .is_none_or(|candidates| candidates.split(',').any(is_match))
        {
            return Ok(());
        }
        let detail = "it has changed since it was read (`If-Match` is not its current `ETag`), \
            so nothing was saved: read it again and repeat the change";
        Err(Error::new(ErrorCode::PreconditionFailed, detail))
    }
}

/// A resource with the tag of its current version.
pub struct Tagged<T> {
    pub value: T,
    pub etag: ETag,
}
