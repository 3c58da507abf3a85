//! Brings a recorded event's bytes up to date with its endpoint's consent and transform.

use super::{
    FamilyCall, PluginCall, ShapedPayload, Shaper, prepared_message::FamilyOutput,
    thin_form::shape_thin_payload,
};
use crate::{
    config_cache::TenantSnapshot,
    crypto::CompressedBytes,
    error::Result,
    model::{
        catalogue::WithheldPaths,
        endpoint::{Endpoint, Transform},
        event::{AppliedTransform, Event, EventFlags, EventKind, PayloadLocation, Shape},
        message::{BodySlot, RawBody},
        outcome::DeliveryOutcome,
        plugin::World,
        plugin_config::PluginConfig,
    },
    policy::envelope::{LoadedEvent, OutboundContent},
    sandbox::{FamilyInput, Session, TransformInput, TransformOutput},
    store::{StoreError, StoredBody},
    telemetry::LogError,
};
use bytes::Bytes;
use std::sync::Arc;

/// The outer error is the gateway's own. The inner one is the failed attempt to record.
type AttemptStep<T> = Result<Result<T, DeliveryOutcome>>;

pub enum TransformResult {
    /// With the body that the event now refers to, if the store does not have it yet.
    Send(Option<StoredBody>),
    Skip,
}

fn get_withheld_paths(
    tenant: &TenantSnapshot,
    endpoint: &Endpoint,
    loaded: &LoadedEvent,
) -> Arc<WithheldPaths> {
    tenant.get_withheld_paths(
        endpoint,
        &loaded.message.event_type,
        loaded.event.config_version,
    )
}

/// What is sent for an event whose shape is up to date.
pub fn build_content(
    tenant: &TenantSnapshot,
    endpoint: &Endpoint,
    loaded: &LoadedEvent,
) -> OutboundContent {
    loaded.build_content(endpoint, || get_withheld_paths(tenant, endpoint, loaded))
}

/// Whether the endpoint's transform has yet to run on `event`. `was_transformed` is from before any
/// reshaping.
pub fn is_transform_due(endpoint: &Endpoint, event: &Event, was_transformed: bool) -> bool {
    // An event that was sent before the transform was set keeps its bytes.
    let was_sent_untransformed = !was_transformed && event.flags.contains(EventFlags::FORMAT_FIXED);
    let is_exempt = event.kind == EventKind::Test || was_sent_untransformed;
    endpoint.transform.is_some() && !is_exempt && event.get_transform().is_none()
}

impl Shaper {
    /// Shapes the event if it has no shape, or one for another consent than its endpoint's. Returns
    /// the body that it then refers to, if the store does not have that yet.
    pub async fn update_shape(
        &self,
        tenant: &TenantSnapshot,
        endpoint: &Endpoint,
        loaded: &mut LoadedEvent,
    ) -> AttemptStep<Option<StoredBody>> {
        let withheld = get_withheld_paths(tenant, endpoint, loaded);
        if loaded
            .event
            .shape
            .as_ref()
            .is_some_and(|shape| shape.consent_id == withheld.id)
        {
            return Ok(Ok(None));
        }
        Ok(
            match Box::pin(self.shape_published_payload(tenant, withheld, loaded)).await? {
                Ok(shaped) => Ok(replace_shape(loaded, shaped)),
                Err(outcome) => Err(outcome),
            },
        )
    }

    /// From the published payload, since a family's rules need not give the same result when
    /// applied twice.
    async fn shape_published_payload(
        &self,
        tenant: &TenantSnapshot,
        withheld: Arc<WithheldPaths>,
        loaded: &LoadedEvent,
    ) -> AttemptStep<ShapedPayload> {
        let message = &loaded.message;
        let published = if *loaded.event.get_payload_location() == PayloadLocation::Published {
            loaded.payload.clone()
        } else {
            let mut reader = self.store.acquire_reader().await?;
            match reader.get_payload(tenant.id, message.id).await {
                Err(error @ StoreError::InvalidData(_)) => {
                    Err::<(), _>(error).log_error("load_message", Some(tenant.id));
                    return Ok(Err(DeliveryOutcome::from_unreadable_message()));
                }
                result => result?,
            }
        };
        if message.get_raw_body() == Some(RawBody::Opaque) {
            let shaped = ShapedPayload::from_opaque_body(tenant, &withheld, &published);
            return Ok(shaped.ok_or_else(DeliveryOutcome::from_unshapeable_payload));
        }
        if let Some(form) = message.details.thin_form {
            let shaped = shape_thin_payload(tenant, form, &published, &withheld);
            return Ok(shaped.ok_or_else(DeliveryOutcome::from_unshapeable_payload));
        }
        let consent_id = withheld.id;
        let rules = tenant.catalogue.get_rules(&message.event_type);
        let call = FamilyCall {
            message,
            rules: &rules,
            payload: &published,
            pass_count: 2,
        };
        let invoke = move |session: &mut Session, input: FamilyInput| {
            session.shape_payload(input, &withheld)
        };
        let output = match self.run_family(tenant, call, invoke).await? {
            Ok(output) => FamilyOutput {
                consent_id,
                family: output.digest,
                payload: output.value,
            },
            Err(failure) => return Ok(Err(failure.outcome)),
        };
        let current = loaded.event.shape.clone().map(|shape| ShapedPayload {
            shape,
            payload: loaded.payload.clone(),
        });
        Ok(Ok(ShapedPayload::new(
            tenant,
            output,
            &published,
            current.as_slice(),
        )))
    }

