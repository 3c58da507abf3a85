use super::TenantTransaction;
use crate::{
    error::Result,
    model::{
        catalogue::Catalogue,
        chain::{BlockNumber, ChainId},
        event::StoredState,
        id::TenantId,
    },
};

const EVENTS_PER_QUERY: usize = 1000;

/// Appends the events that `head` makes final to their queues, in their original order. Returns how
/// many there were.
pub async fn release_final_events(
    transaction: &mut TenantTransaction,
    tenant: TenantId,
    catalogue: &Catalogue,
    chain: ChainId,
    head: BlockNumber,
) -> Result<usize> {
    let Some(last_final_block) = catalogue.get_last_final_block(chain, Some(head)) else {
        return Ok(0);
    };
    let mut released_count = 0;
    for ids in transaction
        .store
        .list_held_events(tenant, chain, last_final_block)
        .await?
        .chunks(EVENTS_PER_QUERY)
    {
        let mut events = transaction.store.get_events(ids).await?;
        events.sort_by_key(|event| event.id);
        for event in &mut events {
            released_count += usize::from(event.state == StoredState::Held);
            event.release_hold(transaction.allocate_position(tenant), transaction.now);
            transaction.notify_appended(tenant, event.endpoint);
        }
        transaction.update_events(&mut events).await?;
    }
    Ok(released_count)
}
