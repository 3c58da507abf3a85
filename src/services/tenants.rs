use super::paging::{Page, define_list_query, to_page_key};
use crate::{
    auth::{Administer, Authorized},
    config_cache::build_tenant_not_found,
    error::{Error, ErrorCode, Result, check_field},
    maintenance::jobs::{Job, JobRunner},
    model::{
        audit::{AuditAction, AuditEntry},
        etag::{ETag, Precondition, Tagged},
        id::TenantId,
        json::{self, MergePatch},
        tenant::{DEFAULT_SLUG, TenantSettings},
        time::Time,
    },
    platform::clock::Clock,
    store::{Store, TenantRow},
    write::{AuditLog, Idempotency, TransactionManager},
};
use serde::Serialize;
use std::{cmp::Reverse, sync::Arc};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Tenant)]
pub struct TenantView {
    /// The slug.
    id: String,
    created_at: Time,
    #[serde(flatten)]
    settings: TenantSettings,
}

define_list_query!(TenantQuery {});

fn compute_etag(id: TenantId, settings: &TenantSettings) -> ETag {
    ETag::new(id.0, json::to_text(settings))
}

fn build_view(id: TenantId, settings: TenantSettings, created_at: Time) -> Tagged<TenantView> {
    Tagged {
        etag: compute_etag(id, &settings),
        value: TenantView {
            id: settings.slug.clone(),
            created_at,
            settings,
        },
    }
}

pub struct TenantService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub jobs: Arc<JobRunner>,
}

impl TenantService {
    pub async fn create_tenant(
        &self,
        principal: &Authorized<Administer>,
        settings: TenantSettings,
        idempotency: Option<Idempotency<Tagged<TenantView>>>,
    ) -> Result<Tagged<TenantView>> {
        let settings = settings.into_validated()?;
        let (mut transaction, _) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let id = transaction.store.allocate_tenant_id().await?;
        if transaction
            .store
            .find_tenant_by_slug(&settings.slug)
            .await?
            .is_some()
        {
            let detail = format!(
                "there is already a tenant `{}`: choose another slug",
                settings.slug
            );
            return Err(Error::new(ErrorCode::TenantExists, detail));
        }
        transaction
            .store
            .insert_tenant(id, &settings, transaction.now)
            .await?;
        let entry = AuditEntry::new(
            AuditAction::TenantCreated,
            &settings.slug,
            None,
            Some(&settings),
        );
        transaction
            .record_audit_event_in(AuditLog::Tenant(id), principal, entry)
            .await?;
        let view = build_view(id, settings, transaction.now);
        transaction.commit_with_result(view, idempotency).await
    }

    pub async fn list_tenants(
        &self,
        _: &Authorized<Administer>,
        query: TenantQuery,
    ) -> Result<Page<TenantView>> {
        let pager = query.create_pager(&self.clock)?;
        let mut rows = self.store.acquire_reader().await?.list_tenants().await?;
        rows.sort_by_key(|row| Reverse(row.created_at));
        let get_key = |row: &TenantRow| to_page_key(row.created_at);
        let page = pager.build_page(pager.select_rows(rows.into_iter(), get_key), get_key);
        Ok(page.map_items(|row| build_view(row.id, row.settings, row.created_at).value))
    }

    pub async fn get_tenant(
        &self,
        _: &Authorized<Administer>,
        slug: &str,
    ) -> Result<Tagged<TenantView>> {
        let row = self.get_row(slug).await?;
        Ok(build_view(row.id, row.settings, row.created_at))
    }

    pub async fn update_tenant(
        &self,
        principal: &Authorized<Administer>,
        slug: &str,
        patch: MergePatch,
        precondition: Precondition,
    ) -> Result<Tagged<TenantView>> {
        let row = self.get_row(slug).await?;
        let (mut transaction, tenant) = self.transactions.begin_with_snapshot(row.id).await?;
        precondition.check_etag(&compute_etag(row.id, &tenant.settings))?;
        let settings = patch.apply_to(&tenant.settings)?.into_validated()?;
        check_field(settings.slug == slug, "slug", "is fixed at creation")?;
        transaction.bump_config_version(row.id);
        transaction.store.update_tenant(row.id, &settings).await?;
        let entry = AuditEntry::new(
            AuditAction::TenantUpdated,
            slug,
            Some(&tenant.settings),
            Some(&settings),
        );
        if !entry.changes.is_empty() {
            transaction
                .record_audit_event_in(AuditLog::Tenant(row.id), principal, entry)
                .await?;
        }
        transaction.commit_and_notify().await?;
        Ok(build_view(row.id, settings, row.created_at))
    }

    pub async fn delete_tenant(
        &self,
        principal: &Authorized<Administer>,
        slug: &str,
        precondition: Precondition,
    ) -> Result<()> {
        let id = self.get_row(slug).await?.id;
        if slug == DEFAULT_SLUG {
            return Err(Error::new(
                ErrorCode::TenantRequired,
                "the tenant `default` always exists and cannot be deleted",
            ));
        }
        let (mut transaction, tenant) = self.transactions.begin_with_snapshot(id).await?;
        precondition.check_etag(&compute_etag(id, &tenant.settings))?;
        transaction.bump_config_version(id);
        transaction.store.delete_tenant(id).await?;
        // This event outlives the tenant, so it contains none of the tenant's settings.
        let entry = AuditEntry::from_action(AuditAction::TenantDeleted, slug);
        transaction
            .record_audit_event_in(AuditLog::Admin, principal, entry)
            .await?;
        self.jobs
            .start_job(transaction, id, Job::Purge, drop, None)
            .await
    }

    async fn get_row(&self, slug: &str) -> Result<TenantRow> {
        self.store
            .acquire_reader()
            .await?
            .find_tenant_by_slug(slug)
            .await?
            .ok_or_else(build_tenant_not_found)
    }
}
