use super::{
    paging::{Page, define_list_query},
    search,
};
use crate::{
    auth::{Authorized, Principal, ReadEndpoints},
    error::Result,
    model::{
        attempt::{Attempt, AttemptResult},
        endpoint::Endpoint,
        event::EventState,
        id::{AttemptId, EndpointId, EventId},
        plugin::Digest,
        time::Time,
    },
    platform::clock::Clock,
    store::{AttemptFilter, ReadConnection, Store},
};
use serde::Serialize;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Attempt)]
pub struct AttemptView {
    id: AttemptId,
    delivery_id: AttemptId,
    evt_id: EventId,
    endpoint_id: EndpointId,
    /// The URL that was called, without credentials or query. Null if the attempt failed before
    /// that.
    url: Option<String>,
    number: u32,
    result: Option<AttemptResult>,
    status: Option<u16>,
    error_code: Option<String>,
    content_hash: Option<Digest>,
    duration_ms: u64,
    started_at: Time,
    completed_at: Option<Time>,
    /// The start of a failed response, or why there was none.
    snippet: Option<String>,
    snippet_expires_at: Option<Time>,
}

define_list_query!(AttemptQuery {
    evt_id: EventId,
    result: AttemptResult,
    /// Of the attempt's event.
    state: EventState,
});

impl AttemptView {
    fn new(attempt: Attempt, now: Time) -> Self {
        let started_at = attempt.id.get_time();
        let is_snippet_kept = attempt
            .snippet_expires_at
            .is_some_and(|expires_at| expires_at > now);
        Self {
            id: attempt.id,
            delivery_id: attempt.id,
            evt_id: attempt.event,
            endpoint_id: attempt.endpoint,
            url: attempt.url,
            number: attempt.number,
            result: attempt.result,
            status: attempt.status,
            error_code: attempt.error_code,
            content_hash: attempt.content_hash,
            duration_ms: attempt
                .completed_at
                .unwrap_or(now)
                .duration_since(started_at)
                .as_millis() as u64,
            started_at,
            completed_at: attempt.completed_at,
            snippet: if is_snippet_kept {
                attempt.snippet
            } else {
                None
            },
            snippet_expires_at: attempt.snippet_expires_at,
        }
    }
}

pub struct AttemptService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
}

impl AttemptService {
    pub async fn list_attempts(
        &self,
        principal: &Authorized<ReadEndpoints>,
        endpoint: EndpointId,
        query: AttemptQuery,
    ) -> Result<Page<AttemptView>> {
        let endpoint = principal.get_endpoint(endpoint)?;
        let pager = query.create_pager(&self.clock)?;
        let mut reader = self.store.acquire_reader().await?;
        let filter = AttemptFilter {
            event: query.evt_id,
            result: query.result,
            event_state: query.state,
        };
        let tenant = principal.tenant.id;
        let attempts =
            search::find_attempts(&mut reader, tenant, endpoint.id, &filter, pager.range).await?;
        let mut page = pager.build_page(attempts, |attempt| attempt.id.0);
        if !principal.is_trusted() {
            remove_sensitive_snippets(&mut reader, principal, &endpoint, &mut page.data).await?;
        }
        let now = self.clock.read_steady_time();
        Ok(page.map_items(|attempt| AttemptView::new(attempt, now)))
    }
}

/// A response may echo a body that was sent under a wider consent, and a plugin's log may hold
/// anything.
async fn remove_sensitive_snippets(
    reader: &mut ReadConnection,
    principal: &Principal,
    endpoint: &Endpoint,
    attempts: &mut [Attempt],
) -> Result<()> {
    let tenant = &principal.tenant;
    let event_ids: HashSet<_> = attempts
        .iter()
        .filter(|attempt| attempt.snippet.is_some())
        .map(|attempt| attempt.event)
        .collect();
    let events = reader.get_events(&Vec::from_iter(event_ids)).await?;
    let messages = reader
        .get_messages(
            tenant.id,
            &Vec::from_iter(events.iter().map(|event| event.message)),
        )
        .await?;
    let mut current_consent_ids = HashMap::new();
    for event in events {
        let get_consent_id = |event_type| {
            tenant
                .get_withheld_paths(endpoint, event_type, event.config_version)
                .id
        };
        current_consent_ids.insert(
            event.id,
            messages
                .get(&event.message)
                .map(|message| get_consent_id(&message.event_type)),
        );
    }
    for attempt in attempts {
        let has_current_consent =
            current_consent_ids.get(&attempt.event) == Some(&attempt.consent_id);
        if !has_current_consent || attempt.result == Some(AttemptResult::PluginFailure) {
            attempt.snippet = None;
        }
    }
    Ok(())
}
