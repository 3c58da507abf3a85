//! A limited resource that tenants share, of which no tenant can hold all.

use crate::{
    error::{Error, Result},
    model::id::TenantId,
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const WAIT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Quota {
    total: Arc<Semaphore>,
    total_limit: usize,
    tenant_limit: usize,
    tenant_shares: Mutex<HashMap<TenantId, Arc<Semaphore>>>,
}

/// Dropping it releases its units.
pub struct QuotaPermit {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Quota {
    pub fn new(total_limit: usize, tenant_limit: usize) -> Self {
        Self {
            total: Arc::new(Semaphore::new(total_limit)),
            total_limit,
            tenant_limit,
            tenant_shares: Mutex::default(),
        }
    }

    fn get_share(&self, tenant: TenantId) -> Arc<Semaphore> {
        let mut shares = self.tenant_shares.lock();
        shares
            .entry(tenant)
            .or_insert_with(|| Arc::new(Semaphore::new(self.tenant_limit)))
            .clone()
    }

    /// Waits in arrival order for `unit_count` units. More than a limit is granted once nothing
    /// else is held under it.
    pub async fn acquire_permit(&self, tenant: TenantId, unit_count: usize) -> Result<QuotaPermit> {
        let share = acquire_units(
            self.get_share(tenant),
            unit_count.min(self.tenant_limit) as u32,
        )
        .await?;
        let total =
            acquire_units(self.total.clone(), unit_count.min(self.total_limit) as u32).await?;
        Ok(QuotaPermit {
            _permits: [share, total],
        })
    }
}

async fn acquire_units(semaphore: Arc<Semaphore>, unit_count: u32) -> Result<OwnedSemaphorePermit> {
    // The uncontended case needs no timer.
    if let Ok(permit) = semaphore.clone().try_acquire_many_owned(unit_count) {
        return Ok(permit);
    }
    let permit = tokio::time::timeout(WAIT_TIMEOUT, semaphore.acquire_many_owned(unit_count)).await;
    permit
        .ok()
        .and_then(Result::ok)
        .ok_or_else(Error::new_overloaded)
}
