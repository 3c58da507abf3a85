//! A compiled plugin, and running it on the current thread.

use super::{
    PluginFailure, Session, TIME_LIMIT,
    bindings::{family::FamilyPre, source::SourcePre, transform::TransformPre},
    host::HostState,
};
use crate::model::plugin::{Digest, World};
use std::time::{Duration, Instant};

/// A built-in plugin runs in time linear in its input, so only CPU contention makes it slow. That
/// must not fail a large webhook whose provider never retries.
const BUILT_IN_TIME_LIMIT: Duration = Duration::from_secs(10);

/// A compiled component.
pub struct Plugin {
    pub digest: Digest,
    pub world: World,
    pub(super) is_built_in: bool,
    pub(super) engine: wasmtime::Engine,
    pub(super) component: LinkedComponent,
}

/// A component whose imports are resolved and whose exports are type-checked against its world.
pub(super) enum LinkedComponent {
    Family(FamilyPre<HostState>),
    Transform(TransformPre<HostState>),
    Source(SourcePre<HostState>),
}

/// The result of the calls of one session, and the resources that they used.
pub struct PluginRun<T> {
    pub result: Result<T, PluginFailure>,
    pub usage: Usage,
}

#[derive(Debug, Default)]
pub struct Usage {
    pub time: Duration,
    /// Linear memory, in bytes.
    pub memory: usize,
    pub logs: String,
}

impl Plugin {
    /// Returns the maximum duration of one call.
    pub fn get_time_limit(&self) -> Duration {
        if self.is_built_in {
            BUILT_IN_TIME_LIMIT
        } else {
            TIME_LIMIT
        }
    }

    /// Runs `calls` on a new instance, on the current thread. A guest that imports WASI may block
    /// the thread.
    pub fn run_blocking<T>(
        &self,
        calls: impl FnOnce(&mut Session) -> Result<T, PluginFailure>,
    ) -> PluginRun<T> {
        let started_at = Instant::now();
        let mut session = Session::new(self);
        let mut result = calls(&mut session);
        let usage = session.into_usage(started_at);
        if let Err(failure) = &mut result {
            failure.logs.clone_from(&usage.logs);
        }
        PluginRun { result, usage }
    }
}