    /// Runs the endpoint's transform if it is due.
    pub async fn apply_transform(
        &self,
        tenant: &TenantSnapshot,
        endpoint: &Endpoint,
        loaded: &mut LoadedEvent,
        was_transformed: bool,
    ) -> AttemptStep<TransformResult> {
        let (Some(transform), true) = (
            &endpoint.transform,
            is_transform_due(endpoint, &loaded.event, was_transformed),
        ) else {
            return Ok(Ok(TransformResult::Send(None)));
        };
        let input = build_transform_input(transform, loaded);
        let call = PluginCall {
            reference: &transform.plugin,
            world: World::Transform,
            cost_bytes: input.payload.len() * (1 + input.config.len() / 64) + input.config.len(),
        };
        let output = match Box::pin(
            self.run_plugin(tenant, call, move |session| session.apply_transform(input)),
        )
        .await?
        {
            Ok(output) => output,
            Err(failure) => return Ok(Err(failure.outcome)),
        };
        loaded.transform_output = match output.value {
            TransformOutput::Skip => return Ok(Ok(TransformResult::Skip)),
            TransformOutput::Keep => None,
            TransformOutput::Rewrite { rewrite, body } => Some(rewrite.encode_with_body(&body)),
        };
        let new_body = (loaded.transform_output.clone())
            .map(|content| build_body(&loaded.event, BodySlot::generate_unique(), content));
        if let Some(shape) = &mut loaded.event.shape {
            let output_slot = new_body.as_ref().map(|body| body.slot);
            shape.transform = Some(AppliedTransform {
                plugin: output.digest,
                output_slot,
            });
        }
        Ok(Ok(TransformResult::Send(new_body)))
    }
}

fn build_body(event: &Event, slot: BodySlot, content: Bytes) -> StoredBody {
    StoredBody {
        tenant: event.tenant,
        message: event.message,
        slot,
        content: CompressedBytes::new(content),
    }
}

/// Returns the body that the new shape refers to, if the store does not have it yet.
fn replace_shape(loaded: &mut LoadedEvent, shaped: ShapedPayload) -> Option<StoredBody> {
    let ShapedPayload { mut shape, payload } = shaped;
    let mut new_body = None;
    match &loaded.event.shape {
        // Nothing more was removed, so the same bytes are sent as before.
        Some(old)
            if old.location == shape.location && old.consent_id != Shape::INVALID_CONSENT_ID =>
        {
            shape.transform = old.transform;
        }
        _ => {
            let slot = shape.location.get_slot();
            new_body = slot.map(|slot| build_body(&loaded.event, slot, payload.clone()));
        }
    }
    if shape.transform.is_none() {
        loaded.transform_output = None;
    }
    loaded.event.shape = Some(shape);
    loaded.payload = payload;
    new_body
}

fn build_transform_input(transform: &Transform, loaded: &LoadedEvent) -> TransformInput {
    let LoadedEvent { event, message, .. } = loaded;
    TransformInput {
        id: event.id.to_string(),
        event_type: message.event_type.clone(),
        version: message.version,
        timestamp: message.get_timestamp().to_string(),
        source_id: message.get_source_id(),
        lifecycle: message.lifecycle,
        supersedes: event.supersedes.map(|id| id.to_string()),
        is_replay: event.kind == EventKind::Replay,
        payload: String::from_utf8_lossy(&loaded.get_json_payload()).into_owned(),
        config: PluginConfig::to_text(transform.config.as_ref()),
    }
}
