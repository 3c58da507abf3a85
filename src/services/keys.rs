//! API keys, portal links and the admin key.

use super::paging::{Page, define_list_query};
use crate::{
    auth::{AdminKey, Administer, Authorized, ManageTenant, Principal},
    error::{Error, ErrorCode, Result, check_field},
    model::{
        audit::{ADMIN_KEY_ID, AuditAction, AuditEntry},
        check_label,
        id::KeyId,
        json,
        key::{Key, KeyHash, Scope, generate_key},
        message::EVERYONE,
        secret::SecretText,
        time::Time,
    },
    platform::clock::Clock,
    store::{IdRange, Store},
    write::{AuditLog, Idempotency, TenantTransaction, TransactionManager},
};
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};
use strum::VariantArray;
use utoipa::ToSchema;

const PORTAL_LINK_DESCRIPTION: &str = "Portal link";
const MAX_SCOPES: usize = 16;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewKey {
    #[schema(max_items = 16)]
    pub scopes: Vec<Scope>,
    #[schema(max_length = 255)]
    pub consumer: Option<String>,
    #[schema(max_length = 255)]
    pub description: Option<String>,
    pub expires_at: Option<Time>,
}

#[derive(Serialize, ToSchema)]
pub struct CreatedKey {
    /// Shown only here.
    #[schema(value_type = String)]
    pub key: SecretText,
    #[serde(flatten)]
    pub details: Key,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewPortalLink {
    #[schema(max_length = 255)]
    pub consumer: String,
    /// An hour if absent.
    #[schema(minimum = 1, maximum = 86400)]
    pub expires_in_seconds: Option<u32>,
    /// `["manage"]` if absent. `["read"]` only looks, and adding `consent` lets the consumer make endpoints fat.
    #[schema(max_items = 16)]
    pub scopes: Option<Vec<Scope>>,
}

#[derive(Serialize, ToSchema)]
pub struct PortalLink {
    /// Its token is in the fragment, which a browser sends to no server.
    #[schema(value_type = String)]
    url: SecretText,
    /// The link's key. Revoking it closes the portal.
    #[serde(flatten)]
    details: Key,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Me)]
pub struct PrincipalView {
    tenant: String,
    admin: bool,
    consumer: Option<String>,
    /// With those that its scopes imply.
    scopes: Vec<Scope>,
    expires_at: Option<Time>,
}

#[derive(Serialize, ToSchema)]
pub struct RotatedAdminKey {
    /// Also written to `admin.key` in each node's data directory.
    #[schema(value_type = String)]
    key: SecretText,
}

define_list_query!(KeyQuery { consumer: String });

impl From<&Principal> for PrincipalView {
    fn from(principal: &Principal) -> Self {
        Self {
            tenant: principal.tenant.settings.slug.clone(),
            admin: principal.is_admin(),
            consumer: principal.get_consumer().map(Into::into),
            scopes: Scope::VARIANTS
                .iter()
                .copied()
                .filter(|scope| principal.has_scope(*scope))
                .collect(),
            expires_at: principal.get_expiry(),
        }
    }
}

impl NewKey {
    /// Also checks that the key would be no stronger than `creator`.
    fn into_validated(mut self, creator: &Principal) -> Result<Self> {
        check_field(
            self.scopes.len() <= MAX_SCOPES,
            "scopes",
            format_args!("must have at most {MAX_SCOPES} entries"),
        )?;
        self.scopes.sort();
        self.scopes.dedup();
        check_field(
            !self.scopes.is_empty(),
            "scopes",
            "give at least one of publish, receipts, read, manage, consent and metrics",
        )?;
        for (field, text) in [
            ("consumer", &self.consumer),
            ("description", &self.description),
        ] {
            if let Some(text) = text {
                check_label(field, text, 255)?;
            }
        }
        let reason = "`*` is every consumer: leave `consumer` out for a key of the whole tenant";
        check_field(
            self.consumer.as_deref() != Some(EVERYONE),
            "consumer",
            reason,
        )?;
        if self.scopes.contains(&Scope::Metrics) {
            creator.require_admin()?;
            check_field(
                self.consumer.is_none(),
                "consumer",
                "the scope `metrics` covers every tenant: leave `consumer` out",
            )?;
        }
        if let Some(scope) = self.scopes.iter().find(|scope| !creator.has_scope(**scope)) {
            let scope = json::to_text(scope);
            return Err(Error::new_forbidden(format!(
                "a key cannot give the scope {scope}, which it lacks itself"
            )));
        }
        if creator
            .get_expiry()
            .zip(self.expires_at)
            .is_some_and(|(own, requested)| requested > own)
        {
            return Err(Error::new_forbidden(
                "a key cannot create one that outlives it: give an earlier `expiresAt`",
            ));
        }
        Ok(self)
    }
}

impl NewPortalLink {
    fn into_new_key(self, creator: &Principal, now: Time) -> Result<NewKey> {
        let lifetime_seconds = self.expires_in_seconds.unwrap_or(3600);
        check_field(
            (1..=86_400).contains(&lifetime_seconds),
            "expiresInSeconds",
            "must be from 1 to 86400",
        )?;
        check_field(
            self.consumer != EVERYONE,
            "consumer",
            "a portal is for one consumer: name it",
        )?;
        let scopes = self.scopes.unwrap_or_else(|| vec![Scope::Manage]);
        let can_read = scopes
            .iter()
            .any(|scope| matches!(scope, Scope::Read | Scope::Manage));
        let has_other_scope = scopes
            .iter()
            .any(|scope| matches!(scope, Scope::Publish | Scope::Receipts | Scope::Metrics));
        check_field(
            can_read && !has_other_scope,
            "scopes",
            "give read or manage, and consent if the consumer may make endpoints fat",
        )?;
        let expires_at = now + Duration::from_secs(lifetime_seconds.into());
        let new_key = NewKey {
            scopes,
            consumer: Some(self.consumer),
            description: Some(PORTAL_LINK_DESCRIPTION.into()),
            expires_at: Some(expires_at.min(creator.get_expiry().unwrap_or(Time::NEVER))),
        };
        new_key.into_validated(creator)
    }
}

