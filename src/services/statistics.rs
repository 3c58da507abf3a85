//! Reads exact statistics: the folded scopes with the unfolded deltas applied. The order of the
//! queries is the one that [`ScopeSet::apply_deltas`] requires.

use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        id::{EndpointId, TenantId},
        statistics::{Delta, Resolution, Scope, ScopeId, ScopeKind, ScopeSet},
    },
    store::ReadConnection,
};
use std::collections::BTreeSet;

/// Has the queue counts of `endpoints`.
pub async fn load_endpoint_queues(
    reader: &mut ReadConnection,
    tenant: TenantId,
    endpoints: &[EndpointId],
) -> Result<ScopeSet> {
    let deltas = reader.list_unfolded_deltas(tenant).await?;
    let ids = Vec::from_iter(endpoints.iter().map(|id| ScopeId::from(*id)));
    let mut scopes = ScopeSet::default();
    scopes.insert_scopes(reader.get_queue_scopes(tenant, &ids).await?);
    scopes.apply_deltas(&deltas);
    Ok(scopes)
}

/// The endpoints that statistics are read for.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Tenant,
    Consumer(&'a str),
    Endpoint(EndpointId),
}

pub struct StatisticsReader<'a> {
    pub tenant: &'a TenantSnapshot,
    pub selection: Selection<'a>,
}

impl StatisticsReader<'_> {
    fn get_scope_id(&self) -> ScopeId {
        match self.selection {
            Selection::Tenant => ScopeId::TENANT,
            Selection::Consumer(consumer) => ScopeId::from_consumer(self.tenant.id, consumer),
            Selection::Endpoint(id) => id.into(),
        }
    }

    /// Has the queue counts of every selected endpoint for which they are not zero.
    pub async fn load_queues(&self, reader: &mut ReadConnection) -> Result<ScopeSet> {
        let deltas = reader.list_unfolded_deltas(self.tenant.id).await?;
        let mut scopes = self.load_endpoint_scopes(reader, &deltas, None).await?;
        scopes.apply_deltas(&deltas);
        Ok(scopes)
    }

    /// Returns the selection's scope, which has all attempts from `since_second` on, and the
    /// `queue_count` endpoints with the most queued events and dead letters.
    pub async fn load_summary(
        &self,
        reader: &mut ReadConnection,
        resolution: Resolution,
        since_second: i64,
        queue_count: usize,
    ) -> Result<(Scope, Vec<Scope>)> {
        let id = self.get_scope_id();
        let deltas = reader.list_unfolded_deltas(self.tenant.id).await?;
        let mut scopes = self
            .load_endpoint_scopes(reader, &deltas, Some(queue_count))
            .await?;
        let stored = reader
            .get_scope_with_pages(self.tenant.id, id, resolution, since_second)
            .await?;
        // A consumer has no row before its first fold.
        let build_empty_scope = || Scope::new(id, ScopeKind::Aggregate);
        scopes.insert_scopes([stored.unwrap_or_else(build_empty_scope)]);
        scopes.apply_deltas(&deltas);

        let is_listed = |scope: &&Scope| {
            let is_selected = id == ScopeId::TENANT || scope.id == id || scope.consumer == Some(id);
            is_selected && scope.kind == ScopeKind::Endpoint && scope.queue.get_total() > 0
        };
        let mut largest = Vec::from_iter(scopes.by_id.values().filter(is_listed));
        largest.sort_unstable_by_key(|scope| (scope.queue.get_total(), scope.id));
        let largest = Vec::from_iter(largest.into_iter().rev().take(queue_count).cloned());
        let scope = scopes.by_id.remove(&id).unwrap_or_else(build_empty_scope);
        Ok((scope, largest))
    }

    /// The endpoints that `deltas` change, and the `limit` largest queues among the others.
    async fn load_endpoint_scopes(
        &self,
        reader: &mut ReadConnection,
        deltas: &[Delta],
        limit: Option<usize>,
    ) -> Result<ScopeSet> {
        let tenant = self.tenant.id;
        let changes = deltas.iter().flat_map(|delta| &delta.changes);
        let changed_ids = BTreeSet::from_iter(changes.map(|(id, _)| *id));
        let selected_ids = changed_ids.into_iter().filter(|id| self.may_select(*id));
        let ids = Vec::from_iter(selected_ids.map(ScopeId::from));

        let mut scopes = ScopeSet::default();
        if !matches!(self.selection, Selection::Endpoint(_)) {
            let limit = limit.map(|limit| limit + ids.len());
            let largest = reader.list_largest_queue_scopes(tenant, self.get_scope_id(), limit);
            scopes.insert_scopes(largest.await?);
        }
        let missing_ids = ids.into_iter().filter(|id| !scopes.by_id.contains_key(id));
        let missing_ids = Vec::from_iter(missing_ids);
        scopes.insert_scopes(reader.get_queue_scopes(tenant, &missing_ids).await?);
        Ok(scopes)
    }

    /// The consumer of a deleted or very new endpoint is known only from its scope.
    fn may_select(&self, id: EndpointId) -> bool {
        match self.selection {
            Selection::Tenant => true,
            Selection::Consumer(consumer) => {
                let endpoint = self.tenant.routes.get_endpoint(id);
                endpoint.is_none_or(|endpoint| endpoint.consumer.as_deref() == Some(consumer))
            }
            Selection::Endpoint(selected_id) => id == selected_id,
        }
    }
}
