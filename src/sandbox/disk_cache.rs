//! Compiled components on disk. Several processes may share the directory.

use crate::model::plugin::Digest;
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use std::{
    collections::HashSet,
    fs::{self, File},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};
use wasmtime::{Engine, component::Component};

const CHECKSUM_BYTES: usize = 32;
const PRUNE_INTERVAL: Duration = Duration::from_secs(86_400);
const MAX_UNUSED_AGE: Duration = Duration::from_secs(7 * 86_400);

/// Each file is wasmtime's serialized component followed by a checksum. Its modification time is
/// its last use.
pub(super) struct DiskCache {
    directory: PathBuf,
    engine: Engine,
    /// Identifies the wasmtime version, the CPU features and the memory layout.
    compiler_hash: u64,
    used_file_names: Mutex<HashSet<String>>,
}

impl DiskCache {
    /// Prunes the directory now and every `PRUNE_INTERVAL`, until the cache is dropped.
    pub fn open_directory(directory: PathBuf, engine: &Engine) -> io::Result<Arc<Self>> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let compiler_hash = hasher.hash_one(engine.precompile_compatibility_hash());
        let cache = Arc::new(Self {
            directory,
            engine: engine.clone(),
            compiler_hash,
            used_file_names: Mutex::default(),
        });
        let weak_cache = Arc::downgrade(&cache);
        let thread = std::thread::Builder::new().name("plugin-cache".into());
        thread.spawn(move || {
            while let Some(cache) = weak_cache.upgrade() {
                cache.prune_unused_files();
                drop(cache);
                std::thread::sleep(PRUNE_INTERVAL);
            }
        })?;
        Ok(cache)
    }

    /// Returns `None` if the file is missing or corrupt.
    pub fn read_component(&self, digest: Digest) -> Option<Component> {
        let file_name = self.get_file_name(digest);
        // Read rather than mapped, so that later corruption of the file cannot change running code.
        let bytes = fs::read(self.directory.join(&file_name)).ok()?;
        let (serialized, checksum) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_BYTES));
        if checksum != compute_checksum(&file_name, serialized) {
            tracing::warn!(
                file_name,
                "a cached plugin failed its checksum and will be compiled again"
            );
            return None;
        }
        // SAFETY: the directory is private to the server, and the checksum shows that `serialized`
        // is the unmodified output of `Component::serialize`.
        let component = unsafe { Component::deserialize(&self.engine, serialized) }.ok()?;
        self.update_modified_time(&file_name);
        self.used_file_names.lock().insert(file_name);
        Some(component)
    }

    pub fn write_component(&self, digest: Digest, component: &Component) -> anyhow::Result<()> {
        let file_name = self.get_file_name(digest);
        let mut bytes = component.serialize()?;
        bytes.extend(compute_checksum(&file_name, &bytes));
        crate::platform::files::write_private(&self.directory.join(&file_name), &bytes)?;
        self.used_file_names.lock().insert(file_name);
        Ok(())
    }

    fn get_file_name(&self, digest: Digest) -> String {
        format!(
            "{}-{:016x}.sha256.cwasm",
            hex::encode(digest.0),
            self.compiler_hash
        )
    }

    /// A failure only means that the file may be pruned and compiled again.
    fn update_modified_time(&self, file_name: &str) {
        if let Ok(file) = File::options()
            .write(true)
            .open(self.directory.join(file_name))
        {
            _ = file.set_modified(SystemTime::now());
        }
    }

    /// Selects files by age, since another process may be using a file that this one is not.
    fn prune_unused_files(&self) {
        let used_file_names = self.used_file_names.lock().clone();
        for file_name in &used_file_names {
            self.update_modified_time(file_name);
        }
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let file_name = entry.file_name().to_string_lossy().into_owned();
            // An interrupted write leaves a `.tmp` file.
            let is_cache_file = file_name.ends_with(".cwasm") || file_name.starts_with(".tmp");
            if is_cache_file && get_file_age(&entry).is_some_and(|age| age > MAX_UNUSED_AGE) {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn get_file_age(entry: &fs::DirEntry) -> Option<Duration> {
    let modified_at = entry.metadata().ok()?.modified().ok()?;
    modified_at.elapsed().ok()
}

/// Covers the file name, so that one plugin's file is not accepted under another's digest.
fn compute_checksum(file_name: &str, serialized: &[u8]) -> [u8; CHECKSUM_BYTES] {
    Sha256::new()
        .chain_update(file_name)
        .chain_update(serialized)
        .finalize()
        .into()
}
