//! The audit log: who changed which fields of which resource.

mod changes;
mod resources;

pub use changes::{Change, ChangeList, FieldSet};
pub use resources::{Audited, diff_catalogues};

use super::id::KeyId;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::Duration};
use utoipa::ToSchema;

pub const AUDIT_RETENTION: Duration = Duration::from_secs(400 * 86_400);
/// The admin key has no `KeyId`, so this is its `keyId` and its `resourceId`.
pub const ADMIN_KEY_ID: &str = "admin";
pub const CATALOGUE_RESOURCE_ID: &str = "catalogue";

// `$name` is a `tt` because `ToSchema` ignores a `rename` that is a `literal` fragment.
macro_rules! define_actions {
    ($($variant:ident $name:tt)+) => {
        // The names are part of the stored format.
        #[derive(
            Clone, Copy, Debug, Deserialize, Serialize, ToSchema, strum::Display, strum::EnumString,
        )]
        pub enum AuditAction {$(
            #[serde(rename = $name)]
            #[strum(serialize = $name)]
            $variant,
        )+}
    };
}

define_actions! {
    TenantCreated "tenant.created"
    TenantUpdated "tenant.updated"
    TenantDeleted "tenant.deleted"
    KeyCreated "key.created"
    KeyRevoked "key.revoked"
    PortalLinkCreated "portal_link.created"
    AdminKeyRotated "admin_key.rotated"
    EndpointCreated "endpoint.created"
    EndpointUpdated "endpoint.updated"
    EndpointSecretRotated "endpoint.secret_rotated"
    EndpointDeleted "endpoint.deleted"
    EndpointReplayed "endpoint.replayed"
    EndpointRecovered "endpoint.recovered"
    SourceCreated "source.created"
    SourceUpdated "source.updated"
    SourceDeleted "source.deleted"
    CatalogueUpdated "catalogue.updated"
    PluginCreated "plugin.created"
    PluginUpdated "plugin.updated"
    PluginDeleted "plugin.deleted"
    EventResent "event.resent"
    EventStopped "event.stopped"
    MessageErased "message.erased"
    ErasureCreated "erasure.created"
}

/// The key that authenticated a request. `None` is the admin key.
#[derive(Clone, Copy, Debug)]
pub struct ActorId(pub Option<KeyId>);

impl fmt::Display for ActorId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(key) => key.fmt(formatter),
            None => formatter.write_str(ADMIN_KEY_ID),
        }
    }
}

impl FromStr for ActorId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == ADMIN_KEY_ID {
            return Ok(Self(None));
        }
        let key = text
            .parse()
            .map_err(|_| "expected `admin`, or an id: `key_` and 26 letters and digits")?;
        Ok(Self(Some(key)))
    }
}

super::impl_string_format!(ActorId, "key_id_or_admin");

/// One operation, before it gets an id and is stored.
pub struct AuditEntry {
    pub action: AuditAction,
    pub resource_id: String,
    pub changes: ChangeList,
}

impl AuditEntry {
    /// `old` is `None` for a creation or a request's parameters, and `new` for a deletion.
    pub fn new<T: Audited>(
        action: AuditAction,
        resource_id: impl fmt::Display,
        old: Option<&T>,
        new: Option<&T>,
    ) -> Self {
        let mut changes = ChangeList::default();
        changes.append_resource_diff("", old, new);
        Self {
            action,
            resource_id: resource_id.to_string(),
            changes,
        }
    }

    /// For an operation whose fields the caller adds with [`Self::with_change`].
    pub fn from_action(action: AuditAction, resource_id: impl fmt::Display) -> Self {
        Self {
            action,
            resource_id: resource_id.to_string(),
            changes: ChangeList::default(),
        }
    }

    /// Adds `field` if `from` and `to` differ.
    #[must_use]
    pub fn with_change(
        mut self,
        field: &str,
        from: impl changes::PublicValue,
        to: impl changes::PublicValue,
    ) -> Self {
        self.changes.append_change(field, from, to);
        self
    }

    /// Adds a parameter or result of the operation as a change from null, unless it is `None`.
    #[must_use]
    pub fn with_parameter(self, field: &str, value: impl changes::PublicValue) -> Self {
        self.with_change(field, None::<bool>, value)
    }

    /// Adds `field` as a secret that was replaced.
    #[must_use]
    pub fn with_rotated_secret(self, field: &str) -> Self {
        let mut changes = self.changes;
        changes.append_rotated_secret(field);
        Self { changes, ..self }
    }
}
