//! The steps that follow the deletion of an endpoint or a tenant. Each returns whether more may be
//! left.

use crate::{
    error::Result,
    maintenance::retention::read_message_page,
    model::{
        event::StoredState,
        id::{EndpointId, MessageId, TenantId},
    },
    store::MessageScan,
    write::TenantTransaction,
};

pub async fn cancel_events(
    transaction: &mut TenantTransaction,
    endpoint: EndpointId,
    limit: usize,
) -> Result<bool> {
    let mut events = transaction
        .store
        .list_unfinished_events(endpoint, limit)
        .await?;
    if events.len() < limit {
        // Delivered events whose Resend will now never be sent.
        let requested = transaction
            .store
            .list_requested_events(endpoint, limit)
            .await?;
        events.extend(
            requested
                .into_iter()
                .filter(|event| event.state.is_finished()),
        );
    }
    for event in &mut events {
        event.terminate_as(StoredState::Canceled, transaction.now);
    }
    transaction.update_events(&mut events).await?;
    Ok(!events.is_empty())
}

pub async fn purge_tenant(
    transaction: &mut TenantTransaction,
    tenant: TenantId,
    limit: usize,
) -> Result<bool> {
    let store = &mut transaction.store;
    let page =
        read_message_page(store, tenant, &mut MessageScan::new(MessageId::MAX), limit).await?;
    let message_ids: Vec<_> = page.messages.iter().map(|message| message.id).collect();
    let events = store.list_message_events(&message_ids, None).await?;
    store
        .delete_events(&Vec::from_iter(events.iter().map(|event| event.id)))
        .await?;
    store.delete_messages(tenant, &message_ids).await?;
    let has_more_audit_rows = store.delete_tenant_audit_rows(tenant, limit).await?;
    let has_more_erasures = store.delete_tenant_erasures(tenant, limit).await?;
    let has_more_statistics = store.delete_tenant_statistics(tenant, limit).await?;
    let has_more_postings = store.purge_search_index(tenant, limit).await?;
    let has_more = page.has_more
        || has_more_audit_rows
        || has_more_erasures
        || has_more_statistics
        || has_more_postings;
    if !has_more {
        store.delete_subject_index(tenant).await?;
        store.purge_tenant(tenant).await?;
    }
    Ok(has_more)
}
