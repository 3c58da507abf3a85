//! Classifies each field of a resource as public, secret or a URL. The patterns are exhaustive, so
//! a new setting does not compile until it is classified.

use super::{ActorId, ChangeList, FieldSet};
use crate::model::{
    catalogue::{Document, Entry, Family, Network},
    endpoint::{
        Auth, Breaker, ClientCertificate, EndpointRecord, EndpointSettings, OAuth2, Transform,
    },
    json::to_text,
    key::Key,
    plugin::{Digest, PluginVersion},
    source::SourceSettings,
    tenant::TenantSettings,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

/// A resource whose changes the audit log lists.
pub trait Audited {
    /// The fields have the names that they have in the API.
    fn add_fields(&self, fields: &mut FieldSet);
}

impl Audited for TenantSettings {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self {
            slug,
            retention_seconds,
            snippet_retention_seconds,
            publish_rate_per_second,
            max_endpoints,
            endpoint_defaults,
            private_destinations,
        } = self;
        fields.add_public("slug", slug);
        fields.add_public("retentionSeconds", retention_seconds);
        fields.add_public("snippetRetentionSeconds", snippet_retention_seconds);
        fields.add_public("publishRatePerSecond", publish_rate_per_second);
        fields.add_public("maxEndpoints", max_endpoints);
        fields.add_public("endpointDefaults", endpoint_defaults);
        fields.add_public("privateDestinations", private_destinations);
    }
}

impl Audited for Key {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self {
            id: _,
            tenant: _,
            scopes,
            consumer,
            description,
            expires_at,
            created_at: _,
        } = self;
        fields.add_public("scopes", scopes);
        fields.add_public("consumer", consumer);
        fields.add_public("description", description);
        fields.add_public("expiresAt", expires_at);
    }
}

impl Audited for EndpointRecord {
    fn add_fields(&self, fields: &mut FieldSet) {
        self.settings.add_fields(fields);
        fields.add_secret("secret", Some(self.secret.expose_secret()));
        if let Some(consent) = &self.consent {
            let actor = ActorId(consent.acknowledged_by);
            fields.add_public("fatEventsAcknowledgment.acknowledgedBy", actor);
            fields.add_public(
                "fatEventsAcknowledgment.acknowledgedAt",
                consent.acknowledged_at,
            );
        }
    }
}

impl Audited for EndpointSettings {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self {
            url,
            description,
            consumer,
            subscriptions,
            format,
            headers,
            auth,
            ordering,
            max_in_flight,
            rate_limit_per_second,
            timeout_seconds,
            retry,
            breaker:
                Breaker {
                    threshold,
                    probe_seconds,
                    state: _,
                },
            paused,
            disabled,
            counter_signed_receipts,
            receipt_timeout_seconds,
            default_payload_shape,
            fat_events_acknowledgment,
            transform,
        } = self;
        fields.add_url("url", url);
        fields.add_public("description", description);
        fields.add_public("consumer", consumer);
        fields.add_public("subscriptions", subscriptions);
        fields.add_public("format", format);
        for (name, value) in headers {
            fields.add_secret(&format!("headers.{name}"), Some(value.expose_secret()));
        }
        if let Some(auth) = auth {
            auth.add_fields(fields);
        }
        fields.add_public("ordering", ordering);
        fields.add_public("maxInFlight", max_in_flight);
        fields.add_public("rateLimitPerSecond", rate_limit_per_second);
        fields.add_public("timeoutSeconds", timeout_seconds);
        fields.add_public("retry", retry);
        fields.add_public("breaker.threshold", threshold);
        fields.add_public("breaker.probeSeconds", probe_seconds);
        fields.add_public("paused", paused);
        fields.add_public("disabled", disabled);
        fields.add_public("counterSignedReceipts", counter_signed_receipts);
        fields.add_public("receiptTimeoutSeconds", receipt_timeout_seconds);
        fields.add_public("defaultPayloadShape", default_payload_shape);
        if let Some(acknowledgment) = fat_events_acknowledgment {
            fields.add_public(
                "fatEventsAcknowledgment.fieldsAcknowledged",
                &acknowledgment.fields_acknowledged,
            );
        }
        if let Some(Transform { plugin, config }) = transform {
            fields.add_public("transform.plugin", plugin);
            fields.add_secret("transform.config", config.as_ref().map(to_text).as_deref());
        }
    }
}

