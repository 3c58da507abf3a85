//! Reads and replaces a tenant's catalogue, and previews what its rules do to a payload.

use super::response_budget::{Reserved, ResponseBudget};
use crate::{
    auth::{Authorized, ManageTenant, ReadEndpoints, ReadTenant},
    config_cache::{TenantSnapshot, build_tenant_not_found},
    error::{Error, Result},
    model::{
        audit::{AuditAction, AuditEntry, CATALOGUE_RESOURCE_ID, diff_catalogues},
        catalogue::{
            Catalogue, Document, Finding, RemovedPersonalField, WithheldPaths,
            build_catalogue_error, build_manifest,
        },
        counters::{CatalogueVersion, ConfigVersion},
        etag::{ETag, Precondition, Tagged},
        id::TenantId,
        json,
        message::{Message, MessageDetails, check_type},
        plugin::World,
    },
    platform::{quota::QuotaPermit, threads::run_cpu_bound},
    policy::consent,
    sandbox::{FamilyInput, Session},
    shaping::{FamilyCall, Shaper},
    store::{CatalogueRow, Store},
    write::{TransactionManager, release_final_events},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::sync::Arc;
use utoipa::ToSchema;

/// Pruning the removed fields takes a scan of the tenant's events, so it is done only for a longer
/// list than this.
const MAX_UNPRUNED_FIELDS: usize = 10_000;
const MAX_REMOVED_FIELDS: usize = 100_000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    #[serde(rename = "type")]
    pub event_type: String,
    #[schema(value_type = Value)]
    pub payload: Box<RawValue>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// The payload as JSON text, so that no reader rounds its numbers.
    thin: String,
    fat: String,
    /// The paths that a thin endpoint does not get.
    withheld: Vec<String>,
    /// Why a publish of this payload would be refused by its schema.
    schema_problem: Option<String>,
}

pub struct CatalogueService {
    pub store: Arc<Store>,
    pub transactions: Arc<TransactionManager>,
    pub shaper: Arc<Shaper>,
    pub response_budget: Arc<ResponseBudget>,
}

fn compute_etag(tenant: TenantId, version: CatalogueVersion) -> ETag {
    ETag::new(tenant.0, version.0)
}

fn build_family_finding(name: &str, message: String) -> Finding {
    Finding {
        location: format!("families.{name}"),
        message,
    }
}

impl CatalogueService {
    /// `text` is the document as JSON. It is stored and returned with its own spelling.
    pub async fn replace_catalogue(
        &self,
        principal: &Authorized<ManageTenant>,
        text: String,
        precondition: Precondition,
    ) -> Result<Tagged<String>> {
        let catalogue = self.compile_catalogue(&principal.tenant, &text).await?;
        let oldest_version = self.find_oldest_needed_version(&principal.tenant).await?;
        // The diff hashes every schema, so it is computed before the tenant's lock is taken.
        let compute_changes = |old: &Catalogue| {
            run_cpu_bound(text.len(), || {
                diff_catalogues(&old.document, &catalogue.document)
            })
        };
        let mut changes = compute_changes(&principal.tenant.catalogue);

        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        precondition.check_etag(&compute_etag(tenant.id, tenant.catalogue.version))?;
        for (name, family) in &catalogue.document.families {
            // It may have been deleted since the catalogue was compiled.
            if let Err(message) = tenant.resolve_plugin(&family.plugin, World::Family) {
                return Err(build_catalogue_error(&[build_family_finding(
                    name, message,
                )]));
            }
        }
        if tenant.catalogue.version != principal.tenant.catalogue.version {
            changes = compute_changes(&tenant.catalogue);
        }
        if !changes.is_empty() {
            let entry = AuditEntry {
                action: AuditAction::CatalogueUpdated,
                resource_id: CATALOGUE_RESOURCE_ID.into(),
                changes,
            };
            transaction.record_audit_event(principal, entry).await?;
        }
        let config_version = transaction.bump_config_version(tenant.id);
        if catalogue.list_subject_fields() != tenant.catalogue.list_subject_fields() {
            transaction
                .store
                .restart_subject_index(tenant.id, config_version)
                .await?;
        }
        let mut removed_fields =
            consent::list_removed_fields(&tenant.catalogue, &catalogue, config_version);
        removed_fields.retain(|removed| removed.removed_at > oldest_version);
        check_removed_field_count(&removed_fields, config_version)?;
        let row = CatalogueRow {
            version: CatalogueVersion(tenant.catalogue.version.0 + 1),
            text,
            removed_fields,
        };
        transaction.store.update_catalogue(tenant.id, &row).await?;
        // A smaller finality depth may have made blocks final.
        let heads = transaction.store.get_chain_heads(&[tenant.id]).await?;
        for (chain, head) in heads.iter_heads() {
            release_final_events(&mut transaction, tenant.id, &catalogue, chain, head).await?;
        }
        transaction.commit_and_notify().await?;
        Ok(Tagged {
            value: row.text,
            etag: compute_etag(tenant.id, row.version),
        })
    }

