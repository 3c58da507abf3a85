//! Adds deltas to their scopes. A fold is computed on a read connection, and is written only if the
//! tenant's cursor has not moved since. It never takes the tenant's lock.

use crate::{
    error::Result,
    model::{
        id::TenantId,
        statistics::{Delta, Page, Scope, ScopeId, ScopeKind, ScopeSet},
        time::Time,
    },
    platform::clock::Clock,
    store::{ReadConnection, Store, TenantItem},
    telemetry::LogError,
};
use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
};

const MAX_FOLD_WEIGHT: i64 = 32_768;
/// These bound a transaction, which on SQLite delays every publish.
const MAX_ENDPOINTS_PER_FOLD: usize = 1024;
const MAX_SCOPES_PER_TRANSACTION: usize = 256;
/// With this buffer, a scope with little traffic costs one row write per fold and has no pages.
const MAX_BUFFERED_CELLS: usize = 128;

struct Fold {
    tenant: TenantId,
    /// From the tenant's old cursor to its new one.
    cursors: Range<i64>,
    last_delta: Delta,
    scopes: Vec<Scope>,
    pages: Vec<Page>,
    /// It stopped at a limit.
    has_more: bool,
}

/// Folds each tenant once, and returns those that have more to fold.
pub async fn fold_tenants(
    store: &Store,
    clock: &Clock,
    tenants: Vec<TenantId>,
) -> Result<Vec<TenantId>> {
    let mut unfinished_tenants = Vec::new();
    let mut folds = Vec::new();
    for tenant in BTreeSet::from_iter(tenants) {
        let mut reader = store.acquire_reader().await?;
        let fold = compute_fold(&mut reader, tenant, clock.read_earlier_time()).await;
        drop(reader);
        folds.extend(fold.log_error("fold_statistics", Some(tenant)).flatten());
        let scope_count: usize = folds.iter().map(|fold| fold.scopes.len()).sum();
        if scope_count >= MAX_SCOPES_PER_TRANSACTION {
            unfinished_tenants.extend(save_folds(store, std::mem::take(&mut folds)).await?);
        }
    }
    if !folds.is_empty() {
        unfinished_tenants.extend(save_folds(store, folds).await?);
    }
    Ok(unfinished_tenants)
}

/// `None` if there is nothing to fold, or the tenant has been deleted.
async fn compute_fold(
    reader: &mut ReadConnection,
    tenant: TenantId,
    now: Time,
) -> Result<Option<Fold>> {
    let Some(tenant_scope) = reader.get_scopes(tenant, &[ScopeId::TENANT]).await?.pop() else {
        return Ok(None);
    };
    let old_cursor = tenant_scope.folded_through;
    let last_sequence = reader.get_last_delta_sequence(tenant).await?;
    let mut deltas = reader
        .list_deltas_after(tenant, old_cursor, MAX_FOLD_WEIGHT)
        .await?;
    let endpoints = limit_endpoints(&mut deltas);
    let Some(last_delta) = deltas.last().cloned() else {
        return Ok(None);
    };
    let new_cursor = last_delta.sequence;

    let mut scopes = load_scopes(reader, tenant, &endpoints).await?;
    scopes.insert_scopes([tenant_scope]);
    scopes.apply_deltas(&deltas);
    let mut scopes = Vec::from_iter(scopes.by_id.into_values());
    scopes.sort_unstable_by_key(|scope| scope.id);
    for scope in &mut scopes {
        scope.folded_through = new_cursor;
    }
    let pages = flush_full_buffers(reader, tenant, &mut scopes, now).await?;
    Ok(Some(Fold {
        tenant,
        cursors: old_cursor..new_cursor,
        last_delta,
        scopes,
        pages,
        has_more: Some(new_cursor) < last_sequence,
    }))
}

/// Drops the deltas after [`MAX_ENDPOINTS_PER_FOLD`] is reached, and returns the others' endpoints.
fn limit_endpoints(deltas: &mut Vec<Delta>) -> Vec<ScopeId> {
    let mut endpoints = HashSet::new();
    deltas.retain(|delta| {
        let is_included = endpoints.len() < MAX_ENDPOINTS_PER_FOLD;
        if is_included {
            endpoints.extend(delta.changes.iter().map(|(id, _)| ScopeId::from(*id)));
        }
        is_included
    });
    endpoints.into_iter().collect()
}

/// The scopes of `endpoints` and of their consumers.
async fn load_scopes(
    reader: &mut ReadConnection,
    tenant: TenantId,
    endpoints: &[ScopeId],
) -> Result<ScopeSet> {
    let mut scopes = ScopeSet::default();
    scopes.insert_scopes(reader.get_scopes(tenant, endpoints).await?);
    let consumers = BTreeSet::from_iter(scopes.by_id.values().filter_map(|scope| scope.consumer));
    let consumers = Vec::from_iter(consumers);
    // A consumer has no row before its first fold.
    let build_empty_scope = |id: &ScopeId| Scope::new(*id, ScopeKind::Aggregate);
    scopes.insert_scopes(consumers.iter().map(build_empty_scope));
    scopes.insert_scopes(reader.get_scopes(tenant, &consumers).await?);
    Ok(scopes)
}

/// Empties each full buffer of attempts, and returns the pages that change.
async fn flush_full_buffers(
    reader: &mut ReadConnection,
    tenant: TenantId,
    scopes: &mut [Scope],
    now: Time,
) -> Result<Vec<Page>> {
    let mut pages = Vec::new();
    for scope in scopes {
        scope.attempts.merge_cells();
        if scope.attempts.cells.len() > MAX_BUFFERED_CELLS {
            let attempts = std::mem::take(&mut scope.attempts);
            pages.extend(Page::split_attempts(scope.id, &attempts, now));
        }
    }
    reader.add_stored_attempts(tenant, &mut pages).await?;
    for page in &mut pages {
        page.attempts.merge_cells();
    }
    Ok(pages)
}

/// Returns the tenants that have more to fold. If another node has moved a tenant's cursor, the
/// rest is left to that node.
async fn save_folds(store: &Store, mut folds: Vec<Fold>) -> Result<Vec<TenantId>> {
    let mut transaction = store.begin_write().await?;
    let tenants = Vec::from_iter(folds.iter().map(|fold| fold.tenant));
    let cursors = transaction.lock_fold_cursors(&tenants).await?;
    folds.retain(|fold| cursors.get(&fold.tenant) == Some(&fold.cursors.start));

    let (mut scopes, mut pages, mut unfinished_tenants) = (Vec::new(), Vec::new(), Vec::new());
    for fold in folds {
        let tenant = fold.tenant;
        // A commit can be read before its fsync, and so may have been lost in a crash since.
        let stored = transaction
            .list_deltas_after(tenant, fold.cursors.end - 1, 0)
            .await?;
        if stored.first() != Some(&fold.last_delta) {
            continue;
        }
        transaction.delete_deltas(tenant, fold.cursors).await?;
        scopes.extend(
            fold.scopes
                .into_iter()
                .map(|item| TenantItem { tenant, item }),
        );
        pages.extend(
            fold.pages
                .into_iter()
                .map(|item| TenantItem { tenant, item }),
        );
        unfinished_tenants.extend(fold.has_more.then_some(tenant));
    }
    transaction.save_scopes(&scopes).await?;
    transaction.save_pages(&pages).await?;
    transaction.commit_transaction().await?;
    Ok(unfinished_tenants)
}
