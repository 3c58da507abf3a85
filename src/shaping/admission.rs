//! Admission: a message's family reports its facts, and shapes its payload once for each consent.

use super::{
    FamilyCall, PluginResult, PreparedMessage, ShapedPayload, Shaper, ShapingFailure,
    prepared_message::{FamilyOutput, RetractionTarget},
};
use crate::{
    config_cache::TenantSnapshot,
    crypto::DataKey,
    error::{Error, ErrorCode, Result},
    model::{
        catalogue::{TypeRules, WithheldPaths},
        chain::{Block, BlockNumber, ChainId},
        deduplication::DeduplicationKey,
        id::TenantId,
        message::{Lifecycle, RawBody, Withdrawal, compute_fingerprint},
        outcome::DeliveryOutcome,
        plugin::Digest,
    },
    platform::threads::run_cpu_bound,
    policy::consent::compute_withheld_paths,
    sandbox::{ChainPosition, FamilyFacts, FamilyInput, PluginFailure, Session},
};
use std::sync::Arc;

/// Checking one personal field for one endpoint takes about as long as reading this much of a
/// payload.
const GRANT_COST_BYTES: usize = 256;

struct Admission {
    facts: FamilyFacts,
    retraction_targets: Vec<RetractionTarget>,
    /// By consent id.
    payloads: Vec<(i64, String)>,
}

pub fn build_unknown_chain_error(chain: ChainId) -> Error {
    let detail = format!(
        "chain {chain} is not an enabled network of the catalogue: add it to `networks`, or \
         enable it"
    );
    Error::new(ErrorCode::ChainNotAvailable, detail)
}

impl Shaper {
    /// Fills in what the family reports. After a failure `prepared` is unchanged. `source_id` is
    /// the publisher's own `sourceId`.
    pub async fn admit_message(
        &self,
        tenant: &TenantSnapshot,
        prepared: &mut PreparedMessage,
        source_id: Option<&str>,
    ) -> PluginResult<()> {
        let fat_endpoint_count = prepared
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.record.consent.is_some())
            .count();
        let consent_cost =
            fat_endpoint_count * prepared.rules.personal_fields.len() * GRANT_COST_BYTES;
        let consents = run_cpu_bound(consent_cost, || list_distinct_consents(tenant, prepared));
        if prepared.message.get_raw_body() == Some(RawBody::Opaque) {
            let shapes = consents.iter().filter_map(|withheld| {
                ShapedPayload::from_opaque_body(tenant, withheld, &prepared.payload)
            });
            prepared.shapes = shapes.collect();
            prepared.failure = Some(DeliveryOutcome::from_unshapeable_payload());
            return Ok(Ok(()));
        }

        let call = FamilyCall {
            message: &prepared.message,
            rules: &prepared.rules,
            payload: &prepared.payload,
            pass_count: 1 + consents.len(),
        };
        let hasher = CorrelationHasher::new(tenant);
        let rules = prepared.rules.clone();
        let invoke = move |session: &mut Session, input: FamilyInput| {
            invoke_family(session, input, &hasher, &rules, &consents)
        };
        let output = match self.run_family(tenant, call, invoke).await? {
            Ok(output) => output,
            Err(failure) => return Ok(Err(failure)),
        };
        let Admission {
            mut facts,
            retraction_targets,
            payloads,
        } = output.value;
        if let Some(position) = facts.chain.take()
            && let Err(error) = apply_chain_position(tenant, prepared, position)
        {
            return Ok(Err(ShapingFailure {
                outcome: DeliveryOutcome::from_plugin_failure(&error.detail),
                error,
            }));
        }
        for (consent_id, payload) in payloads {
            let family_output = FamilyOutput {
                consent_id,
                family: output.digest,
                payload,
            };
            let shaped =
                ShapedPayload::new(tenant, family_output, &prepared.payload, &prepared.shapes);
            prepared.shapes.push(shaped);
        }
        prepared.retraction_targets = retraction_targets;
        apply_facts(tenant, prepared, facts, source_id);
        Ok(Ok(()))
    }
}

