//! Creates, changes and deletes endpoints.

mod consent;
mod list;
mod patch;
mod targets;
mod view;

pub use consent::{ConsentNeeded, ConsentQuery};
pub use list::EndpointQuery;
pub use view::EndpointView;

use crate::{
    auth::{Authorized, ManageEndpoints, Principal},
    config_cache::TenantSnapshot,
    crypto::Keyring,
    error::{Error, ErrorCode, Result, check_field},
    maintenance::jobs::{Job, JobRunner},
    model::{
        audit::{AuditAction, AuditEntry},
        counters::ConfigVersion,
        endpoint::{
            BreakerState, Endpoint, EndpointRecord, EndpointSettings, PayloadShape, Transform,
            generate_secret,
        },
        etag::Precondition,
        id::EndpointId,
        json::MergePatch,
        key::Scope,
        plugin::World,
        plugin_config::PluginConfig,
        secret::SecretText,
        time::duration_from_seconds,
    },
    platform::clock::Clock,
    policy::egress::EgressPolicy,
    shaping::Shaper,
    store::{EndpointRow, EndpointUrl, Store},
    write::{Idempotency, TenantTransaction, TransactionManager},
};
use consent::ConsentChange;
use patch::apply_patch;
use serde::Deserialize;
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use targets::TargetChecker;
use utoipa::ToSchema;

const DEFAULT_OVERLAP_SECONDS: f64 = 86_400.0;
const MAX_OVERLAP_SECONDS: f64 = 3.2e7;

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rotation {
    /// How long the old secret also signs. A day if absent.
    #[schema(minimum = 0, maximum = 32_000_000)]
    pub overlap_seconds: Option<f64>,
    /// Generated if absent.
    #[schema(value_type = Option<String>, max_length = 128)]
    pub secret: Option<SecretText>,
}

pub struct EndpointService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub keyring: Arc<Keyring>,
    pub transactions: Arc<TransactionManager>,
    pub shaper: Arc<Shaper>,
    pub egress: Arc<EgressPolicy>,
    pub jobs: Arc<JobRunner>,
}

