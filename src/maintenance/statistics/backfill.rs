//! Computes the statistics of a database that was migrated from format 1. The migration cannot,
//! since an endpoint's consumer is encrypted.

use super::fold::fold_tenants;
use crate::{
    crypto::Keyring,
    error::Result,
    model::{
        counters::ConfigVersion,
        endpoint::EndpointRecord,
        id::{AttemptId, EndpointId, TenantId},
        statistics::{MAX_PERIOD_SECONDS, StatisticsChanges},
        time::Time,
    },
    platform::clock::Clock,
    store::{EndpointRow, Store, WriteTransaction},
};

const ATTEMPTS_PER_PAGE: usize = 10_000;

/// Every node calls it before its first write, so the rows that it counts do not change meanwhile.
/// Each tenant is one transaction.
pub async fn backfill_statistics(store: &Store, keyring: &Keyring, clock: &Clock) -> Result<()> {
    let mut reader = store.acquire_reader().await?;
    let mut tenants = reader.list_tenants_to_backfill().await?;
    drop(reader);
    let now_second = clock.read_earlier_time().to_unix_seconds();
    // The extra day covers the alignment of a period's start.
    let since = Time::from_unix_seconds(now_second - MAX_PERIOD_SECONDS - 86_400);
    for &tenant in &tenants {
        let mut transaction = store.begin_write().await?.with_long_timeout();
        if transaction.try_begin_backfill(tenant).await? {
            backfill_tenant(&mut transaction, keyring, tenant, since).await?;
        }
        transaction.commit_transaction().await?;
    }
    while !tenants.is_empty() {
        tenants = fold_tenants(store, clock, tenants).await?;
    }
    Ok(())
}

async fn backfill_tenant(
    transaction: &mut WriteTransaction,
    keyring: &Keyring,
    tenant: TenantId,
    since: Time,
) -> Result<()> {
    let mut after = ConfigVersion::default();
    loop {
        let rows = transaction.list_changed_endpoints(tenant, after).await?;
        let Some(last) = rows.last() else {
            return Ok(());
        };
        after = last.version;
        backfill_queues(transaction, keyring, tenant, &rows).await?;
        for row in &rows {
            backfill_attempts(transaction, tenant, row.id, since).await?;
        }
    }
}

async fn backfill_queues(
    transaction: &mut WriteTransaction,
    keyring: &Keyring,
    tenant: TenantId,
    rows: &[EndpointRow],
) -> Result<()> {
    let mut changes = StatisticsChanges::default();
    let mut consumers = Vec::with_capacity(rows.len());
    for row in rows {
        // A record that cannot be decoded fails its own tenant's requests, and not the startup.
        let record = keyring.decrypt_json::<EndpointRecord>(&row.encrypted_record);
        let consumer = record.ok().and_then(|record| record.settings.consumer);
        consumers.push((row.id, consumer));
        changes.get_change_mut(tenant, row.id).is_deleted = row.is_deleted;
    }
    let ids = Vec::from_iter(rows.iter().map(|row| row.id));
    for (id, counts) in transaction.count_queued_and_dead_events(&ids).await? {
        changes.get_change_mut(tenant, id).queue = counts;
    }
    transaction
        .insert_endpoint_scopes(tenant, &consumers)
        .await?;
    Ok(transaction.insert_backfill_deltas(changes).await?)
}

async fn backfill_attempts(
    transaction: &mut WriteTransaction,
    tenant: TenantId,
    endpoint: EndpointId,
    since: Time,
) -> Result<()> {
    let mut next_page = Some(AttemptId::first_at(since));
    while let Some(after) = next_page {
        let attempts = transaction
            .list_attempt_cells(endpoint, after, ATTEMPTS_PER_PAGE)
            .await?;
        next_page = attempts.get(ATTEMPTS_PER_PAGE - 1).map(|(id, _)| *id);
        let mut changes = StatisticsChanges::default();
        changes.get_change_mut(tenant, endpoint).attempts.cells =
            attempts.into_iter().map(|(_, cell)| cell).collect();
        transaction.insert_backfill_deltas(changes).await?;
    }
    Ok(())
}
