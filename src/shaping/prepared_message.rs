//! A message with everything that can be computed before the tenant's lock is taken.

use crate::{
    config_cache::TenantSnapshot,
    crypto::CompressedBytes,
    model::{
        catalogue::{TypeRules, WithheldPaths},
        endpoint::Endpoint,
        event::{PayloadLocation, Shape},
        message::{BodySlot, Message, MessageDetails},
        outcome::DeliveryOutcome,
        payload_ranges::PayloadRanges,
        plugin::Digest,
    },
    platform::threads::run_cpu_bound,
    policy::routing::RoutingTable,
};
use bytes::Bytes;
use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

#[derive(Clone)]
pub struct PreparedMessage {
    pub message: Message,
    pub payload: Bytes,
    /// The provider's bytes, if they are not the payload.
    pub raw_body: Option<Bytes>,
    pub rules: Arc<TypeRules>,
    /// Empty unless it is a retraction.
    pub retraction_targets: Vec<RetractionTarget>,
    pub endpoints: Vec<Arc<Endpoint>>,
    /// One for each different consent.
    pub shapes: Vec<ShapedPayload>,
    /// Why a consent has no shape. Its endpoints' events are recorded as dead letters.
    pub failure: Option<DeliveryOutcome>,
    compressed: OnceLock<CompressedContent>,
}

/// What is stored of a message's content.
#[derive(Clone)]
pub struct CompressedContent {
    pub payload: CompressedBytes,
    pub bodies: BTreeMap<BodySlot, CompressedBytes>,
}

/// How a retraction finds the message that it retracts.
#[derive(Clone)]
pub struct RetractionTarget {
    pub type_pattern: String,
    pub correlation: Digest,
}

#[derive(Clone)]
pub struct ShapedPayload {
    pub shape: Shape,
    pub payload: Bytes,
}

impl PreparedMessage {
    /// Finds the message's rules and endpoints. [`super::Shaper::admit_message`] fills in the rest.
    pub fn route_message(
        tenant: &TenantSnapshot,
        event_type: &str,
        details: MessageDetails,
        payload: Bytes,
    ) -> Self {
        let TenantSnapshot {
            catalogue, routes, ..
        } = tenant;
        let rules = run_cpu_bound(catalogue.estimate_lookup_cost(event_type), || {
            catalogue.get_rules(event_type)
        });
        let message = Message::new(event_type.into(), &rules, details);
        let search_cost = RoutingTable::estimate_search_cost(&message, &rules);
        let candidates = run_cpu_bound(search_cost, || routes.find_candidates(&message, &rules));
        let selection_cost = routes.estimate_selection_cost(&candidates, &rules);
        let endpoints = run_cpu_bound(selection_cost, || {
            routes.select_endpoints(candidates, &message, &rules)
        });
        Self {
            message,
            payload,
            raw_body: None,
            rules,
            retraction_targets: Vec::new(),
            endpoints,
            shapes: Vec::new(),
            failure: None,
            compressed: OnceLock::new(),
        }
    }

    /// Only the first call does the work. Make it once the message is admitted, and before the
    /// tenant's lock is taken.
    pub fn compress_content(&self) -> &CompressedContent {
        self.compressed.get_or_init(|| {
            let mut bodies = BTreeMap::new();
            for shaped in &self.shapes {
                // Equal payloads share a slot.
                if let Some(slot) = shaped.shape.location.get_slot() {
                    let compress = || CompressedBytes::new(shaped.payload.clone());
                    bodies.entry(slot).or_insert_with(compress);
                }
            }
            if let Some(body) = &self.raw_body {
                bodies.insert(BodySlot::RAW, CompressedBytes::new(body.clone()));
            }
            CompressedContent {
                payload: CompressedBytes::new(self.payload.clone()),
                bodies,
            }
        })
    }

    /// The bytes that its family added in shaping it.
    pub fn count_added_bytes(&self) -> usize {
        self.shapes
            .iter()
            .map(|shaped| shaped.payload.len().saturating_sub(self.payload.len()))
            .sum()
    }
}

/// A family's result for one consent.
pub(super) struct FamilyOutput {
    pub consent_id: i64,
    pub family: Digest,
    pub payload: String,
}

impl ShapedPayload {
    /// A payload that equals one of `others` shares its slot. The published one and ranges of it
    /// need none.
    pub(super) fn new(
        tenant: &TenantSnapshot,
        output: FamilyOutput,
        published: &Bytes,
        others: &[Self],
    ) -> Self {
        let (location, payload) = if *published == output.payload {
            (PayloadLocation::Published, published.clone())
        } else if let Some(other) = others.iter().find(|other| other.payload == output.payload) {
            (other.shape.location.clone(), other.payload.clone())
        } else if let Some(ranges) =
            PayloadRanges::find_ranges(published, output.payload.as_bytes())
        {
            (PayloadLocation::Ranges(ranges), output.payload.into())
        } else {
            (
                PayloadLocation::Stored(BodySlot::generate_unique()),
                output.payload.into(),
            )
        };
        let shape = Shape {
            consent_id: output.consent_id,
            location,
            catalogue_version: tenant.catalogue.version,
            family: Some(output.family),
            transform: None,
        };
        Self { shape, payload }
    }

    /// A body that is not JSON is sent whole or not at all: `None` if anything is `withheld`.
    pub(super) fn from_opaque_body(
        tenant: &TenantSnapshot,
        withheld: &WithheldPaths,
        body: &Bytes,
    ) -> Option<Self> {
        let shape = Shape {
            consent_id: withheld.id,
            location: PayloadLocation::Published,
            catalogue_version: tenant.catalogue.version,
            family: None,
            transform: None,
        };
        withheld.paths.is_empty().then(|| Self {
            shape,
            payload: body.clone(),
        })
    }
}
