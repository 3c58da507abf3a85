//! Lists endpoints, filtered and sorted by their settings and their health.

use super::{EndpointService, EndpointView, patch::check_named_consumer};
use crate::{
    auth::{Authorized, Principal, ReadEndpoints},
    error::Result,
    model::{endpoint::Endpoint, id::EndpointId, statistics::ScopeSet},
    policy::health::Health,
    services::{
        paging::{Page, Pager, define_list_query},
        statistics::{Selection, StatisticsReader},
    },
};
use serde::Deserialize;
use std::{cmp::Reverse, collections::HashMap};
use utoipa::ToSchema;

/// `failing` is consecutive failures or an open breaker. `healthy` is not failing, with no dead
/// letters. `backlog` and `dead_letters` are at least one such event.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HealthFilter {
    Healthy,
    Failing,
    BreakerOpen,
    Backlog,
    DeadLetters,
}

/// The member of `health` to sort by: the highest first, and then the newest.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum HealthSort {
    Backlog,
    DeadLetters,
    Failures,
}

define_list_query!(EndpointQuery {
    consumer: String,
    paused: bool,
    disabled: bool,
    #[schema(inline)]
    health: HealthFilter,
    #[schema(inline)]
    sort: HealthSort,
});

impl EndpointQuery {
    fn matches_endpoint(&self, endpoint: &Endpoint) -> bool {
        self.consumer
            .as_ref()
            .is_none_or(|consumer| endpoint.consumer.as_ref() == Some(consumer))
            && self.paused.is_none_or(|paused| endpoint.paused == paused)
            && self
                .disabled
                .is_none_or(|disabled| endpoint.disabled == disabled)
    }

    fn needs_failures(&self) -> bool {
        use HealthFilter::{BreakerOpen, Failing, Healthy};
        matches!(self.health, Some(Healthy | Failing | BreakerOpen))
            || matches!(self.sort, Some(HealthSort::Failures))
    }

    fn needs_queues(&self) -> bool {
        use HealthFilter::{Backlog, DeadLetters, Healthy};
        matches!(self.health, Some(Healthy | Backlog | DeadLetters))
            || matches!(
                self.sort,
                Some(HealthSort::Backlog | HealthSort::DeadLetters)
            )
    }
}

/// What a query needs of the endpoints' health. An endpoint that is absent has only zeros.
#[derive(Default)]
struct HealthIndex {
    failing: HashMap<EndpointId, Health>,
    queues: ScopeSet,
}

impl HealthIndex {
    fn get_count(&self, id: EndpointId, member: HealthSort) -> i64 {
        match member {
            HealthSort::Backlog => self.queues.get_queue(id.into()).backlog,
            HealthSort::DeadLetters => self.queues.get_queue(id.into()).dead_letters,
            HealthSort::Failures => {
                let health = self.failing.get(&id);
                health.map_or(0, |health| health.failure_count.into())
            }
        }
    }

    fn matches_filter(&self, id: EndpointId, filter: HealthFilter) -> bool {
        let has_any = |member| self.get_count(id, member) > 0;
        let matches_other = |filter| self.matches_filter(id, filter);
        match filter {
            HealthFilter::Healthy => {
                !matches_other(HealthFilter::Failing) && !has_any(HealthSort::DeadLetters)
            }
            HealthFilter::Failing => {
                has_any(HealthSort::Failures) || matches_other(HealthFilter::BreakerOpen)
            }
            HealthFilter::BreakerOpen => {
                let health = self.failing.get(&id);
                health.is_some_and(|health| health.open_breaker.is_some())
            }
            HealthFilter::Backlog => has_any(HealthSort::Backlog),
            HealthFilter::DeadLetters => has_any(HealthSort::DeadLetters),
        }
    }

    /// The count, followed by the id's time, which is a position and so unique in the tenant.
    fn get_sort_key(&self, id: EndpointId, sort: HealthSort) -> u128 {
        (self.get_count(id, sort) as u128) << 64 | id.0 >> 64
    }
}

/// An endpoint and its key in the list's order.
type KeyedEndpoint<'a> = (u128, &'a Endpoint);

impl EndpointService {
    pub async fn list_endpoints(
        &self,
        principal: &Authorized<ReadEndpoints>,
        query: EndpointQuery,
    ) -> Result<Page<EndpointView>> {
        check_named_consumer(principal, query.consumer.as_deref())?;
        let health = self.load_health_index(principal, &query).await?;
        let (mut pager, mut rows) = self.select_endpoints(principal, &query, &health)?;
        pager.limit_by_size(&mut rows, |(_, endpoint)| &endpoint.record.settings);
        let Page {
            data: endpoints,
            next_cursor,
        } = pager
            .build_page(rows, |(key, _)| *key)
            .map_items(|(_, endpoint)| endpoint);
        let mut reader = self.store.acquire_reader().await?;
        let data = self.load_views(&mut reader, principal, &endpoints).await?;
        Ok(Page { data, next_cursor })
    }

    async fn load_health_index(
        &self,
        principal: &Principal,
        query: &EndpointQuery,
    ) -> Result<HealthIndex> {
        let tenant = &principal.tenant;
        let mut index = HealthIndex::default();
        if query.needs_failures() {
            let mut reader = self.store.acquire_reader().await?;
            index.failing = reader.list_failing_endpoints(tenant.id).await?;
        }
        if query.needs_queues() {
            let consumer = principal.get_consumer().or(query.consumer.as_deref());
            let selection = consumer.map_or(Selection::Tenant, Selection::Consumer);
            index.queues = StatisticsReader { tenant, selection }
                .load_queues(&mut self.store.acquire_reader().await?)
                .await?;
        }
        Ok(index)
    }

    /// Returns the rows of the page, and the pager that ranges over their keys.
    fn select_endpoints<'a>(
        &self,
        principal: &'a Principal,
        query: &EndpointQuery,
        health: &HealthIndex,
    ) -> Result<(Pager, Vec<KeyedEndpoint<'a>>)> {
        let iter_matching = |pager: &Pager| {
            let (low, high) = (EndpointId(pager.range.low), EndpointId(pager.range.high));
            let endpoints = principal.tenant.routes.endpoints.range(..=high).rev();
            endpoints
                .take_while(move |(id, _)| **id >= low)
                .filter(|(id, _)| {
                    let filter = query.health;
                    filter.is_none_or(|filter| health.matches_filter(**id, filter))
                })
                .filter(|(_, endpoint)| {
                    principal.can_access(endpoint) && query.matches_endpoint(endpoint)
                })
        };
        let Some(sort) = query.sort else {
            let pager = query.create_pager(&self.clock)?;
            let rows = iter_matching(&pager).map(|(id, endpoint)| (id.0, &**endpoint));
            let rows = pager.select_rows(rows, |(key, _)| *key);
            return Ok((pager, rows));
        };
        // `since` and `until` bound the ids, and the cursor bounds the sort keys.
        let id_pager = Pager::new(&self.clock, None, None, query.since, query.until)?;
        let key_pager = Pager::new(
            &self.clock,
            query.limit,
            query.cursor.as_deref(),
            None,
            None,
        )?;
        let mut rows = Vec::from_iter(
            iter_matching(&id_pager)
                .map(|(id, endpoint)| (health.get_sort_key(*id, sort), &**endpoint)),
        );
        rows.sort_unstable_by_key(|(key, _)| Reverse(*key));
        let rows = key_pager.select_rows(rows.into_iter(), |(key, _)| *key);
        Ok((key_pager, rows))
    }
}
