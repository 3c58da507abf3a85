//! Reads the audit log. Each service writes its own audit events, in the transaction of its change.

use super::paging::{Page, define_list_query};
use crate::{
    auth::{Authorized, ManageTenant},
    crypto::Keyring,
    error::Result,
    model::{
        audit::{ActorId, AuditAction, Change},
        id::AuditEventId,
        time::Time,
    },
    platform::clock::Clock,
    store::{AuditFilter, AuditRow, AuditRowSize, Store},
};
use serde::Serialize;
use std::sync::Arc;
use utoipa::ToSchema;

const MAX_PAGE_CHANGES_BYTES: usize = 1 << 20;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = AuditEvent)]
pub struct AuditEventView {
    id: AuditEventId,
    at: Time,
    /// The id of the key that made the request, or `admin`.
    key_id: ActorId,
    action: AuditAction,
    /// An id, a tenant's slug, a plugin's name, `catalogue` or `admin`.
    resource_id: String,
    changes: Vec<Change>,
}

define_list_query!(AuditQuery {
    resource_id: String,
    /// A key's id, or `admin`.
    key_id: ActorId,
    action: AuditAction,
});

/// The id of the first row that would make a page exceed [`MAX_PAGE_CHANGES_BYTES`].
fn find_first_excess_id(sizes: &[AuditRowSize]) -> Option<AuditEventId> {
    let mut page_bytes = 0;
    for (index, size) in sizes.iter().enumerate() {
        page_bytes += size.byte_count;
        if index > 0 && page_bytes > MAX_PAGE_CHANGES_BYTES {
            return Some(size.id);
        }
    }
    None
}

pub struct AuditService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub keyring: Arc<Keyring>,
}

impl AuditService {
    pub async fn list_audit_events(
        &self,
        principal: &Authorized<ManageTenant>,
        query: AuditQuery,
    ) -> Result<Page<AuditEventView>> {
        let mut pager = query.create_pager(&self.clock)?;
        let filter = AuditFilter {
            tenant: principal.tenant.id,
            includes_admin_only: principal.is_admin(),
            resource_id: query.resource_id.as_deref(),
            actor: query.key_id,
            action: query.action,
        };
        // The sizes are read first, so that rows beyond the page's byte limit are never loaded.
        let mut reader = self.store.acquire_reader().await?;
        let sizes = reader.list_audit_row_sizes(&filter, pager.range).await?;
        let rows = match sizes.first() {
            Some(newest) => {
                pager.range.high = newest.id.0;
                pager.end_page_before(find_first_excess_id(&sizes).map(|id| id.0));
                reader.list_audit_rows(&filter, pager.range).await?
            }
            None => Vec::new(),
        };
        drop(reader);
        let Page { data, next_cursor } = pager.build_page(rows, |row| row.id.0);
        let views = data.into_iter().map(|row| self.build_view(row));
        Ok(Page {
            data: views.collect::<Result<_>>()?,
            next_cursor,
        })
    }

    fn build_view(&self, row: AuditRow) -> Result<AuditEventView> {
        Ok(AuditEventView {
            id: row.id,
            at: row.id.get_time(),
            key_id: row.actor,
            action: row.action,
            resource_id: row.resource_id,
            changes: self.keyring.decrypt_json(&row.encrypted_changes)?,
        })
    }
}
