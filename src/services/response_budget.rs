//! Bounds the memory of large results, from before they are built until they have been written to
//! the client.

use crate::{
    error::Result,
    model::id::TenantId,
    platform::quota::{Quota, QuotaPermit},
};

const BUDGET_KIB: usize = 64 << 10;
/// The limit on connections bounds the responses up to this size.
pub const MAX_SMALL_RESPONSE_BYTES: usize = 128 << 10;

pub struct ResponseBudget(Quota);

/// Keep `permit` for as long as `value` or its encoding is in memory.
pub struct Reserved<T> {
    pub value: T,
    pub permit: Option<QuotaPermit>,
}

impl Default for ResponseBudget {
    fn default() -> Self {
        Self(Quota::new(BUDGET_KIB, BUDGET_KIB / 2))
    }
}

impl ResponseBudget {
    /// Waits until `byte_count` bytes fit the budget. A small response needs no permit.
    pub async fn reserve_bytes(
        &self,
        tenant: TenantId,
        byte_count: usize,
    ) -> Result<Option<QuotaPermit>> {
        if byte_count <= MAX_SMALL_RESPONSE_BYTES {
            return Ok(None);
        }
        self.0
            .acquire_permit(tenant, byte_count.div_ceil(1024))
            .await
            .map(Some)
    }
}
