//! Brings a claimed event's bytes up to date with its endpoint's configuration, and says what must
//! be stored before it is sent.

use super::scheduler::{PrepareRequest, PrepareResult};
use crate::{
    config_cache::TenantSnapshot,
    error::Result,
    model::{
        endpoint::Endpoint, event::EventKind, id::AttemptId, message::RawBody, plugin::Digest,
    },
    platform::clock::Clock,
    policy::envelope::LoadedEvent,
    shaping::{PreparedMessage, Shaper, TransformResult, build_content},
    write::{PendingAttempt, Preparation, TransactionManager, complete_admission},
};
use std::sync::Arc;

pub struct EventPreparer {
    pub clock: Arc<Clock>,
    pub shaper: Arc<Shaper>,
    pub transactions: Arc<TransactionManager>,
}

/// A source's message is stored even if its family fails, and then lacks its ordering key,
/// correlation and block.
fn needs_readmission(loaded: &LoadedEvent) -> bool {
    let is_json_from_source = loaded
        .message
        .get_raw_body()
        .is_some_and(|body| body != RawBody::Opaque);
    loaded.event.shape.is_none() && is_json_from_source && !loaded.message.has_family_facts()
}

impl EventPreparer {
    pub(super) async fn prepare_event(
        &self,
        tenant: &TenantSnapshot,
        endpoint: &Endpoint,
        request: PrepareRequest,
    ) -> Result<PrepareResult> {
        let PrepareRequest {
            mut loaded,
            stored_attempt,
        } = request;
        if needs_readmission(&loaded)
            && let Some(result) = Box::pin(self.readmit_message(tenant, &loaded)).await?
        {
            return Ok(result);
        }
        let stored_shape = loaded.event.shape.clone();
        let was_transformed = loaded.event.get_transform().is_some();
        let shaped_body = match self
            .shaper
            .update_shape(tenant, endpoint, &mut loaded)
            .await?
        {
            Ok(body) => body,
            Err(outcome) => return Ok(PrepareResult::Fail(outcome)),
        };
        let transformed_body = match self
            .shaper
            .apply_transform(tenant, endpoint, &mut loaded, was_transformed)
            .await?
        {
            Ok(TransformResult::Send(body)) => body,
            Ok(TransformResult::Skip) => return Ok(PrepareResult::Skip),
            Err(outcome) => return Ok(PrepareResult::Fail(outcome)),
        };

        let needs_receipt =
            endpoint.counter_signed_receipts && loaded.event.kind != EventKind::Test;
        if loaded.event.shape == stored_shape {
            if !needs_receipt {
                return Ok(PrepareResult::Ready {
                    stored_attempt: None,
                });
            }
            if stored_attempt.is_some() {
                return Ok(PrepareResult::Ready { stored_attempt });
            }
        }
        let preparation = Preparation {
            shape: loaded.event.shape.clone(),
            bodies: shaped_body.into_iter().chain(transformed_body).collect(),
            attempt: needs_receipt.then(|| PendingAttempt {
                id: AttemptId::new(self.clock.read_steady_time()),
                content_hash: Digest::hash_bytes(build_content(tenant, endpoint, &loaded).body),
            }),
        };
        Ok(PrepareResult::MustStore {
            loaded,
            preparation,
        })
    }

    /// Runs the message's family again. Returns `None` if that adds nothing to the stored message.
    async fn readmit_message(
        &self,
        tenant: &TenantSnapshot,
        loaded: &LoadedEvent,
    ) -> Result<Option<PrepareResult>> {
        let stored = &*loaded.message;
        let mut prepared = PreparedMessage::route_message(
            tenant,
            &stored.event_type,
            stored.details.clone(),
            loaded.payload.clone(),
        );
        prepared.message = stored.clone();
        // With no endpoints nothing is shaped here: each worker does that for its own event.
        prepared.endpoints.clear();
        if let Err(failure) = self
            .shaper
            .admit_message(tenant, &mut prepared, None)
            .await?
        {
            return Ok(Some(PrepareResult::Fail(failure.outcome)));
        }
        if !prepared.message.has_family_facts() && prepared.retraction_targets.is_empty() {
            return Ok(None);
        }
        let mut transaction = self.transactions.begin_transaction(tenant.id).await?;
        if !complete_admission(&mut transaction, tenant.id, prepared).await? {
            return Ok(None);
        }
        transaction.commit_and_notify().await?;
        Ok(Some(PrepareResult::MessageChanged))
    }
}
