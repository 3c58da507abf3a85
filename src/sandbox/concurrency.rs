//! Limits concurrent calls per plugin, per tenant and in total, so that a plugin that loops delays
//! only its own callers.

use crate::model::{id::TenantId, plugin::Digest};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(4);

/// The calls that share one semaphore.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LimitScope {
    Tenant(TenantId),
    Plugin { tenant_id: TenantId, digest: Digest },
}

/// Allows one session on a blocking thread, until it is dropped.
pub struct CallPermit {
    _plugin: OwnedSemaphorePermit,
    _tenant: OwnedSemaphorePermit,
    _global: OwnedSemaphorePermit,
}

pub struct PluginConcurrencyLimiter {
    max_calls_per_plugin: usize,
    global_semaphore: Arc<Semaphore>,
    /// Limits calls on the callers' own threads, which can outnumber the instances in the pool.
    inline_semaphore: Semaphore,
    /// A semaphore is freed once no call holds or awaits one of its permits.
    scoped_semaphores: Mutex<HashMap<LimitScope, Weak<Semaphore>>>,
}

impl PluginConcurrencyLimiter {
    pub fn new(core_count: usize) -> Self {
        let max_calls_per_plugin = core_count.div_ceil(2);
        Self {
            max_calls_per_plugin,
            global_semaphore: Arc::new(Semaphore::new(max_calls_per_plugin * 4 + 28)),
            inline_semaphore: Semaphore::new(core_count + 1),
            scoped_semaphores: Mutex::default(),
        }
    }

    /// Counts the free global permits. Inline calls do not use them.
    pub fn count_available_permits(&self) -> usize {
        self.global_semaphore.available_permits()
    }

    pub fn try_acquire_inline(&self) -> Option<SemaphorePermit<'_>> {
        self.inline_semaphore.try_acquire().ok()
    }

    /// Returns `None` if no permit is available within `ACQUIRE_TIMEOUT`.
    pub async fn acquire_permit(&self, tenant_id: TenantId, digest: Digest) -> Option<CallPermit> {
        let acquire_all = async {
            // Narrowest scope first, so that a call queued for its plugin holds no shared permit.
            let plugin_semaphore = self.get_semaphore(LimitScope::Plugin { tenant_id, digest });
            let plugin_permit = plugin_semaphore.acquire_owned().await.ok()?;
            let tenant_semaphore = self.get_semaphore(LimitScope::Tenant(tenant_id));
            let tenant_permit = tenant_semaphore.acquire_owned().await.ok()?;
            let global_permit = self.global_semaphore.clone().acquire_owned().await.ok()?;
            Some(CallPermit {
                _plugin: plugin_permit,
                _tenant: tenant_permit,
                _global: global_permit,
            })
        };
        tokio::time::timeout(ACQUIRE_TIMEOUT, acquire_all)
            .await
            .ok()?
    }

    /// Returns the semaphore of `scope`, and creates it if no call is using one.
    fn get_semaphore(&self, scope: LimitScope) -> Arc<Semaphore> {
        let mut semaphores = self.scoped_semaphores.lock();
        if let Some(semaphore) = semaphores.get(&scope).and_then(Weak::upgrade) {
            return semaphore;
        }
        semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
        let permit_count = match scope {
            LimitScope::Tenant(_) => self.max_calls_per_plugin * 2,
            LimitScope::Plugin { .. } => self.max_calls_per_plugin,
        };
        let semaphore = Arc::new(Semaphore::new(permit_count));
        semaphores.insert(scope, Arc::downgrade(&semaphore));
        semaphore
    }
}
