//! The memory that a node's large events share while they are claimed or in flight.

use crate::model::id::TenantId;
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};

/// A larger event is claimed alone, by its worker, which first reserves memory for it.
pub const MAX_SMALL_EVENT_BYTES: usize = 128 << 10;
const BUDGET_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct MemoryBudget {
    reserved_bytes: Mutex<HashMap<TenantId, usize>>,
}

/// Dropping it returns its bytes to the budget.
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    tenant: TenantId,
    byte_count: usize,
}

impl MemoryBudget {
    /// A tenant gets more only while it holds less than is free, and a worker with attempts in
    /// flight only while its tenant holds less than half of that. So slow endpoints leave memory
    /// for other tenants, and one slow endpoint leaves memory for its tenant's others.
    pub fn try_reserve(
        self: &Arc<Self>,
        tenant: TenantId,
        byte_count: usize,
        has_attempts_in_flight: bool,
    ) -> Option<Reservation> {
        let mut reserved_bytes = self.reserved_bytes.lock();
        let tenant_bytes = reserved_bytes.get(&tenant).copied().unwrap_or(0);
        let free_bytes = BUDGET_BYTES - reserved_bytes.values().sum::<usize>();
        let byte_count = byte_count.min(BUDGET_BYTES);
        let weight = if has_attempts_in_flight { 2 } else { 1 };
        if byte_count > free_bytes || tenant_bytes * weight >= free_bytes {
            return None;
        }
        reserved_bytes.insert(tenant, tenant_bytes + byte_count);
        Some(Reservation {
            budget: self.clone(),
            tenant,
            byte_count,
        })
    }
}

impl Reservation {
    pub fn count_bytes(&self) -> usize {
        self.byte_count
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut reserved_bytes = self.budget.reserved_bytes.lock();
        let remaining_bytes = reserved_bytes.remove(&self.tenant).unwrap_or(0) - self.byte_count;
        if remaining_bytes > 0 {
            reserved_bytes.insert(self.tenant, remaining_bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_endpoints_leave_memory_for_other_endpoints_and_other_tenants() {
        let budget = Arc::new(MemoryBudget::default());
        let reserve_all = |is_sending| {
            Vec::from_iter(
                (0..1000).map_while(|_| budget.try_reserve(TenantId(1), 1 << 20, is_sending)),
            )
        };
        let slow_endpoint = reserve_all(true);
        let other_endpoints = reserve_all(false);
        assert_eq!((slow_endpoint.len(), other_endpoints.len()), (43, 21));
        assert!(budget.try_reserve(TenantId(2), 25 << 20, false).is_some());
        drop((slow_endpoint, other_endpoints));
        assert!(budget.reserved_bytes.lock().is_empty());
    }
}
