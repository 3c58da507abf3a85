//! Creates the wasmtime engine, with a memory pool that fits the process's address space.

use super::{MEMORY_LIMIT, concurrency::PluginConcurrencyLimiter};
use anyhow::Context;
use std::{io, thread, time::Duration};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

/// How often a running guest is interrupted to check its deadline.
pub(super) const EPOCH_INTERVAL: Duration = Duration::from_millis(50);

const MAX_MEMORIES_PER_COMPONENT: u32 = 2;
/// wasmtime's default reservation and guard. No 32-bit address can exceed it, so guest code needs
/// no bounds checks.
const FULL_SLOT_BYTES: u64 = (4 << 30) + (32 << 20);
const COMPACT_GUARD_BYTES: u64 = 1 << 20;
const COMPACT_SLOT_BYTES: u64 = MEMORY_LIMIT as u64 + COMPACT_GUARD_BYTES;
/// Assumed if the kernel rejects the full reservation although `RLIMIT_AS` allows it, as with
/// 39-bit addresses.
const FALLBACK_ADDRESS_SPACE_BYTES: u64 = 64 << 30;

#[derive(Debug)]
struct PoolLayout {
    /// Whether a memory reserves only `MEMORY_LIMIT`, at the cost of a bounds check on each access.
    is_compact: bool,
    /// The number of cores that the limits on concurrent calls are computed from.
    concurrency_core_count: usize,
    instance_count: u32,
    memory_count: u32,
}

pub(super) struct SizedEngine {
    pub engine: Engine,
    /// Admits no more calls than the engine's pool can hold.
    pub limiter: PluginConcurrencyLimiter,
}

pub(super) fn create_engine() -> anyhow::Result<SizedEngine> {
    let core_count = thread::available_parallelism().map_or(2, usize::from);
    let address_space_bytes = get_address_space_limit();
    if let Ok(engine) = build_engine(&plan_layout(core_count, address_space_bytes)) {
        return Ok(engine);
    }
    let fallback_bytes = address_space_bytes.min(FALLBACK_ADDRESS_SPACE_BYTES);
    build_engine(&plan_layout(core_count, fallback_bytes))
        .context("cannot reserve address space for plugins: raise RLIMIT_AS (`ulimit -v`)")
}

/// Increments the epoch every `EPOCH_INTERVAL`, until `engine` is dropped.
pub(super) fn spawn_epoch_thread(engine: &Engine) -> io::Result<()> {
    let weak_engine = engine.weak();
    let thread = thread::Builder::new().name("plugin-clock".into());
    thread.spawn(move || {
        while let Some(engine) = weak_engine.upgrade() {
            engine.increment_epoch();
            drop(engine);
            thread::sleep(EPOCH_INTERVAL);
        }
    })?;
    Ok(())
}

fn get_address_space_limit() -> u64 {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the call only writes the struct that it is given.
        if unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) } == 0 {
            return limit.rlim_cur;
        }
    }
    u64::MAX
}

fn plan_layout(core_count: usize, address_space_bytes: u64) -> PoolLayout {
    // The rest is for the heap, thread stacks and compiled code.
    let pool_bytes = address_space_bytes / 4 * 3;
    // Built-in plugins also run on the runtime's own threads, without a `CallPermit`. Each has one
    // memory.
    let inline_call_count = core_count as u32 + 1;
    let count_limited_calls =
        |core_count| PluginConcurrencyLimiter::new(core_count).count_available_permits() as u32;
    let instance_count = count_limited_calls(core_count) + inline_call_count;
    let memory_count = instance_count * MAX_MEMORIES_PER_COMPONENT;
    if u64::from(memory_count) * FULL_SLOT_BYTES <= pool_bytes {
        return PoolLayout {
            is_compact: false,
            concurrency_core_count: core_count,
            instance_count,
            memory_count,
        };
    }
    let memory_count = (pool_bytes / COMPACT_SLOT_BYTES).clamp(1, memory_count.into()) as u32;
    let fits_pool = |count: &usize| {
        count_limited_calls(*count) * MAX_MEMORIES_PER_COMPONENT + inline_call_count <= memory_count
    };
    let concurrency_core_count = (1..=core_count).rev().find(fits_pool).unwrap_or(1);
    PoolLayout {
        is_compact: true,
        concurrency_core_count,
        instance_count,
        memory_count,
    }
}

fn build_engine(layout: &PoolLayout) -> anyhow::Result<SizedEngine> {
    // These limits fit the components that the Python and JavaScript toolchains produce.
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(layout.instance_count)
        .total_core_instances(layout.instance_count * 16)
        .total_memories(layout.memory_count)
        .total_tables(layout.instance_count * 2);
    pool.max_core_instances_per_component(16)
        .max_memories_per_component(MAX_MEMORIES_PER_COMPONENT)
        .max_tables_per_component(2)
        .total_stacks(0);
    pool.table_elements(20_000)
        .max_component_instance_size(1 << 20)
        .max_memory_size(MEMORY_LIMIT)
        .max_unused_warm_slots(8);
    // Resetting the pages that a call touched is cheaper than unmapping them, if the kernel can
    // report which pages are dirty.
    let resident_bytes = if PoolingAllocationConfig::is_pagemap_scan_available() {
        2 << 20
    } else {
        0
    };
    pool.pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(resident_bytes)
        .table_keep_resident(64 << 10);

    let mut config = Config::new();
    config
        .allocation_strategy(pool)
        .epoch_interruption(true)
        .wasm_backtrace_max_frames(None);
    if layout.is_compact {
        // If a memory cannot move, each bounds check compares with a constant.
        config
            .memory_reservation(MEMORY_LIMIT as u64)
            .memory_guard_size(COMPACT_GUARD_BYTES)
            .memory_may_move(false);
    }
    Ok(SizedEngine {
        engine: Engine::new(&config)?,
        limiter: PluginConcurrencyLimiter::new(layout.concurrency_core_count),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_fits_64_gib_and_holds_every_concurrent_call() {
        for core_count in [1, 2, 8, 32, 64, 96] {
            let layout = plan_layout(core_count, 64 << 30);
            let required_memory_count =
                PluginConcurrencyLimiter::new(layout.concurrency_core_count)
                    .count_available_permits()
                    * 2
                    + core_count;
            assert!(
                layout.is_compact && layout.memory_count as usize > required_memory_count,
                "{layout:?}"
            );
        }
        assert!(
            u64::from(plan_layout(512, 64 << 30).memory_count) * COMPACT_SLOT_BYTES <= 48 << 30
        );
    }

    #[test]
    fn unlimited_address_space_needs_no_bounds_checks() {
        let layout = plan_layout(256, u64::MAX);
        assert!(
            !layout.is_compact && layout.concurrency_core_count == 256,
            "{layout:?}"
        );
    }
}
