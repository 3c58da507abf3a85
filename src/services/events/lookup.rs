//! Finds the events behind an id in a receiver's log, whatever their endpoint.

use super::EventService;
use crate::{
    auth::{Authorized, ReadEndpoints},
    error::Result,
    model::{
        check_label,
        deduplication::{DeduplicationKey, SourceIdTarget, get_fact},
        event::EventState,
        id::{EndpointId, EventId, MessageId, TenantId},
    },
    services::paging::Page,
    store::ReadConnection,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_RESULTS: usize = 250;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LookupQuery {
    /// The id of an event, a delivery or a message, an envelope's `source_id`, or a `sourceId` as
    /// it was published.
    #[serde(rename = "q")]
    pub text: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FoundEvent {
    evt_id: EventId,
    endpoint_id: EndpointId,
    state: EventState,
}

impl EventService {
    pub async fn find_events(
        &self,
        principal: &Authorized<ReadEndpoints>,
        query: LookupQuery,
    ) -> Result<Page<FoundEvent>> {
        let text = query.text.as_deref().unwrap_or_default().trim();
        check_label("q", text, 2048)?;
        let mut reader = self.store.acquire_reader().await?;
        let events = if let Ok(event) = text.parse() {
            reader.get_events(&[event]).await?
        } else if let Ok(attempt) = text.parse() {
            let event = reader
                .find_attempted_event(&principal.list_endpoint_ids(), attempt)
                .await?;
            reader.get_events(event.as_slice()).await?
        } else {
            let messages = find_messages(&mut reader, principal.tenant.id, text).await?;
            reader.list_message_events(&messages, None).await?
        };
        let accessible = events
            .iter()
            .rev()
            .filter(|event| principal.get_endpoint(event.endpoint).is_ok());
        let data = accessible.map(|event| FoundEvent {
            evt_id: event.id,
            endpoint_id: event.endpoint,
            state: event.get_public_state(),
        });
        Ok(Page {
            data: data.take(MAX_RESULTS).collect(),
            next_cursor: None,
        })
    }
}

/// `text` is a whole `source_id` or only its fact. The result may have another tenant's id.
async fn find_messages(
    reader: &mut ReadConnection,
    tenant: TenantId,
    text: &str,
) -> Result<Vec<MessageId>> {
    let mut keys = vec![DeduplicationKey::from_source_id(text)];
    let mut ids = reader.find_messages_by_fact(tenant, text).await?;
    for fact in [Some(text), get_fact(text)].into_iter().flatten() {
        match SourceIdTarget::from_generated_fact(fact) {
            Some(SourceIdTarget::Key(key)) => keys.push(key),
            Some(SourceIdTarget::Message(id)) => ids.push(id),
            None => {}
        }
    }
    let keys: Vec<_> = keys.iter().map(|key| (tenant, key)).collect();
    ids.extend(reader.find_messages_by_key(&keys).await?.into_keys());
    ids.sort();
    ids.dedup();
    Ok(ids)
}
