//! Loads a plugin from the memory cache, from the disk cache, or by compiling its component.

use super::{
    Plugin, Sandbox,
    compile::{compile_component, link_component},
    iter_built_ins,
};
use crate::{error::Result, model::plugin::Digest};
use bytes::Bytes;
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};
use std::sync::Arc;
use tokio::task::spawn_blocking;

/// An uploaded plugin that is evicted is read from the disk cache on its next use.
const MAX_LOADED_UPLOADS: u64 = 512;

/// Keyed by digest, so that tenants share one copy of the same component.
pub(super) type MemoryCache = Cache<Digest, Arc<Plugin>, PluginWeighter>;

/// Gives built-in plugins a weight of 0, which exempts them from eviction.
#[derive(Clone)]
pub(super) struct PluginWeighter;

impl Weighter<Digest, Arc<Plugin>> for PluginWeighter {
    fn weight(&self, _digest: &Digest, plugin: &Arc<Plugin>) -> u64 {
        if plugin.is_built_in { 0 } else { 1 }
    }
}

pub(super) fn create_memory_cache() -> MemoryCache {
    // With several shards, a full shard would evict before `MAX_LOADED_UPLOADS` is reached.
    let options = OptionsBuilder::new()
        .shards(1)
        .weight_capacity(MAX_LOADED_UPLOADS)
        .build()
        .expect("`weight_capacity` is set");
    Cache::with_options(
        options,
        PluginWeighter,
        Default::default(),
        Default::default(),
    )
}

impl Sandbox {
    /// Returns the plugin with `digest` if it is in the memory cache.
    pub fn get_loaded_plugin(&self, digest: Digest) -> Option<Arc<Plugin>> {
        self.memory_cache.get(&digest)
    }

    /// Returns the plugin with `digest`. `read_bytes` is awaited only if neither cache has it.
    ///
    /// Concurrent loads of one digest compile it once. A failed load inserts and evicts nothing.
    pub async fn load_plugin(
        self: &Arc<Self>,
        digest: Digest,
        read_bytes: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) -> Result<Arc<Plugin>> {
        let sandbox = self.clone();
        // A separate task caches the compiled plugin even if the caller is cancelled.
        let task = tokio::spawn(async move {
            let load = sandbox.read_or_compile(digest, read_bytes);
            sandbox
                .memory_cache
                .get_or_insert_async(&digest, load)
                .await
        });
        task.await?
    }

    async fn read_or_compile(
        self: &Arc<Self>,
        digest: Digest,
        read_bytes: impl Future<Output = Result<Bytes>>,
    ) -> Result<Arc<Plugin>> {
        let is_built_in = iter_built_ins().any(|plugin| plugin.digest == digest);
        if let Some(disk_cache) = self.disk_cache.clone()
            && let Some(component) =
                spawn_blocking(move || disk_cache.read_component(digest)).await?
        {
            return link_component(&self.linker, &component, digest, is_built_in);
        }
        // A built-in plugin compiles quickly, and must not queue behind a tenant's large upload.
        let _permit = if is_built_in {
            None
        } else {
            self.compilation_permits.acquire().await.ok()
        };
        let bytes = read_bytes.await?;
        let sandbox = self.clone();
        spawn_blocking(move || sandbox.compile_plugin(&bytes, digest, is_built_in)).await?
    }

    /// Compiles and links `bytes`, and writes the component to the disk cache if it is valid.
    fn compile_plugin(
        &self,
        bytes: &[u8],
        digest: Digest,
        is_built_in: bool,
    ) -> Result<Arc<Plugin>> {
        let component = compile_component(self.linker.engine(), bytes)?;
        let plugin = link_component(&self.linker, &component, digest, is_built_in)?;
        if let Some(disk_cache) = &self.disk_cache
            && let Err(error) = disk_cache.write_component(digest, &component)
        {
            tracing::warn!(
                %error,
                "cannot cache a compiled plugin; it will be compiled again at the next start"
            );
        }
        Ok(plugin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::get_built_in_component;
    use futures_util::FutureExt;
    use std::future::ready;

    fn get_component_bytes() -> Bytes {
        Bytes::from_static(get_built_in_component("standard").unwrap())
    }

    /// Loads a valid component. It counts as uploaded unless `digest` is a built-in plugin's.
    async fn load_valid_plugin(sandbox: &Arc<Sandbox>, digest: Digest) -> Arc<Plugin> {
        sandbox
            .load_plugin(digest, ready(Ok(get_component_bytes())))
            .await
            .unwrap()
    }

    async fn load_invalid_plugin(sandbox: &Arc<Sandbox>, digest: Digest) -> Result<Arc<Plugin>> {
        sandbox.load_plugin(digest, ready(Ok(Bytes::new()))).await
    }

    #[tokio::test]
    async fn only_valid_uploads_evict_and_only_uploads_are_evicted() {
        let sandbox = Sandbox::new(None).unwrap();
        let built_in = load_valid_plugin(&sandbox, Digest::hash_bytes(get_component_bytes())).await;
        let upload = load_valid_plugin(&sandbox, Digest::hash_bytes("upload")).await;
        for index in 0..MAX_LOADED_UPLOADS * 4 {
            sandbox
                .memory_cache
                .insert(Digest::hash_bytes(index.to_le_bytes()), upload.clone());
        }
        assert_eq!(sandbox.memory_cache.weight(), MAX_LOADED_UPLOADS);
        assert!(sandbox.get_loaded_plugin(built_in.digest).is_some());

        let result = load_invalid_plugin(&sandbox, Digest::hash_bytes("invalid")).await;
        assert!(result.is_err());
        assert_eq!(sandbox.memory_cache.weight(), MAX_LOADED_UPLOADS);
    }

    #[tokio::test]
    async fn a_cancelled_load_continues_and_serves_a_concurrent_load() {
        let sandbox = Sandbox::new(None).unwrap();
        let digest = Digest::hash_bytes("upload");
        let (started_sender, started_receiver) = tokio::sync::oneshot::channel();
        let read_bytes = async move {
            started_sender.send(()).unwrap();
            Ok(get_component_bytes())
        };
        // Polls the load once and drops it.
        let result = sandbox.load_plugin(digest, read_bytes).now_or_never();
        assert!(result.is_none());
        started_receiver.await.unwrap();

        // This would fail if it compiled its own bytes.
        assert!(load_invalid_plugin(&sandbox, digest).await.is_ok());
    }
}
