//! Calls the exported functions of each world.

use super::{
    FamilyFacts, FamilyInput, OUTPUT_LIMIT, Plugin, PluginFailure, PluginFailureKind, SourceInput,
    SourceVerdict, TransformInput, TransformOutput, Usage,
    bindings::{family::Family, family_rules, source_rules, transform_rules, types},
    host::{self, HostState, LimitExceeded},
    output::{self, sanitize_reason},
    plugin::LinkedComponent,
};
use crate::model::{catalogue::WithheldPaths, message::Lifecycle};
use std::time::Instant;
use wasmtime::{Store, Trap};

/// The outer error is a trap or a host error. The inner error is returned by the plugin.
type GuestResult<T> = wasmtime::Result<Result<T, String>>;

/// One instance of a plugin, for one message.
pub struct Session<'a> {
    component: &'a LinkedComponent,
    store: Store<HostState>,
    /// Created by the first call to a family function, and reused by later ones.
    family_instance: Option<Family>,
}

impl<'a> Session<'a> {
    pub(super) fn new(plugin: &'a Plugin) -> Self {
        Self {
            component: &plugin.component,
            store: host::create_store(&plugin.engine, plugin.get_time_limit()),
            family_instance: None,
        }
    }

    /// Releases the instance, and returns the resources used since `started_at`.
    pub(super) fn into_usage(self, started_at: Instant) -> Usage {
        let memory = self.store.data().memory_bytes;
        let logs = self.store.data().log.to_text();
        // The reported time includes resetting the instance's memory.
        drop(self);
        Usage {
            time: started_at.elapsed(),
            memory,
            logs,
        }
    }

    pub fn check_config(&mut self, config: &str) -> Result<(), PluginFailure> {
        let config = &config.to_owned();
        self.call_guest(
            |Self {
                 component, store, ..
             }| match component {
                LinkedComponent::Family(component) => {
                    let instance = component.instantiate(&mut *store)?;
                    let guest = instance.postern_plugin_family_rules();
                    guest.call_check_config(store, config)
                }
                LinkedComponent::Transform(component) => {
                    let instance = component.instantiate(&mut *store)?;
                    let guest = instance.postern_plugin_transform_rules();
                    guest.call_check_config(store, config)
                }
                LinkedComponent::Source(component) => {
                    let instance = component.instantiate(&mut *store)?;
                    let guest = instance.postern_plugin_source_rules();
                    guest.call_check_config(store, config)
                }
            },
        )
    }

    /// Whether any call so far has verified an HMAC with secrets decoded from base64.
    pub fn uses_base64_keys(&self) -> bool {
        self.store.data().uses_base64_keys
    }

    pub fn admit_message(&mut self, input: FamilyInput) -> Result<FamilyFacts, PluginFailure> {
        let facts = self.call_family(input, |guest, store, message| {
            guest.call_admit(store, message)
        })?;
        output::convert_facts(facts)
    }

    pub fn shape_payload(
        &mut self,
        input: FamilyInput,
        withheld: &WithheldPaths,
    ) -> Result<String, PluginFailure> {
        let payload = self.call_family(input, |guest, store, message| {
            guest.call_shape(store, message, &withheld.paths)
        })?;
        output::check_shaped_payload(&payload, withheld)?;
        Ok(payload)
    }

    pub fn build_retraction(&mut self, input: FamilyInput) -> Result<String, PluginFailure> {
        let payload = self.call_family(input, |guest, store, message| {
            guest.call_retract(store, message)
        })?;
        output::check_json("the retraction", &payload)?;
        Ok(payload)
    }

    pub fn apply_transform(
        &mut self,
        input: TransformInput,
    ) -> Result<TransformOutput, PluginFailure> {
        let event = to_wit_event(input);
        let outcome = self.call_guest(|session| {
            let LinkedComponent::Transform(component) = session.component else {
                return Err(build_world_mismatch_error());
            };
            let instance = component.instantiate(&mut session.store)?;
            let guest = instance.postern_plugin_transform_rules();
            guest.call_apply(&mut session.store, &event)
        })?;
        output::convert_transform_outcome(outcome)
    }

