//! Applies a patch to an endpoint's settings, or to the tenant's defaults for a new endpoint.

use crate::{
    auth::Principal,
    config_cache::TenantSnapshot,
    error::{Error, Result},
    model::{
        endpoint::EndpointSettings,
        json::{self, MergePatch},
        plugin_config::PluginConfig,
    },
};
use serde_json::Value;

pub fn check_named_consumer(principal: &Principal, named: Option<&str>) -> Result<()> {
    if principal
        .get_consumer()
        .zip(named)
        .is_some_and(|(own, named)| own != named)
    {
        return Err(Error::new_forbidden(
            "a key bound to a consumer cannot name another `consumer`",
        ));
    }
    Ok(())
}

/// A null member resets that setting to its default.
pub fn apply_patch(
    principal: &Principal,
    tenant: &TenantSnapshot,
    current: Option<&EndpointSettings>,
    patch: &MergePatch,
) -> Result<EndpointSettings> {
    check_named_consumer(
        principal,
        patch.members.get("consumer").and_then(Value::as_str),
    )?;
    let current_transform = current.and_then(|current| current.transform.as_ref());
    let changes_transform = patch
        .members
        .get("transform")
        .is_some_and(|new| !new.is_null() || current_transform.is_some());
    if changes_transform && principal.get_consumer().is_some() {
        return Err(Error::new_forbidden(
            "a key bound to a consumer cannot set a `transform`",
        ));
    }
    let mut settings: EndpointSettings = json::from_value(merge_documents(
        build_defaults(principal, tenant),
        current,
        patch,
    )?)?;
    if let Some(transform) = &mut settings.transform {
        let current_config = current_transform.and_then(|current| current.config.as_ref());
        transform.config = PluginConfig::merge_patch(current_config, patch.plugin_config.as_ref());
    }
    settings.url = settings.url.trim().into();
    settings
        .auth
        .take_if(|auth| auth.oauth2.is_none() && auth.client_certificate.is_none());
    settings.validate_settings()?;
    Ok(settings)
}

fn build_defaults(principal: &Principal, tenant: &TenantSnapshot) -> Value {
    let consumer = principal.get_consumer().map(Into::into);
    let mut defaults = json::to_value(&EndpointSettings {
        consumer,
        ..EndpointSettings::default()
    });
    json_patch::merge(
        &mut defaults,
        &json::to_value(&tenant.settings.endpoint_defaults),
    );
    defaults
}

fn merge_documents(
    defaults: Value,
    current: Option<&EndpointSettings>,
    patch: &MergePatch,
) -> Result<Value> {
    let mut document = current.map_or_else(|| defaults.clone(), json::to_value);
    // A header replaces or removes the one with its name in any letter case.
    if let (Some(Value::Object(old)), Some(Value::Object(new))) =
        (document.get_mut("headers"), patch.members.get("headers"))
    {
        old.retain(|name, _| !new.keys().any(|other| other.eq_ignore_ascii_case(name)));
    }
    let mut document = patch.merge_into::<EndpointSettings>(document)?;
    for (name, value) in &patch.members {
        if value.is_null()
            && let Some(default) = defaults.get(name)
        {
            document[name] = default.clone();
        }
    }
    Ok(document)
}
