//! Reads messages, and erases their payloads.

use super::response_budget::{Reserved, ResponseBudget};
use crate::{
    auth::{Authorized, ManageTenant, ReadTenant},
    error::{Error, ErrorCode, Result},
    model::{
        audit::{AuditAction, AuditEntry},
        event::{Event, EventState},
        id::{EndpointId, EventId, MessageId, SourceId},
        message::{CausingRequest, Lifecycle, Message, RawBody},
        message_status::MessageStatus,
        time::Time,
    },
    platform::{clock::Clock, threads::run_cpu_bound},
    store::{IdRange, ListedMessage, MessageFilter, MessageLookup, Store},
    write::{TransactionManager, erase_payloads},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;
use serde_json::value::RawValue;
use std::{collections::BTreeMap, sync::Arc};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Message)]
pub struct MessageView {
    id: MessageId,
    #[serde(rename = "type")]
    event_type: String,
    version: u32,
    lifecycle: Lifecycle,
    /// The envelope's `source_id`.
    source_id: Option<String>,
    status: MessageStatus,
    consumers: Option<Vec<String>>,
    ordering_key: Option<String>,
    expires_at: Option<Time>,
    request: Option<CausingRequest>,
    /// The message that this one retracts.
    retracts: Option<MessageId>,
    /// The source that it came from, with the headers that were kept.
    source: Option<SourceId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<BTreeMap<String, String>>,
    erased: bool,
    /// An erasure has replaced the payload with its thin form.
    personal_data_erased: bool,
    created_at: Time,
    /// Only when one message is read with the scope `manage`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    payload: Option<Box<RawValue>>,
    /// Only when one message is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    events: Option<Vec<MessageEvent>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageEvent {
    evt_id: EventId,
    endpoint_id: EndpointId,
    state: EventState,
}

impl From<ListedMessage> for MessageView {
    fn from(ListedMessage { message, status }: ListedMessage) -> Self {
        Self {
            id: message.id,
            source_id: message.get_source_id(),
            created_at: message.get_timestamp(),
            event_type: message.event_type,
            version: message.version,
            lifecycle: message.lifecycle,
            status,
            consumers: message.details.consumers,
            ordering_key: message.details.ordering_key,
            expires_at: message.details.expires_at,
            request: message.details.request,
            retracts: message.details.retracts,
            source: message.details.origin.map(|origin| origin.source),
            headers: None,
            erased: message.details.is_erased,
            personal_data_erased: message.details.thin_form.is_some(),
            payload: None,
            events: None,
        }
    }
}

impl From<&Event> for MessageEvent {
    fn from(event: &Event) -> Self {
        Self {
            evt_id: event.id,
            endpoint_id: event.endpoint,
            state: event.get_public_state(),
        }
    }
}

fn build_message_not_found(id: MessageId) -> Error {
    Error::not_found(ErrorCode::MessageNotFound, format!("message {id}"))
}

/// A body that is not JSON becomes a base64 string.
fn to_json_payload(message: &Message, payload: &[u8]) -> Option<Box<RawValue>> {
    let text = match message.get_raw_body() {
        Some(RawBody::Opaque) => format!("\"{}\"", STANDARD.encode(payload)),
        _ => String::from_utf8_lossy(payload).into_owned(),
    };
    run_cpu_bound(text.len(), || RawValue::from_string(text).ok())
}

pub struct MessageService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub response_budget: Arc<ResponseBudget>,
}

impl MessageService {
    pub async fn get_message(
        &self,
        principal: &Authorized<ReadTenant>,
        id: MessageId,
    ) -> Result<Reserved<MessageView>> {
        let tenant = principal.tenant.id;
        let mut permit = None;
        if principal.is_trusted() {
            let payload_bytes = self
                .store
                .acquire_reader()
                .await?
                .get_payload_size(tenant, id)
                .await?;
            permit = self
                .response_budget
                .reserve_bytes(tenant, payload_bytes.unwrap_or(0))
                .await?;
        }
        let mut reader = self.store.acquire_reader().await?;
        let row = reader
            .list_messages(
                tenant,
                &MessageFilter::default(),
                IdRange::from_single_id(id.0),
            )
            .await?
            .pop();
        let row = row.ok_or_else(|| build_message_not_found(id))?;
        let mut payload = None;
        let mut headers = None;
        if principal.is_trusted() {
            // One query for the payload and its erasure flag, since an erasure may commit
            // meanwhile.
            let lookup = MessageLookup {
                tenant,
                id,
                includes_payload: true,
            };
            let stored = reader.look_up_messages(&[lookup]).await?.pop();
            let stored = stored.ok_or_else(|| build_message_not_found(id))?;
            if !stored.message.details.is_erased {
                payload = to_json_payload(&stored.message, &stored.payload.unwrap_or_default());
                let origin = stored.message.details.origin.as_ref();
                headers = origin.map(|origin| origin.headers.iter().cloned().collect());
            }
        }
        let events = reader
            .list_message_events(&[id], None)
            .await?
            .iter()
            .map(MessageEvent::from)
            .collect();
        Ok(Reserved {
            value: MessageView {
                payload,
                headers,
                events: Some(events),
                ..row.into()
            },
            permit,
        })
    }

    /// Deletes every copy of the payload, after which the message's events can never be sent.
    pub async fn erase_payload(
        &self,
        principal: &Authorized<ManageTenant>,
        id: MessageId,
    ) -> Result<()> {
        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        let message = transaction.store.get_message(tenant.id, id).await?;
        let message = message.ok_or_else(|| build_message_not_found(id))?;
        if !message.details.is_erased {
            let entry = AuditEntry::from_action(AuditAction::MessageErased, id);
            transaction.record_audit_event(principal, entry).await?;
        }
        erase_payloads(&mut transaction, tenant.id, vec![message]).await?;
        transaction.commit_and_notify().await
    }
}