    pub fn receive_request(&mut self, input: &SourceInput) -> Result<SourceVerdict, PluginFailure> {
        let state = self.store.data_mut();
        state.secrets = input.secrets.clone();
        state.request_bodies = vec![input.body.clone()];
        state.request_bodies.extend(input.compressed_body.clone());

        let request = to_wit_request(input);
        let verdict = self.call_guest(|session| {
            let LinkedComponent::Source(component) = session.component else {
                return Err(build_world_mismatch_error());
            };
            let instance = component.instantiate(&mut session.store)?;
            let guest = instance.postern_plugin_source_rules();
            guest.call_receive(&mut session.store, &request)
        })?;
        output::convert_verdict(verdict, input)
    }

    fn call_family<T>(
        &mut self,
        input: FamilyInput,
        call: impl FnOnce(
            &family_rules::Guest,
            &mut Store<HostState>,
            &family_rules::Message,
        ) -> GuestResult<T>,
    ) -> Result<T, PluginFailure> {
        let message = to_wit_message(input);
        self.call_guest(|session| {
            let LinkedComponent::Family(component) = session.component else {
                return Err(build_world_mismatch_error());
            };
            let instance = match session.family_instance.take() {
                Some(instance) => instance,
                None => component.instantiate(&mut session.store)?,
            };
            let instance = session.family_instance.insert(instance);
            let guest = instance.postern_plugin_family_rules();
            call(guest, &mut session.store, &message)
        })
    }

    /// Runs `call` with a new deadline. A result that is returned after the deadline is discarded.
    fn call_guest<T>(
        &mut self,
        call: impl FnOnce(&mut Self) -> GuestResult<T>,
    ) -> Result<T, PluginFailure> {
        self.store.data_mut().reset_deadline();
        let result = call(self).map_err(convert_runtime_error)?;
        self.store
            .data()
            .check_deadline()
            .map_err(convert_runtime_error)?;
        result.map_err(|reason| {
            PluginFailure::new(PluginFailureKind::Rejected, sanitize_reason(&reason))
        })
    }
}

fn build_world_mismatch_error() -> wasmtime::Error {
    wasmtime::Error::msg("it was built for another world")
}

fn convert_runtime_error(error: wasmtime::Error) -> PluginFailure {
    PluginFailure::from_message(describe_runtime_error(&error))
}

fn describe_runtime_error(error: &wasmtime::Error) -> String {
    if let Some(limit) = error.downcast_ref::<LimitExceeded>() {
        return limit.to_string();
    }
    if let Some(trap) = error.downcast_ref::<Trap>() {
        return match trap {
            Trap::StackOverflow => "it overflowed its stack, perhaps by endless recursion".into(),
            Trap::UnreachableCodeReached => {
                "it panicked or threw an exception (a trap); its log may say why".into()
            }
            _ => trap.to_string(),
        };
    }
    if error.is::<wasmtime_wasi::I32Exit>() {
        return "it exited instead of returning; its log may say why".into();
    }
    let message = format!("{error:#}");
    // `create_store` enforces `OUTPUT_LIMIT` as wasmtime's hostcall fuel.
    if message.contains("fuel") {
        return format!(
            "it returned more than the limit of {} MiB",
            OUTPUT_LIMIT >> 20
        );
    }
    sanitize_reason(&message)
}

fn to_wit_lifecycle(lifecycle: Lifecycle) -> types::Lifecycle {
    match lifecycle {
        Lifecycle::Provisional => types::Lifecycle::Provisional,
        Lifecycle::Final => types::Lifecycle::Final,
        Lifecycle::Retracted => types::Lifecycle::Retracted,
    }
}

fn to_wit_message(input: FamilyInput) -> family_rules::Message {
    family_rules::Message {
        event_type: input.event_type.into(),
        version: input.version,
        lifecycle: to_wit_lifecycle(input.lifecycle),
        payload: input.payload.into(),
        identifiers: input.identifiers.into(),
        config: input.config.into(),
    }
}

fn to_wit_event(input: TransformInput) -> transform_rules::Event {
    transform_rules::Event {
        id: input.id,
        event_type: input.event_type,
        version: input.version,
        timestamp: input.timestamp,
        source_id: input.source_id,
        lifecycle: to_wit_lifecycle(input.lifecycle),
        supersedes: input.supersedes,
        is_replay: input.is_replay,
        payload: input.payload,
        config: input.config,
    }
}

fn to_wit_request(input: &SourceInput) -> source_rules::Request {
    let headers = input.headers.iter().cloned();
    source_rules::Request {
        method: input.method.clone(),
        url: input.url.clone(),
        headers: headers
            .map(|(name, value)| types::Header { name, value })
            .collect(),
        body: input.body.to_vec(),
        now: input.now,
        config: input.config.clone(),
    }
}