pub struct KeyService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub transactions: Arc<TransactionManager>,
    pub admin_key: Arc<AdminKey>,
    pub public_url: String,
}

impl KeyService {
    pub async fn create_key(
        &self,
        principal: &Authorized<ManageTenant>,
        new_key: NewKey,
        idempotency: Option<Idempotency<CreatedKey>>,
    ) -> Result<CreatedKey> {
        let new_key = new_key.into_validated(principal)?;
        let (mut transaction, _) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let created = self
            .insert_key(
                &mut transaction,
                principal,
                new_key,
                AuditAction::KeyCreated,
            )
            .await?;
        transaction.commit_with_result(created, idempotency).await
    }

    pub async fn create_portal_link(
        &self,
        principal: &Authorized<ManageTenant>,
        link: NewPortalLink,
        idempotency: Option<Idempotency<PortalLink>>,
    ) -> Result<PortalLink> {
        let new_key = link.into_new_key(principal, self.clock.read_wall_time())?;
        let (mut transaction, tenant) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let CreatedKey { key, details } = self
            .insert_key(
                &mut transaction,
                principal,
                new_key,
                AuditAction::PortalLinkCreated,
            )
            .await?;
        // A backend requests a link at every visit, so the expired ones must not accumulate.
        transaction
            .store
            .delete_expired_keys(
                tenant.id,
                PORTAL_LINK_DESCRIPTION,
                self.clock.read_earlier_time(),
            )
            .await?;
        let url = format!("{}/portal#token={}", self.public_url, key.expose_secret()).into();
        transaction
            .commit_with_result(PortalLink { url, details }, idempotency)
            .await
    }

    async fn insert_key(
        &self,
        transaction: &mut TenantTransaction,
        creator: &Principal,
        new_key: NewKey,
        action: AuditAction,
    ) -> Result<CreatedKey> {
        let NewKey {
            scopes,
            consumer,
            description,
            expires_at,
        } = new_key;
        check_field(
            expires_at.is_none_or(|expires_at| expires_at > self.clock.read_wall_time()),
            "expiresAt",
            "is in the past",
        )?;
        let details = Key {
            id: KeyId::new(transaction.now),
            tenant: creator.tenant.id,
            scopes,
            consumer,
            description,
            expires_at: expires_at.or(creator.get_expiry()),
            created_at: transaction.now,
        };
        let key = generate_key();
        transaction
            .store
            .insert_key(&details, &KeyHash::from_key(key.expose_secret()))
            .await?;
        let entry = AuditEntry::new(action, details.id, None, Some(&details));
        transaction.record_audit_event(creator, entry).await?;
        Ok(CreatedKey { key, details })
    }

    pub async fn list_keys(
        &self,
        principal: &Authorized<ManageTenant>,
        query: KeyQuery,
    ) -> Result<Page<Key>> {
        let pager = query.create_pager(&self.clock)?;
        let mut reader = self.store.acquire_reader().await?;
        let keys = reader
            .list_keys(principal.tenant.id, query.consumer.as_deref(), pager.range)
            .await?;
        Ok(pager.build_page(keys, |key| key.id.0))
    }

    pub async fn revoke_key(&self, principal: &Authorized<ManageTenant>, id: KeyId) -> Result<()> {
        let (mut transaction, tenant) = self
            .transactions
            .begin_with_snapshot(principal.tenant.id)
            .await?;
        let key = transaction
            .store
            .list_keys(tenant.id, None, IdRange::from_single_id(id.0))
            .await?
            .pop();
        let key =
            key.ok_or_else(|| Error::not_found(ErrorCode::KeyNotFound, format!("key {id}")))?;
        transaction.store.delete_key(tenant.id, id).await?;
        let entry = AuditEntry::new(AuditAction::KeyRevoked, id, Some(&key), None);
        transaction.record_audit_event(principal, entry).await?;
        // A new version invalidates the keys that every node has cached.
        transaction.bump_config_version(tenant.id);
        transaction.commit_and_notify().await
    }

    pub async fn rotate_admin_key(
        &self,
        principal: &Authorized<Administer>,
        idempotency: Option<Idempotency<RotatedAdminKey>>,
    ) -> Result<RotatedAdminKey> {
        if self.admin_key.is_configured() {
            let detail = "the admin key comes from POSTERN_ADMIN_KEY: change that setting and \
                restart each node";
            return Err(Error::new(ErrorCode::AdminKeyConfigured, detail));
        }
        let (mut transaction, _) = self
            .transactions
            .begin_idempotent(principal.tenant.id, idempotency.as_ref())
            .await?;
        let key = self.admin_key.rotate_key(&mut transaction.store).await?;
        let entry = AuditEntry::from_action(AuditAction::AdminKeyRotated, ADMIN_KEY_ID)
            .with_rotated_secret("key");
        transaction
            .record_audit_event_in(AuditLog::Admin, principal, entry)
            .await?;
        let result = transaction
            .commit_with_result(RotatedAdminKey { key }, idempotency)
            .await;
        // Also after an error, since a commit whose confirmation was lost may have happened.
        self.admin_key.refresh_key().await?;
        result
    }
}
