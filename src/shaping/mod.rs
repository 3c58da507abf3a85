//! Runs a tenant's plugins: its families when a message is ingested, and its families and
//! transforms again before an event is sent. Nothing here writes to the store.

mod admission;
mod prepared_message;
mod reshaping;
mod thin_form;

pub use admission::build_unknown_chain_error;
pub use prepared_message::{CompressedContent, PreparedMessage, RetractionTarget, ShapedPayload};
pub use reshaping::{TransformResult, build_content, is_transform_due};
pub use thin_form::ThinPayload;

use crate::{
    config_cache::TenantSnapshot,
    error::{Error, Result},
    model::{
        catalogue::{STANDARD_FAMILY, TypeRules},
        id::TenantId,
        message::Message,
        outcome::DeliveryOutcome,
        plugin::{Digest, PluginVersion, World},
    },
    sandbox::{self, FamilyInput, Plugin, PluginFailure, PluginFailureKind, Sandbox, Session},
    store::Store,
};
use bytes::Bytes;
use std::sync::Arc;

/// The outer error is the gateway's own and may be transient. The inner one is the plugin's and
/// would recur.
pub type PluginResult<T> = Result<Result<T, ShapingFailure>>;

/// A plugin gave no result.
pub struct ShapingFailure {
    /// For a publisher.
    pub error: Error,
    /// For the attempt of an event that is already recorded.
    pub outcome: DeliveryOutcome,
}

pub struct PluginOutput<T> {
    /// Of the component that ran.
    pub digest: Digest,
    pub value: T,
}

pub struct PluginCall<'a> {
    /// `name` or `name@version`.
    pub reference: &'a str,
    pub world: World,
    /// About how many bytes the plugin will read.
    pub cost_bytes: usize,
}

pub struct FamilyCall<'a> {
    pub message: &'a Message,
    pub rules: &'a Arc<TypeRules>,
    pub payload: &'a Bytes,
    /// About how many times the family will read `payload`.
    pub pass_count: usize,
}

pub struct Shaper {
    store: Arc<Store>,
    sandbox: Arc<Sandbox>,
}

impl Shaper {
    pub fn new(store: Arc<Store>, sandbox: Arc<Sandbox>) -> Self {
        Self { store, sandbox }
    }

    /// The compiled form of one of a tenant's plugins, or of a built-in one.
    pub async fn load_plugin(
        &self,
        tenant: TenantId,
        plugin: &PluginVersion,
    ) -> Result<Arc<Plugin>> {
        if let Some(loaded) = self.sandbox.get_loaded_plugin(plugin.digest) {
            return Ok(loaded);
        }
        let component = read_component(self.store.clone(), tenant, plugin.clone());
        self.sandbox.load_plugin(plugin.digest, component).await
    }

    /// Runs `invoke` on a fresh instance of the plugin.
    pub async fn run_plugin<T: Send + 'static>(
        &self,
        tenant: &TenantSnapshot,
        call: PluginCall<'_>,
        invoke: impl FnOnce(&mut Session) -> Result<T, PluginFailure> + Send + 'static,
    ) -> PluginResult<PluginOutput<T>> {
        let failure = match tenant.resolve_plugin(call.reference, call.world) {
            Ok(version) => {
                let plugin = self.load_plugin(tenant.id, version).await?;
                match self
                    .sandbox
                    .run_plugin(tenant.id, &plugin, call.cost_bytes, invoke)
                    .await
                {
                    Ok(value) => {
                        return Ok(Ok(PluginOutput {
                            digest: plugin.digest,
                            value,
                        }));
                    }
                    Err(failure) => failure,
                }
            }
            Err(reason) => PluginFailure::from_message(reason),
        };
        if failure.kind != PluginFailureKind::Rejected {
            metrics::counter!("postern_plugin_failures_total", "world" => call.world.to_string())
                .increment(1);
        }
        let error = failure.to_error(call.reference);
        if failure.kind == PluginFailureKind::Busy {
            return Err(error);
        }
        let outcome = DeliveryOutcome::from_plugin_failure(failure.to_snippet(call.reference));
        Ok(Err(ShapingFailure { error, outcome }))
    }

    /// Runs `invoke` on a fresh instance of the message's family.
    pub async fn run_family<T: Send + 'static>(
        &self,
        tenant: &TenantSnapshot,
        call: FamilyCall<'_>,
        invoke: impl FnOnce(&mut Session, FamilyInput) -> Result<T, PluginFailure> + Send + 'static,
    ) -> PluginResult<PluginOutput<T>> {
        let FamilyCall {
            message,
            rules,
            payload,
            pass_count,
        } = call;
        let plugin_call = PluginCall {
            reference: if message.details.uses_standard_family {
                STANDARD_FAMILY
            } else {
                &rules.plugin
            },
            world: World::Family,
            // Paths multiply the work, and a catalogue may have any number of them.
            cost_bytes: payload.len()
                * pass_count
                * (1 + rules.personal_fields.len() / 16 + rules.identifiers.len()),
        };
        let Message {
            version, lifecycle, ..
        } = *message;
        let event_type = message.event_type.clone();
        let rules = rules.clone();
        let payload = payload.clone();
        let invoke_with_input = move |session: &mut Session| {
            let input = FamilyInput {
                event_type: &event_type,
                version,
                lifecycle,
                payload: std::str::from_utf8(&payload).map_err(PluginFailure::from_message)?,
                identifiers: &rules.identifiers,
                config: &rules.config,
            };
            invoke(session, input)
        };
        self.run_plugin(tenant, plugin_call, invoke_with_input)
            .await
    }

    /// Asks a plugin whether it accepts `config`. The inner error is for the person who wrote that.
    pub async fn check_plugin_config(
        &self,
        tenant: &TenantSnapshot,
        reference: &str,
        world: World,
        config: String,
    ) -> Result<Result<(), String>> {
        if let Err(reason) = tenant.resolve_plugin(reference, world) {
            return Ok(Err(reason));
        }
        let call = PluginCall {
            reference,
            world,
            cost_bytes: config.len(),
        };
        let result = self
            .run_plugin(tenant, call, move |session| session.check_config(&config))
            .await?;
        Ok(result
            .map(drop)
            .map_err(|failure| failure.error.detail.clone()))
    }
}

async fn read_component(
    store: Arc<Store>,
    tenant: TenantId,
    plugin: PluginVersion,
) -> Result<Bytes> {
    if let Some(component) = sandbox::get_built_in_component(&plugin.name) {
        return Ok(component.into());
    }
    // It was deleted after the caller's snapshot was made, so a retry sees its replacement.
    store
        .acquire_reader()
        .await?
        .get_component(tenant, &plugin)
        .await?
        .ok_or_else(Error::new_overloaded)
}
