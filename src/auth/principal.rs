use crate::{
    config_cache::TenantSnapshot,
    error::{Error, ErrorCode, Result},
    model::{
        endpoint::Endpoint,
        id::EndpointId,
        json::to_text,
        key::{Key, Scope},
        time::Time,
    },
};
use std::sync::Arc;

/// An authenticated caller, in one tenant.
#[derive(Clone)]
pub struct Principal {
    /// As of authentication. A write uses the snapshot of its transaction instead.
    pub tenant: Arc<TenantSnapshot>,
    /// `None` is the admin key.
    pub key: Option<Arc<Key>>,
}

impl Principal {
    pub fn is_admin(&self) -> bool {
        self.key.is_none()
    }

    /// The consumer that the key is bound to.
    pub fn get_consumer(&self) -> Option<&str> {
        self.key.as_ref()?.consumer.as_deref()
    }

    pub fn get_expiry(&self) -> Option<Time> {
        self.key.as_ref()?.expires_at
    }

    pub fn has_scope(&self, scope: Scope) -> bool {
        self.key.as_ref().is_none_or(|key| key.has_scope(scope))
    }

    /// Whether it may see what was not shaped for an endpoint: payloads, plugins' configs and
    /// plugins' logs.
    pub fn is_trusted(&self) -> bool {
        self.has_scope(Scope::Manage) && self.get_consumer().is_none()
    }

    pub fn require_scope(&self, scope: Scope) -> Result<()> {
        if self.has_scope(scope) {
            return Ok(());
        }
        Err(Error::new_forbidden(format!(
            "this needs a key with the scope {}",
            to_text(&scope)
        )))
    }

    /// For what belongs to the whole tenant.
    pub fn require_tenant_scope(&self, scope: Scope) -> Result<()> {
        if self.get_consumer().is_some() {
            let detail = "a key bound to a consumer reaches only that consumer's endpoints: use \
                one of the tenant's keys";
            return Err(Error::new_forbidden(detail));
        }
        self.require_scope(scope)
    }

    pub fn require_admin(&self) -> Result<()> {
        if self.is_admin() {
            Ok(())
        } else {
            Err(Error::new_forbidden("this needs the admin key"))
        }
    }

    pub fn can_access(&self, endpoint: &Endpoint) -> bool {
        self.get_consumer()
            .is_none_or(|consumer| endpoint.consumer.as_deref() == Some(consumer))
    }

    /// The oldest first.
    pub fn list_endpoint_ids(&self) -> Vec<EndpointId> {
        let endpoints = self.tenant.routes.endpoints.values();
        endpoints
            .filter(|endpoint| self.can_access(endpoint))
            .map(|endpoint| endpoint.id)
            .collect()
    }

    /// One of the principal's endpoints, as `tenant` has it.
    pub fn get_endpoint_in(
        &self,
        tenant: &TenantSnapshot,
        id: EndpointId,
    ) -> Result<Arc<Endpoint>> {
        let endpoint = tenant
            .routes
            .get_endpoint(id)
            .filter(|endpoint| self.can_access(endpoint));
        endpoint
            .cloned()
            .ok_or_else(|| Error::not_found(ErrorCode::WebhookNotFound, format!("endpoint {id}")))
    }

    pub fn get_endpoint(&self, id: EndpointId) -> Result<Arc<Endpoint>> {
        self.get_endpoint_in(&self.tenant, id)
    }
}
