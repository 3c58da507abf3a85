//! WASI's monotonic clock, with each timer capped at the call's deadline, because an epoch change
//! does not interrupt a sleeping guest.

use super::HostState;
use crate::sandbox::engine::EPOCH_INTERVAL;
use std::time::Instant;
use wasmtime::{
    StoreContextMut,
    component::{Linker, Resource},
};
use wasmtime_wasi::{
    clocks::WasiClocksView,
    p2::{DynPollable, bindings::clocks::monotonic_clock::Host as _},
};

const INTERFACE_NAME: &str = "wasi:clocks/monotonic-clock@0.2.12";

type Context<'a> = StoreContextMut<'a, HostState>;

pub fn override_monotonic_clock(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    let mut clock = linker.allow_shadowing(true).instance(INTERFACE_NAME)?;
    clock.func_wrap("now", |mut store: Context, ()| {
        Ok((store.data_mut().clocks().now()?,))
    })?;
    clock.func_wrap("resolution", |mut store: Context, ()| {
        Ok((store.data_mut().clocks().resolution()?,))
    })?;
    clock.func_wrap(
        "subscribe-duration",
        |mut store: Context, (duration_nanos,): (u64,)| {
            Ok((create_timer(store.data_mut(), duration_nanos)?,))
        },
    )?;
    clock.func_wrap(
        "subscribe-instant",
        |mut store: Context, (instant_nanos,): (u64,)| {
            let now_nanos = store.data_mut().clocks().now()?;
            let duration_nanos = instant_nanos.saturating_sub(now_nanos);
            Ok((create_timer(store.data_mut(), duration_nanos)?,))
        },
    )?;
    Ok(())
}

fn create_timer(
    state: &mut HostState,
    duration_nanos: u64,
) -> wasmtime::Result<Resource<DynPollable>> {
    let latest_wakeup = state.deadline + EPOCH_INTERVAL;
    let max_duration = latest_wakeup.saturating_duration_since(Instant::now());
    let capped_nanos = duration_nanos.min(max_duration.as_nanos() as u64);
    state.clocks().subscribe_duration(capped_nanos)
}
