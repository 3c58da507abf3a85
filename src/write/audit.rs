//! Adds an audit event to the transaction of the operation that it describes, so that both commit
//! or neither does.

use super::TenantTransaction;
use crate::{
    auth::Principal,
    config_cache::build_tenant_not_found,
    error::Result,
    model::{
        audit::{ActorId, AuditEntry},
        id::{AuditEventId, TenantId},
        tenant::DEFAULT_SLUG,
    },
    store::AuditRow,
};

/// The log to which an audit event is added.
#[derive(Clone, Copy)]
pub enum AuditLog {
    /// The transaction must hold the tenant's lock, or must have created the tenant.
    Tenant(TenantId),
    /// For an event that belongs to no existing tenant. It is stored in the default tenant, and
    /// only the admin key can read it. That tenant is never purged, so its lock is not required.
    Admin,
}

impl TenantTransaction {
    /// Adds `entry` to the log of the principal's tenant.
    pub async fn record_audit_event(
        &mut self,
        principal: &Principal,
        entry: AuditEntry,
    ) -> Result<()> {
        self.record_audit_event_in(AuditLog::Tenant(principal.tenant.id), principal, entry)
            .await
    }

    pub async fn record_audit_event_in(
        &mut self,
        log: AuditLog,
        principal: &Principal,
        entry: AuditEntry,
    ) -> Result<()> {
        let tenant = match log {
            AuditLog::Tenant(tenant) => tenant,
            AuditLog::Admin => {
                let row = self.store.find_tenant_by_slug(DEFAULT_SLUG).await?;
                row.ok_or_else(build_tenant_not_found)?.id
            }
        };
        // A position makes id order equal to commit order, even across nodes.
        let time = if self.holds_lock(tenant) {
            self.allocate_position(tenant).to_time()
        } else {
            self.now
        };
        let changes = entry.changes.into_changes();
        let row = AuditRow {
            id: AuditEventId::new(time),
            actor: ActorId(principal.key.as_ref().map(|key| key.id)),
            action: entry.action,
            resource_id: entry.resource_id,
            is_admin_only: matches!(log, AuditLog::Admin),
            encrypted_changes: self.manager.keyring.encrypt_json(&changes).into(),
        };
        Ok(self.store.insert_audit_row(tenant, &row).await?)
    }
}