fn list_distinct_consents(
    tenant: &TenantSnapshot,
    prepared: &PreparedMessage,
) -> Vec<Arc<WithheldPaths>> {
    let PreparedMessage {
        message,
        rules,
        endpoints,
        ..
    } = prepared;
    let consents = endpoints
        .iter()
        .map(|endpoint| endpoint.record.consent.as_ref());
    // A retraction's endpoints are known only in the commit. It is shaped thin here, and otherwise
    // before it is sent.
    let thin_consent = (!rules.retracts.is_empty()).then_some(None);
    let mut distinct: Vec<Arc<WithheldPaths>> = Vec::new();
    for consent in consents.chain(thin_consent) {
        let withheld = compute_withheld_paths(
            &tenant.catalogue,
            rules,
            &message.event_type,
            consent,
            tenant.version,
        );
        if distinct.iter().all(|other| other.id != withheld.id) {
            distinct.push(withheld);
        }
    }
    distinct
}

struct CorrelationHasher {
    tenant: TenantId,
    data_key: Arc<DataKey>,
}

impl CorrelationHasher {
    fn new(tenant: &TenantSnapshot) -> Self {
        Self {
            tenant: tenant.id,
            data_key: tenant.data_key.clone(),
        }
    }

    fn hash_key(&self, key: &str) -> Digest {
        let digest = Digest::hash_bytes(format!("{} {key}", self.tenant.0));
        self.data_key.hash_correlation(digest)
    }
}

fn invoke_family(
    session: &mut Session,
    input: FamilyInput,
    hasher: &CorrelationHasher,
    rules: &TypeRules,
    consents: &[Arc<WithheldPaths>],
) -> Result<Admission, PluginFailure> {
    // A retraction is admitted once for each different list of identifiers among the types that it
    // retracts.
    let identifiers = rules
        .retracts
        .first()
        .map_or(input.identifiers, |retracted| &retracted.identifiers);
    let facts = session.admit_message(FamilyInput {
        identifiers,
        ..input
    })?;
    let mut retraction_targets = Vec::new();
    for retracted in &rules.retracts {
        let correlation_key = if retracted.identifiers == identifiers {
            facts.correlation_key.clone()
        } else {
            session
                .admit_message(FamilyInput {
                    identifiers: &retracted.identifiers,
                    ..input
                })?
                .correlation_key
        };
        if let Some(key) = correlation_key {
            let correlation = hasher.hash_key(&key);
            retraction_targets.push(RetractionTarget {
                type_pattern: retracted.pattern.clone(),
                correlation,
            });
        }
    }
    let mut payloads = Vec::with_capacity(consents.len());
    let mut added_bytes = 0;
    for withheld in consents {
        let payload = session.shape_payload(input, withheld)?;
        added_bytes += payload.len().saturating_sub(input.payload.len());
        PluginFailure::check_growth(added_bytes)?;
        payloads.push((withheld.id, payload));
    }
    Ok(Admission {
        facts,
        retraction_targets,
        payloads,
    })
}

fn apply_chain_position(
    tenant: &TenantSnapshot,
    prepared: &mut PreparedMessage,
    position: ChainPosition,
) -> Result<()> {
    let chain = ChainId(position.chain_id);
    if !tenant.catalogue.is_network_enabled(chain) {
        return Err(build_unknown_chain_error(chain));
    }
    let message = &mut prepared.message;
    if message.lifecycle != Lifecycle::Retracted {
        let Some(event_type) = prepared.rules.retracted_by.clone() else {
            let detail = format!(
                "no type retracts `{}`, so a reorganisation could not withdraw it: list it in a \
                 type's `retracts`",
                message.event_type
            );
            return Err(Error::new(ErrorCode::CatalogueInvalid, detail));
        };
        message.details.withdrawal = Some(Withdrawal {
            event_type,
            payload: position.bare_retraction,
        });
    }
    message.block = Some(Block {
        chain,
        number: BlockNumber(position.block_number),
        hash: position.block_hash,
    });
    Ok(())
}

fn apply_facts(
    tenant: &TenantSnapshot,
    prepared: &mut PreparedMessage,
    facts: FamilyFacts,
    source_id: Option<&str>,
) {
    let message = &mut prepared.message;
    message.correlation = match facts.correlation_key {
        Some(key) if message.lifecycle != Lifecycle::Retracted => {
            Some(CorrelationHasher::new(tenant).hash_key(&key))
        }
        _ => None,
    };
    if !message.is_from_source() {
        let fact = source_id.or(facts.source_id.as_deref());
        message.deduplication_key = fact
            .map(|fact| DeduplicationKey::from_fact(&message.event_type, message.version, fact));
    }
    if message.details.ordering_key.is_none() {
        message.details.ordering_key = facts.ordering_key;
    }
    message.details.fingerprint = facts
        .fingerprint
        .map(|json| run_cpu_bound(json.len(), || compute_fingerprint(json.as_bytes())));
}
