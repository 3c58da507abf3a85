//! The acknowledgment that makes an endpoint fat.

use super::EndpointService;
use crate::{
    auth::{Authorized, Principal, ReadConsent},
    error::{Error, ErrorCode, Result, check_field},
    model::{
        catalogue::{Catalogue, PersonalField},
        counters::ConfigVersion,
        endpoint::{Acknowledgment, Consent, EndpointRecord, PayloadShape, check_subscriptions},
        id::EndpointId,
        json::MergePatch,
        key::Scope,
        time::Time,
    },
    policy::consent::list_fields_to_acknowledge,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

const SHAPE_FIELD: &str = "defaultPayloadShape";
const ACKNOWLEDGMENT_FIELD: &str = "fatEventsAcknowledgment";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsentQuery {
    /// Comma-separated. The endpoint's own if absent.
    pub subscriptions: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ConsentNeeded {
    fields: Vec<String>,
}

impl EndpointService {
    pub fn list_fields_to_acknowledge(
        &self,
        principal: &Authorized<ReadConsent>,
        id: EndpointId,
        query: ConsentQuery,
    ) -> Result<ConsentNeeded> {
        let endpoint = principal.get_endpoint(id)?;
        let subscriptions = match query.subscriptions {
            Some(list) => list
                .split(',')
                .map(|subscription| subscription.trim().to_owned())
                .collect(),
            None => endpoint.subscriptions.clone(),
        };
        check_subscriptions(&subscriptions)?;
        Ok(ConsentNeeded {
            fields: list_fields_to_acknowledge(&principal.tenant.catalogue, &subscriptions),
        })
    }
}

pub fn changes_only_consent(patch: &MergePatch) -> bool {
    !patch.members.is_empty()
        && patch
            .members
            .keys()
            .all(|name| name == SHAPE_FIELD || name == ACKNOWLEDGMENT_FIELD)
}

/// A patch of an endpoint, as far as it affects consent.
pub struct ConsentChange<'a> {
    pub principal: &'a Principal,
    pub catalogue: &'a Catalogue,
    pub old: &'a EndpointRecord,
    pub patch: &'a MergePatch,
    /// The tenant's version with this change.
    pub version: ConfigVersion,
    pub now: Time,
}

impl ConsentChange<'_> {
    /// Updates the consent of the patched record `new` to match its settings.
    pub fn apply_to(&self, new: &mut EndpointRecord) -> Result<()> {
        let is_acknowledging = self
            .patch
            .members
            .get(ACKNOWLEDGMENT_FIELD)
            .is_some_and(|value| !value.is_null());
        let settings = &mut new.settings;
        if settings.default_payload_shape == PayloadShape::Thin {
            check_field(
                !is_acknowledging,
                ACKNOWLEDGMENT_FIELD,
                "needs \"defaultPayloadShape\": \"fat\"",
            )?;
            settings.fat_events_acknowledgment = None;
            new.consent = None;
            return Ok(());
        }
        if settings.url != self.old.settings.url && !self.principal.has_scope(Scope::Consent) {
            return Err(Error::new_forbidden(
                "changing the `url` of a fat endpoint sends personal fields elsewhere, so it \
                 needs the scope \"consent\"; a key without it can make the endpoint thin first",
            ));
        }
        let acknowledgment = settings.fat_events_acknowledgment.as_ref();
        let has_read_only_field = acknowledgment.is_some_and(|given| {
            given.acknowledged_by.is_some() || given.acknowledged_at.is_some()
        });
        check_field(
            !has_read_only_field,
            ACKNOWLEDGMENT_FIELD,
            "`acknowledgedBy` and `acknowledgedAt` are set by the gateway: leave them out",
        )?;
        if is_acknowledging || self.old.consent.is_none() {
            self.principal.require_scope(Scope::Consent)?;
            new.consent = Some(self.build_consent(acknowledgment));
        } else if acknowledgment.is_some()
            && settings.subscriptions == self.old.settings.subscriptions
        {
            return Ok(());
        }
        self.check_completeness(new)
    }

    fn build_consent(&self, acknowledgment: Option<&Acknowledgment>) -> Consent {
        let existing_fields: BTreeSet<_> = self
            .catalogue
            .list_personal_fields()
            .iter()
            .map(PersonalField::get_name)
            .collect();
        let mut granted_since = BTreeMap::new();
        for field in acknowledgment
            .iter()
            .flat_map(|given| &given.fields_acknowledged)
        {
            if let Some(version) = self
                .old
                .consent
                .as_ref()
                .and_then(|consent| consent.granted_since.get(field))
            {
                granted_since.insert(field.clone(), *version);
            } else if existing_fields.contains(field) {
                // A field that the catalogue gains later needs an acknowledgment of its own.
                granted_since.insert(field.clone(), self.version);
            }
        }
        Consent {
            granted_since,
            acknowledged_by: self.principal.key.as_ref().map(|key| key.id),
            acknowledged_at: self.now,
        }
    }

    fn check_completeness(&self, record: &EndpointRecord) -> Result<()> {
        let mut missing_fields =
            list_fields_to_acknowledge(self.catalogue, &record.settings.subscriptions);
        if let (Some(_), Some(consent)) =
            (&record.settings.fat_events_acknowledgment, &record.consent)
        {
            missing_fields.retain(|field| !consent.granted_since.contains_key(field));
            if missing_fields.is_empty() {
                return Ok(());
            }
        }
        let detail = format!(
            "a fat endpoint must list every personal field that it can get in \
             `fatEventsAcknowledgment.fieldsAcknowledged`; missing: [{}]",
            missing_fields.join(", ")
        );
        Err(Error::new(ErrorCode::WebhookFatAckIncomplete, detail)
            .with_member("id", "DALP-0517")
            .with_member("missing", missing_fields))
    }
}
