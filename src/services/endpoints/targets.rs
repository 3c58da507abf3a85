//! Checks what an endpoint's settings refer to: its URLs, its credentials and its transform.

use super::view::REDACTED_CREDENTIAL;
use crate::{
    auth::Principal,
    config_cache::TenantSnapshot,
    connectors::http::parse_client_identity,
    error::{Error, ErrorCode, Result, check_field},
    model::{
        endpoint::{EndpointRecord, EndpointSettings, REDACTED, parse_url},
        plugin::World,
    },
    policy::egress::EgressPolicy,
};

pub struct TargetChecker<'a> {
    pub egress: &'a EgressPolicy,
    pub principal: &'a Principal,
    pub tenant: &'a TenantSnapshot,
}

impl TargetChecker<'_> {
    /// Checks a URL only if it differs from the `old` one, and then records in `new` who has set
    /// it.
    pub fn check_changes(
        &self,
        old: Option<&EndpointSettings>,
        new: &mut EndpointRecord,
    ) -> Result<()> {
        let is_consumer = self.principal.get_consumer().is_some();
        if old.is_none_or(|old| old.url != new.settings.url) {
            self.check_url("url", &new.settings.url)?;
            new.url_set_by_consumer = is_consumer;
        }
        if let Some(oauth2) = new.settings.get_oauth2() {
            let is_placeholder = oauth2.client_secret.expose_secret() == REDACTED;
            check_field(
                !is_placeholder,
                "auth.oauth2.clientSecret",
                "this is the placeholder that reads show: leave it out",
            )?;
            if old
                .and_then(EndpointSettings::get_oauth2)
                .is_none_or(|old| old.token_url != oauth2.token_url)
            {
                self.check_url("auth.oauth2.tokenUrl", &oauth2.token_url)?;
                new.token_url_set_by_consumer = is_consumer;
            }
        }
        if let Some(transform) = &new.settings.transform {
            self.tenant
                .resolve_plugin(&transform.plugin, World::Transform)
                .map_err(|reason| Error::invalid_field("transform", reason))?;
        }
        if let Some(certificate) = new.settings.get_client_certificate() {
            parse_client_identity(certificate)
                .map_err(|reason| Error::invalid_field("auth.clientCertificate", reason))?;
        }
        Ok(())
    }

    fn check_url(&self, field: &str, text: &str) -> Result<()> {
        let url = parse_url(field, text)?;
        check_field(
            url.port() != Some(0),
            field,
            "nothing can listen on port 0: give the receiver's port",
        )?;
        let is_placeholder = url.password().unwrap_or(url.username()) == REDACTED_CREDENTIAL;
        check_field(
            !is_placeholder,
            field,
            "its credential is the placeholder that reads show: give the real one",
        )?;
        let allows_private = self
            .tenant
            .settings
            .allows_private_ranges(self.principal.get_consumer().is_some());
        match self.egress.check_url(&url, allows_private) {
            Ok(_) => Ok(()),
            Err(refusal) => Err(Error::new(
                ErrorCode::TargetRefused,
                format!("`{field}`: {refusal}"),
            )
            .with_member("field", field)),
        }
    }
}
