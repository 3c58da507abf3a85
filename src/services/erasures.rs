//! Starts erasures by subject, and reports their progress.

use crate::{
    auth::{Authorized, ManageTenant},
    error::{Error, ErrorCode, Result},
    maintenance::{ErasureRunner, hash_subject},
    model::{
        audit::{AUDIT_RETENTION, AuditAction, AuditEntry},
        erasure::{Erasure, ErasureCounts, ErasureScope},
        id::{ErasureId, MessageId},
        subject::{MAX_SUBJECT_BYTES, Subject},
        time::Time,
    },
    platform::clock::Clock,
    store::Store,
    write::{Idempotency, TransactionManager},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::sync::Arc;
use utoipa::{
    ToSchema,
    openapi::{ObjectBuilder, Schema, Type, schema::SchemaType},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewErasure {
    #[schema(schema_with = describe_subject)]
    subject: Box<RawValue>,
    /// The default is `personalData`.
    scope: Option<ErasureScope>,
}

fn describe_subject() -> Schema {
    ObjectBuilder::new()
        .schema_type(SchemaType::from_iter([Type::String, Type::Number]))
        .description(Some("A value at one of the catalogue's `subjects` paths."))
        .min_length(Some(1))
        .max_length(Some(MAX_SUBJECT_BYTES))
        .into()
}

#[derive(Serialize, ToSchema)]
pub struct AcceptedErasure {
    id: ErasureId,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ErasureState {
    Running,
    Done,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Erasure)]
pub struct ErasureView {
    id: ErasureId,
    scope: ErasureScope,
    state: ErasureState,
    #[serde(flatten)]
    counts: ErasureCounts,
    created_at: Time,
    finished_at: Option<Time>,
}

impl From<Erasure> for ErasureView {
    fn from(erasure: Erasure) -> Self {
        Self {
            id: erasure.id,
            scope: erasure.scope,
            state: match erasure.finished_at {
                Some(_) => ErasureState::Done,
                None => ErasureState::Running,
            },
            counts: erasure.counts,
            created_at: erasure.id.get_time(),
            finished_at: erasure.finished_at,
        }
    }
}

pub struct ErasureService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub erasure_runner: Arc<ErasureRunner>,
}

impl ErasureService {
    pub async fn create_erasure(
        &self,
        principal: &Authorized<ManageTenant>,
        request: NewErasure,
        idempotency: Option<Idempotency<AcceptedErasure>>,
    ) -> Result<AcceptedErasure> {
        let subject = Subject::from_request(request.subject.get())?;
        let tenant = principal.tenant.id;
        let (mut transaction, _) = self
            .transactions
            .begin_idempotent(tenant, idempotency.as_ref())
            .await?;
        let id = ErasureId::new(transaction.allocate_position(tenant).to_time());
        let erasure = Erasure {
            id,
            scope: request.scope.unwrap_or_default(),
            subject: Some(hash_subject(&principal.tenant.data_key, &subject)),
            cursor: MessageId::MIN,
            counts: ErasureCounts::default(),
            finished_at: None,
        };
        transaction.store.save_erasure(tenant, &erasure).await?;
        let cutoff = self.clock.read_earlier_time() - AUDIT_RETENTION;
        transaction
            .store
            .delete_old_erasures(tenant, cutoff)
            .await?;
        let entry = AuditEntry::from_action(AuditAction::ErasureCreated, id)
            .with_parameter("scope", erasure.scope);
        transaction.record_audit_event(principal, entry).await?;
        let accepted = transaction
            .commit_with_result(AcceptedErasure { id }, idempotency)
            .await?;
        self.erasure_runner.run_in_foreground(tenant, id).await;
        Ok(accepted)
    }

    pub async fn get_erasure(
        &self,
        principal: &Authorized<ManageTenant>,
        id: ErasureId,
    ) -> Result<ErasureView> {
        let mut reader = self.store.acquire_reader().await?;
        let erasure = reader.get_erasure(principal.tenant.id, id).await?;
        erasure
            .map(ErasureView::from)
            .ok_or_else(|| Error::not_found(ErrorCode::ErasureNotFound, format!("erasure {id}")))
    }
}