    /// Fails with every finding in the document, including those of its families' plugins.
    async fn compile_catalogue(&self, tenant: &TenantSnapshot, text: &str) -> Result<Catalogue> {
        let document = run_cpu_bound(text.len(), || Document::parse_json(text))?;
        let mut findings = Vec::new();
        for (name, family) in &document.families {
            let config = family.config.as_ref().map_or("{}", |config| config.get());
            if let Err(message) = self
                .shaper
                .check_plugin_config(tenant, &family.plugin, World::Family, config.into())
                .await?
            {
                findings.push(build_family_finding(name, message));
            }
        }
        match tokio::task::spawn_blocking(|| {
            Catalogue::new(document, CatalogueVersion::default(), Vec::new())
        })
        .await?
        {
            Ok(catalogue) if findings.is_empty() => return Ok(catalogue),
            Ok(_) => {}
            Err(document_findings) => findings.extend(document_findings),
        }
        Err(build_catalogue_error(&findings))
    }

    /// No stored event depends on a field that was removed at this version or before.
    async fn find_oldest_needed_version(&self, tenant: &TenantSnapshot) -> Result<ConfigVersion> {
        if tenant.catalogue.removed_fields.iter_fields().count() <= MAX_UNPRUNED_FIELDS {
            return Ok(ConfigVersion::default());
        }
        let oldest = self
            .store
            .acquire_reader()
            .await?
            .with_long_timeout()
            .get_oldest_event_version(tenant.id)
            .await?;
        Ok(oldest.map_or(tenant.version, |oldest| oldest.min(tenant.version)))
    }

    /// The document as JSON text.
    pub async fn get_catalogue(
        &self,
        principal: &Authorized<ReadTenant>,
    ) -> Result<Reserved<Tagged<String>>> {
        let tenant = principal.tenant.id;
        let permit = self.reserve_response(tenant).await?;
        let row = self
            .store
            .acquire_reader()
            .await?
            .get_catalogue(tenant)
            .await?
            .ok_or_else(build_tenant_not_found)?;
        let text = if principal.is_trusted() {
            row.text
        } else {
            remove_family_configs(&row.text)?
        };
        Ok(Reserved {
            value: Tagged {
                value: text,
                etag: compute_etag(tenant, row.version),
            },
            permit,
        })
    }

    /// An AsyncAPI document as JSON text.
    pub async fn get_manifest(
        &self,
        principal: &Authorized<ReadEndpoints>,
    ) -> Result<Reserved<String>> {
        let tenant = &principal.tenant;
        let permit = self.reserve_response(tenant.id).await?;
        Ok(Reserved {
            value: json::to_text(&build_manifest(&tenant.catalogue, &tenant.settings.slug)),
            permit,
        })
    }

    async fn reserve_response(&self, tenant: TenantId) -> Result<Option<QuotaPermit>> {
        let text_bytes = self
            .store
            .acquire_reader()
            .await?
            .get_catalogue_size(tenant)
            .await?;
        self.response_budget.reserve_bytes(tenant, text_bytes).await
    }

    /// Runs the type's own family, and stores nothing.
    pub async fn preview_payload(
        &self,
        principal: &Authorized<ReadTenant>,
        sample: Sample,
    ) -> Result<Preview> {
        check_type("type", &sample.event_type)?;
        json::check_depth("payload", sample.payload.get())?;
        let rules = principal.tenant.catalogue.get_rules(&sample.event_type);
        let payload = Bytes::from(sample.payload.get().to_owned());
        let message = Message::new(sample.event_type, &rules, MessageDetails::default());
        let thin_paths = rules.thin.clone();
        let shape_both = move |session: &mut Session, input: FamilyInput| {
            let thin = session.shape_payload(input, &thin_paths)?;
            let fat = session.shape_payload(input, &WithheldPaths::new(std::iter::empty()))?;
            Ok((thin, fat))
        };
        let call = FamilyCall {
            message: &message,
            rules: &rules,
            payload: &payload,
            pass_count: 2,
        };
        let output = self
            .shaper
            .run_family(&principal.tenant, call, shape_both)
            .await?;
        let (thin, fat) = output.map_err(|failure| failure.error)?.value;
        let validation = run_cpu_bound(rules.estimate_validation_cost(payload.len()), || {
            rules.validate_payload(&payload)
        });
        Ok(Preview {
            thin,
            fat,
            withheld: rules.thin.paths.clone(),
            schema_problem: validation.err().map(|error| error.detail.clone()),
        })
    }
}

/// Past the limit, the replacement at `version` may remove no further field.
fn check_removed_field_count(
    removed_fields: &[RemovedPersonalField],
    version: ConfigVersion,
) -> Result<()> {
    let earlier_count = removed_fields
        .iter()
        .filter(|removed| removed.removed_at < version)
        .count();
    if earlier_count <= MAX_REMOVED_FIELDS || removed_fields.len() == earlier_count {
        return Ok(());
    }
    let message = format!(
        "stored events still depend on more than {MAX_REMOVED_FIELDS} personal fields that \
         earlier catalogues dropped, the limit: keep the current fields until retention has \
         deleted those events"
    );
    Err(build_catalogue_error(&[Finding {
        location: "events".into(),
        message,
    }]))
}

/// A family's `config` may hold keys. The rest of the document keeps its spelling.
fn remove_family_configs(text: &str) -> Result<String> {
    let paths = postern_json::Paths::parse(["families.*.config"]).map_err(Error::new_internal)?;
    paths
        .strip(text)
        .map(Into::into)
        .map_err(Error::new_internal)
}