impl Audited for Auth {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self {
            oauth2,
            client_certificate,
        } = self;
        if let Some(OAuth2 {
            token_url,
            client_id,
            client_secret,
            scope,
            audience,
            resource,
        }) = oauth2
        {
            fields.add_url("auth.oauth2.tokenUrl", token_url);
            fields.add_secret("auth.oauth2.clientId", Some(client_id));
            fields.add_secret(
                "auth.oauth2.clientSecret",
                Some(client_secret.expose_secret()),
            );
            fields.add_public("auth.oauth2.scope", scope);
            fields.add_public("auth.oauth2.audience", audience);
            fields.add_public("auth.oauth2.resource", resource);
        }
        if let Some(ClientCertificate { cert_pem, key_pem }) = client_certificate {
            // A PEM bundle in `cert_pem` may include the private key.
            fields.add_secret("auth.clientCertificate.certPem", Some(cert_pem));
            fields.add_secret(
                "auth.clientCertificate.keyPem",
                Some(key_pem.expose_secret()),
            );
        }
    }
}

impl Audited for SourceSettings {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self {
            name,
            plugin,
            secrets,
            config,
            type_prefix,
            consumers,
            max_body_bytes,
            disabled,
        } = self;
        fields.add_public("name", name);
        fields.add_public("plugin", plugin);
        fields.add_secret("secrets", Some(&to_text(secrets)));
        fields.add_secret("config", config.as_ref().map(to_text).as_deref());
        fields.add_public("typePrefix", type_prefix);
        fields.add_public("consumers", consumers);
        fields.add_public("maxBodyBytes", max_body_bytes);
        fields.add_public("disabled", disabled);
    }
}

impl Audited for PluginVersion {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self {
            name: _,
            version,
            digest,
            world,
            built_in: _,
            created_at: _,
        } = self;
        fields.add_public("version", version);
        fields.add_public("digest", digest);
        fields.add_public("world", world);
    }
}

impl Audited for Network {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self {
            chain_id: _,
            finality_depth,
            enabled,
            name,
        } = self;
        fields.add_public("finalityDepth", finality_depth);
        fields.add_public("enabled", enabled);
        fields.add_public("name", name);
    }
}

impl Audited for Family {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self { plugin, config } = self;
        fields.add_public("plugin", plugin);
        fields.add_secret("config", config.as_ref().map(|config| config.get()));
    }
}

impl Audited for Entry {
    fn add_fields(&self, fields: &mut FieldSet) {
        let Self {
            pattern,
            description,
            version,
            lifecycle,
            family,
            opt_in,
            schema,
            identifiers,
            personal_data,
            subjects,
            retracts,
        } = self;
        fields.add_public("type", pattern);
        fields.add_public("description", description);
        fields.add_public("version", version);
        fields.add_public("lifecycle", lifecycle);
        fields.add_public("family", family);
        fields.add_public("optIn", opt_in);
        let schema_digest = schema
            .as_ref()
            .map(|schema| Digest::hash_bytes(schema.get()));
        fields.add_public("schema", schema_digest);
        for (field, list) in [
            ("identifiers", identifiers),
            ("personalData", personal_data),
            ("subjects", subjects),
            ("retracts", retracts),
        ] {
            fields.add_public(field, (!list.is_empty()).then_some(list));
        }
    }
}

/// Compares one pair of items at a time, so a large catalogue is never copied.
fn append_collection_diff<K: Ord + Display, T: Audited>(
    changes: &mut ChangeList,
    collection: &str,
    [old, new]: [BTreeMap<K, &T>; 2],
) {
    for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
        let prefix = format!("{collection}[{key}].");
        changes.append_resource_diff(&prefix, old.get(key).copied(), new.get(key).copied());
    }
}

/// Matches networks by `chainId`, families by name and entries by `type`.
pub fn diff_catalogues(old: &Document, new: &Document) -> ChangeList {
    let collections = [old, new].map(|document| {
        let Document {
            networks,
            families,
            events,
        } = document;
        (networks, families, events)
    });
    let networks = collections.map(|(networks, ..)| {
        BTreeMap::from_iter(networks.iter().map(|network| (network.chain_id, network)))
    });
    let families = collections.map(|(_, families, _)| BTreeMap::from_iter(families));
    let entries = collections.map(|(.., events)| {
        BTreeMap::from_iter(events.iter().map(|entry| (&entry.pattern, entry)))
    });

    let mut changes = ChangeList::default();
    // The order of the entries breaks ties between patterns, so it is part of the behaviour.
    let is_in_both = |pattern: &&String| entries.iter().all(|map| map.contains_key(pattern));
    let [old_order, new_order] = collections.map(|(.., events)| {
        Vec::from_iter(events.iter().map(|entry| &entry.pattern).filter(is_in_both))
    });
    changes.append_change("events", old_order, new_order);
    append_collection_diff(&mut changes, "networks", networks);
    append_collection_diff(&mut changes, "families", families);
    append_collection_diff(&mut changes, "events", entries);
    changes
}
