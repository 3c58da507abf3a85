//! Runs plugins. No other module depends on wasmtime.
//!
//! Each [`Session`] gets a new instance, whether the plugin is built in or uploaded.

mod bindings;
mod builtin;
mod compile;
mod concurrency;
mod disk_cache;
mod engine;
mod failure;
mod host;
mod loader;
mod output;
mod plugin;
mod session;
mod values;

pub use builtin::{get_built_in_component, iter_built_ins};
pub use failure::{PluginFailure, PluginFailureKind};
pub use host::check_secret;
pub use plugin::{Plugin, PluginRun, Usage};
pub use session::Session;
pub use values::{
    AcceptedWebhook, ChainPosition, FamilyFacts, FamilyInput, SourceInput, SourceReply,
    SourceVerdict, TransformInput, TransformOutput,
};

use crate::model::id::TenantId;
use concurrency::PluginConcurrencyLimiter;
use disk_cache::DiskCache;
use engine::SizedEngine;
use loader::MemoryCache;
use std::{path::PathBuf, sync::Arc, time::Duration};
use tokio::sync::Semaphore;
use wasmtime::component::Linker;

pub const TIME_LIMIT: Duration = Duration::from_secs(1);
pub const MEMORY_LIMIT: usize = 256 << 20;
pub const OUTPUT_LIMIT: usize = 64 << 20;
pub const COMPONENT_LIMIT: usize = 64 << 20;

/// Built-in plugins run in time linear in their input, so up to this size they run on the caller's
/// thread. Dispatching to a blocking thread costs as much as a small call.
const MAX_INLINE_INPUT_BYTES: usize = 256 << 10;

pub struct Sandbox {
    linker: Linker<host::HostState>,
    disk_cache: Option<Arc<DiskCache>>,
    memory_cache: MemoryCache,
    /// Allows one uploaded component to compile at a time.
    compilation_permits: Semaphore,
    limiter: PluginConcurrencyLimiter,
}

impl Sandbox {
    pub fn new(cache_directory: Option<PathBuf>) -> anyhow::Result<Arc<Self>> {
        let SizedEngine { engine, limiter } = engine::create_engine()?;
        engine::spawn_epoch_thread(&engine)?;
        let linker = host::create_linker(&engine)?;
        let disk_cache = match cache_directory {
            Some(directory) => Some(DiskCache::open_directory(directory, &engine)?),
            None => None,
        };
        Ok(Arc::new(Self {
            linker,
            disk_cache,
            memory_cache: loader::create_memory_cache(),
            compilation_permits: Semaphore::new(1),
            limiter,
        }))
    }

    /// Runs `calls` on a new instance. `input_bytes` estimates how many bytes they will read.
    pub async fn run_plugin<T: Send + 'static>(
        &self,
        tenant_id: TenantId,
        plugin: &Arc<Plugin>,
        input_bytes: usize,
        calls: impl FnOnce(&mut Session) -> Result<T, PluginFailure> + Send + 'static,
    ) -> Result<T, PluginFailure> {
        if plugin.is_built_in
            && input_bytes <= MAX_INLINE_INPUT_BYTES
            && let Some(_permit) = self.limiter.try_acquire_inline()
        {
            return plugin.run_blocking(calls).result;
        }
        let Some(permit) = self.limiter.acquire_permit(tenant_id, plugin.digest).await else {
            return Err(PluginFailure::new(
                PluginFailureKind::Busy,
                "too many calls are waiting for this plugin",
            ));
        };
        let plugin = plugin.clone();
        let task = tokio::task::spawn_blocking(move || {
            // Held until the guest returns, even if the caller is cancelled first.
            let _permit = permit;
            plugin.run_blocking(calls).result
        });
        task.await.map_err(PluginFailure::from_message)?
    }
}