impl EndpointService {
    /// `patch` applies to the tenant's defaults, and may also have a `secret`.
    pub async fn create_endpoint(
        &self,
        principal: &Authorized<ManageEndpoints>,
        mut patch: MergePatch,
        idempotency: Option<Idempotency<EndpointView>>,
    ) -> Result<EndpointView> {
        let secret = match patch.members.remove("secret") {
            None | Some(Value::Null) => generate_secret(),
            Some(given) => given.as_str().unwrap_or_default().trim().into(),
        };
        self.check_transform(
            &principal.tenant,
            &apply_patch(principal, &principal.tenant, None, &patch)?,
        )
        .await?;

        let (mut transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let settings = apply_patch(principal, &tenant, None, &patch)?;
        check_creation(&tenant, &settings)?;
        let mut record = EndpointRecord::new(settings, secret.clone(), transaction.now);
        TargetChecker {
            egress: &self.egress,
            principal,
            tenant: &tenant,
        }
        .check_changes(None, &mut record)?;
        let version = transaction.bump_config_version(tenant.id);
        let id = EndpointId::new(transaction.allocate_position(tenant.id).to_time());
        let entry = AuditEntry::new(AuditAction::EndpointCreated, id, None, Some(&record));
        transaction.record_audit_event(principal, entry).await?;
        transaction
            .store
            .insert_endpoint_scopes(tenant.id, &[(id, record.settings.consumer.clone())])
            .await?;
        let view = self
            .save_endpoint(&mut transaction, principal, id, version, record)
            .await?;
        transaction
            .commit_with_result(view.with_secret(secret), idempotency)
            .await
    }

    /// Needs the scope `manage`, or `consent` if `patch` changes nothing but consent.
    pub async fn update_endpoint(
        &self,
        principal: &Principal,
        id: EndpointId,
        patch: MergePatch,
        precondition: Precondition,
    ) -> Result<EndpointView> {
        if !(consent::changes_only_consent(&patch) && principal.has_scope(Scope::Consent)) {
            principal.require_scope(Scope::Manage)?;
        }
        let current = principal.get_endpoint(id)?;
        check_field(
            !patch.members.contains_key("secret"),
            "secret",
            "is changed with POST /api/v2/webhooks/{id}/secret-rotations",
        )?;
        if patch.members.contains_key("transform") {
            self.check_transform(
                &principal.tenant,
                &apply_patch(principal, &principal.tenant, Some(&current), &patch)?,
            )
            .await?;
        }

        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        let old = principal.get_endpoint_in(&tenant, id)?;
        precondition.check_etag(&old.compute_etag())?;
        let mut record = old.record.clone();
        record.settings = apply_patch(principal, &tenant, Some(&old), &patch)?;
        check_field(
            record.settings.consumer == old.consumer,
            "consumer",
            "is fixed at creation: create another endpoint",
        )?;
        TargetChecker {
            egress: &self.egress,
            principal,
            tenant: &tenant,
        }
        .check_changes(Some(&old), &mut record)?;
        let version = transaction.bump_config_version(tenant.id);
        let change = ConsentChange {
            principal,
            catalogue: &tenant.catalogue,
            old: &old.record,
            patch: &patch,
            version,
            now: transaction.now,
        };
        change.apply_to(&mut record)?;

        update_health(&mut transaction, &old, &record.settings).await?;
        let mut entry = AuditEntry::new(
            AuditAction::EndpointUpdated,
            id,
            Some(&old.record),
            Some(&record),
        );
        if patch.members.get("disabled") == Some(&Value::Bool(false)) {
            let mut tracker = transaction.track_health();
            if tracker.get_health_mut(id).await?.open_breaker.is_some() {
                entry =
                    entry.with_change("breaker.state", BreakerState::Open, BreakerState::Closed);
            }
            tracker.close_breaker(tenant.id, id).await?;
        }
        if !entry.changes.is_empty() {
            transaction.record_audit_event(principal, entry).await?;
        }
        transaction.request_reload(tenant.id, id);
        let view = self
            .save_endpoint(&mut transaction, principal, id, version, record)
            .await?;
        transaction.commit_and_notify().await?;
        Ok(view)
    }

    pub async fn rotate_secret(
        &self,
        principal: &Authorized<ManageEndpoints>,
        id: EndpointId,
        rotation: Rotation,
        precondition: Precondition,
        idempotency: Option<Idempotency<EndpointView>>,
    ) -> Result<EndpointView> {
        let overlap_seconds = rotation.overlap_seconds.unwrap_or(DEFAULT_OVERLAP_SECONDS);
        check_field(
            (0.0..=MAX_OVERLAP_SECONDS).contains(&overlap_seconds),
            "overlapSeconds",
            "must be from 0 to a year",
        )?;
        let secret = rotation
            .secret
            .map_or_else(generate_secret, |secret| secret.trim_whitespace());

        let (mut transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let old = principal.get_endpoint_in(&tenant, id)?;
        precondition.check_etag(&old.compute_etag())?;
        let mut record = old.record.clone();
        record.rotate_secret(
            secret.clone(),
            duration_from_seconds(overlap_seconds),
            transaction.now,
        );
        let entry = AuditEntry::from_action(AuditAction::EndpointSecretRotated, id)
            .with_rotated_secret("secret")
            .with_parameter("overlapSeconds", overlap_seconds);
        transaction.record_audit_event(principal, entry).await?;
        let version = transaction.bump_config_version(tenant.id);
        let view = self
            .save_endpoint(&mut transaction, principal, id, version, record)
            .await?;
        transaction
            .commit_with_result(view.with_secret(secret), idempotency)
            .await
    }

    pub async fn delete_endpoint(
        &self,
        principal: &Authorized<ManageEndpoints>,
        id: EndpointId,
        precondition: Precondition,
    ) -> Result<()> {
        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        let old = principal.get_endpoint_in(&tenant, id)?;
        precondition.check_etag(&old.compute_etag())?;
        let entry = AuditEntry::new(AuditAction::EndpointDeleted, id, Some(&old.record), None);
        transaction.record_audit_event(principal, entry).await?;
        // Its events stay readable, for which these settings are enough. Its secrets are deleted.
        let mut record = old.record.clone();
        record.settings = EndpointSettings {
            url: "https://deleted.invalid".into(),
            consumer: old.consumer.clone(),
            format: old.format,
            transform: old.transform.clone().map(|transform| Transform {
                config: None,
                ..transform
            }),
            ..EndpointSettings::default()
        };
        record.rotate_secret(generate_secret(), Duration::ZERO, transaction.now);
        let version = transaction.bump_config_version(tenant.id);
        let row = EndpointRow {
            id,
            version,
            is_deleted: true,
            encrypted_record: self.keyring.encrypt_json(&record).into(),
        };
        transaction.store.save_endpoint(tenant.id, &row).await?;
        transaction
            .store
            .statistics
            .record_endpoint_deletion(tenant.id, id);
        transaction.request_reload(tenant.id, id);
        self.jobs
            .start_job(
                transaction,
                tenant.id,
                Job::Cancel { endpoint: id },
                drop,
                None,
            )
            .await
    }

    /// Call it before taking the tenant's lock, since a plugin may be slow.
    async fn check_transform(
        &self,
        tenant: &TenantSnapshot,
        settings: &EndpointSettings,
    ) -> Result<()> {
        let Some(transform) = &settings.transform else {
            return Ok(());
        };
        let config = PluginConfig::to_text(transform.config.as_ref());
        let result = self
            .shaper
            .check_plugin_config(tenant, &transform.plugin, World::Transform, config)
            .await?;
        result.map_err(|reason| Error::invalid_field("transform", reason))
    }

    async fn save_endpoint(
        &self,
        transaction: &mut TenantTransaction,
        principal: &Principal,
        id: EndpointId,
        version: ConfigVersion,
        mut record: EndpointRecord,
    ) -> Result<EndpointView> {
        record.updated_at = transaction.now;
        let endpoint = Endpoint::new(id, version, record)?;
        let row = EndpointRow {
            id,
            version,
            is_deleted: false,
            encrypted_record: self.keyring.encrypt_json(&endpoint.record).into(),
        };
        transaction
            .store
            .save_endpoint(principal.tenant.id, &row)
            .await?;
        let tenant = transaction.get_snapshot(principal.tenant.id).await?;
        if tenant
            .routes
            .get_endpoint(id)
            .is_none_or(|old| old.url != endpoint.url)
        {
            let urls = vec![EndpointUrl::new(id, version, &endpoint.url)];
            transaction
                .store
                .insert_endpoint_urls(tenant.id, urls)
                .await?;
        }
        transaction.track_health().flush_health().await?;
        Ok(self
            .load_views(&mut transaction.store, principal, &[&endpoint])
            .await?
            .remove(0))
    }
}

fn check_creation(tenant: &TenantSnapshot, settings: &EndpointSettings) -> Result<()> {
    let is_thin = settings.default_payload_shape == PayloadShape::Thin
        && settings.fat_events_acknowledgment.is_none();
    check_field(
        is_thin,
        "defaultPayloadShape",
        "an endpoint starts thin: create it, then PATCH it to fat with `fatEventsAcknowledgment`",
    )?;
    if let Some(limit) = tenant.settings.max_endpoints
        && tenant.routes.endpoints.len() >= limit as usize
    {
        let detail =
            format!("the tenant may have {limit} endpoints (`maxEndpoints`): delete one first");
        return Err(Error::new(ErrorCode::EndpointLimitReached, detail));
    }
    Ok(())
}

/// Resuming an endpoint or changing its URL ends its backoff, since the cause of its failures may
/// be gone.
async fn update_health(
    transaction: &mut TenantTransaction,
    old: &Endpoint,
    new: &EndpointSettings,
) -> Result<()> {
    let now = transaction.now;
    let is_resumed = (old.paused && !new.paused) || (old.disabled && !new.disabled);
    let has_new_url = new.url != old.record.settings.url;
    let mut tracker = transaction.track_health();
    let health = tracker.get_health_mut(old.id).await?;
    if is_resumed {
        health.resumed_at = now;
    }
    if is_resumed || has_new_url {
        health.backoff_ended_at = now;
    }
    if let Some(breaker) = &mut health.open_breaker
        && (has_new_url || new.breaker.probe_seconds != old.breaker.probe_seconds)
    {
        breaker.failed_probes = 0;
        breaker.probe_at = now;
    }
    Ok(())
}
