//! Makes the thin form that replaces a stored payload in an erasure, and shapes that form later.
//! A family's rules need not be idempotent, so they are applied only to a published payload.

use super::{FamilyCall, ShapedPayload, Shaper, prepared_message::FamilyOutput};
use crate::{
    config_cache::TenantSnapshot,
    crypto::CompressedBytes,
    error::Result,
    model::{
        catalogue::WithheldPaths,
        erasure::ThinForm,
        message::{Message, RawBody},
    },
    platform::threads::run_cpu_bound,
    sandbox::{FamilyInput, Session},
};
use bytes::Bytes;
use std::sync::Arc;

pub struct ThinPayload {
    pub payload: Bytes,
    /// `payload` as it is stored, computed before the tenant's lock is taken.
    pub compressed: CompressedBytes,
    pub form: ThinForm,
    pub withheld: Arc<WithheldPaths>,
}

impl Shaper {
    /// Returns `None` if the message's family fails or `payload` is not JSON.
    pub async fn build_thin_payload(
        &self,
        tenant: &TenantSnapshot,
        message: &Message,
        payload: &Bytes,
    ) -> Result<Option<ThinPayload>> {
        if message.get_raw_body() == Some(RawBody::Opaque) {
            return Ok(None);
        }
        let rules = tenant.catalogue.get_rules(&message.event_type);
        let output = if let Some(form) = message.details.thin_form {
            strip_thin_payload(form, payload, &rules.thin)
        } else {
            let call = FamilyCall {
                message,
                rules: &rules,
                payload,
                pass_count: 2,
            };
            let withheld = rules.thin.clone();
            let invoke = move |session: &mut Session, input: FamilyInput| {
                session.shape_payload(input, &withheld)
            };
            let output = self.run_family(tenant, call, invoke).await?.ok();
            output.map(|output| FamilyOutput {
                consent_id: rules.thin.id,
                family: output.digest,
                payload: output.value,
            })
        };
        Ok(output.map(|output| ThinPayload {
            compressed: CompressedBytes::new(output.payload.clone()),
            payload: output.payload.into(),
            form: ThinForm {
                family: output.family,
                consent_id: output.consent_id,
            },
            withheld: rules.thin.clone(),
        }))
    }
}

/// Shapes a stored thin form for an endpoint. Returns `None` if `payload` is not JSON.
pub(super) fn shape_thin_payload(
    tenant: &TenantSnapshot,
    form: ThinForm,
    payload: &Bytes,
    withheld: &WithheldPaths,
) -> Option<ShapedPayload> {
    let output = strip_thin_payload(form, payload, withheld)?;
    Some(ShapedPayload::new(tenant, output, payload, &[]))
}

/// Removes the fields of `withheld` that were not personal when `form` was made.
fn strip_thin_payload(
    form: ThinForm,
    payload: &[u8],
    withheld: &WithheldPaths,
) -> Option<FamilyOutput> {
    let json = std::str::from_utf8(payload).ok()?;
    let cost_bytes = json.len() * (1 + withheld.paths.len() / 16);
    let stripped = run_cpu_bound(cost_bytes, || withheld.matcher.strip(json)).ok()?;
    Some(FamilyOutput {
        consent_id: withheld.id,
        family: form.family,
        payload: stripped.into_owned(),
    })
}
