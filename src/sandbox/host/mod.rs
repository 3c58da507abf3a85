//! The imports of a guest: a log, signature verification with the source's secrets, and WASI
//! without a file system or network. Also enforces the time and memory limits.

mod clock;
mod log;
mod secrets;

pub use secrets::check_secret;

use super::{MEMORY_LIMIT, OUTPUT_LIMIT, bindings};
use crate::model::secret::SecretText;
use bytes::Bytes;
use log::LogBuffer;
use std::time::{Duration, Instant};
use wasmtime::{
    Engine, ResourceLimiter, Store, UpdateDeadline,
    component::{HasSelf, Linker, ResourceTable},
};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

/// Bounds the host memory that a guest can allocate through WASI resources.
const MAX_RESOURCE_HANDLES: usize = 1000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The error that aborts a guest when it exceeds a limit.
#[derive(Debug, thiserror::Error)]
pub enum LimitExceeded {
    #[error(
        "it ran or slept for longer than the limit of {seconds} second{plural}",
        plural = if *.seconds == 1 { "" } else { "s" }
    )]
    Time { seconds: u64 },
    #[error("it needed more memory than the limit of {} MiB", MEMORY_LIMIT >> 20)]
    Memory,
}

/// The data of one session's store.
pub struct HostState {
    time_limit: Duration,
    deadline: Instant,
    /// The total size of the guest's linear memories.
    pub memory_bytes: usize,
    pub log: LogBuffer,
    pub secrets: Vec<SecretText>,
    /// Each encoding of the request body that a signature may cover.
    pub request_bodies: Vec<Bytes>,
    /// Whether the guest has called `verify-hmac` with the key format `base64`.
    pub uses_base64_keys: bool,
    /// Created lazily, since most guests never call WASI.
    wasi: Option<Box<WasiState>>,
}

struct WasiState {
    context: WasiCtx,
    table: ResourceTable,
}

pub fn create_store(engine: &Engine, time_limit: Duration) -> Store<HostState> {
    let state = HostState {
        time_limit,
        deadline: Instant::now() + time_limit,
        memory_bytes: 0,
        log: LogBuffer::default(),
        secrets: Vec::new(),
        request_bodies: Vec::new(),
        uses_base64_keys: false,
        wasi: None,
    };
    let mut store = Store::new(engine, state);
    store.limiter(|state| state);
    store.set_hostcall_fuel(OUTPUT_LIMIT);
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|store| {
        store.data().check_deadline()?;
        Ok(UpdateDeadline::Continue(1))
    });
    store
}

pub fn create_linker(engine: &Engine) -> wasmtime::Result<Linker<HostState>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    bindings::log::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    bindings::secrets::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    clock::override_monotonic_clock(&mut linker)?;
    Ok(linker)
}

impl HostState {
    pub fn reset_deadline(&mut self) {
        self.deadline = Instant::now() + self.time_limit;
    }

    pub fn check_deadline(&self) -> wasmtime::Result<()> {
        if Instant::now() >= self.deadline {
            let seconds = self.time_limit.as_secs();
            return Err(LimitExceeded::Time { seconds }.into());
        }
        Ok(())
    }
}

impl ResourceLimiter for HostState {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let total_bytes = self.memory_bytes.saturating_add(desired - current);
        if total_bytes > MEMORY_LIMIT {
            // Unlike `Ok(false)`, an error traps, so the failure names the limit regardless of how
            // the guest handles a failed allocation.
            return Err(LimitExceeded::Memory.into());
        }
        self.memory_bytes = total_bytes;
        Ok(true)
    }

    fn table_growing(
        &mut self,
        _current: usize,
        _desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        // The pooling allocator limits the size of a table.
        Ok(true)
    }
}

impl WasiState {
    fn new(log: &LogBuffer) -> Self {
        let context = WasiCtx::builder()
            .stdout(log.clone())
            .stderr(log.clone())
            .max_random_size(MAX_RANDOM_BYTES)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_RESOURCE_HANDLES);
        Self { context, table }
    }
}

impl WasiView for HostState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let wasi = self
            .wasi
            .get_or_insert_with(|| Box::new(WasiState::new(&self.log)));
        WasiCtxView {
            ctx: &mut wasi.context,
            table: &mut wasi.table,
        }
    }
}
