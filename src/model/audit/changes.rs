//! Computes the differences between two versions of a resource, redacted and bounded in size.
//!
//! A value enters a [`ChangeList`] only as a [`PublicValue`] or as a redacted URL. No type that
//! contains a `SecretText` or a plugin's `config` implements that trait.

use super::{ActorId, Audited};
use crate::{
    error::truncate_text,
    model::{
        endpoint::{BreakerState, Format, Ordering, PayloadShape, REDACTED, Retry},
        erasure::ErasureScope,
        event::EventState,
        id::{AttemptId, EndpointId, EventId},
        json::{to_text, to_value},
        key::Scope,
        plugin::{Digest, World},
        tenant::{EndpointDefaults, PrivateDestinations},
        time::Time,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use url::Url;
use utoipa::ToSchema;

/// A value with longer JSON text is replaced by a summary.
const MAX_VALUE_BYTES: usize = 4 << 10;
const SUMMARY_PREFIX_BYTES: usize = 256;
/// The limit on the JSON text of a list. It exceeds the largest possible diff of an endpoint, so
/// padding some fields cannot hide a change of another.
const MAX_LIST_BYTES: usize = 128 << 10;
/// The part of `MAX_LIST_BYTES` that is reserved for the brackets and the `OMITTED_FIELD` change.
const RESERVED_BYTES: usize = 128;
const OMITTED_FIELD: &str = "[omitted]";
const REDACTED_URL_PART: &str = "redacted";

/// A type whose values may be stored in the audit log.
pub trait PublicValue: Serialize {}

macro_rules! impl_public_value {
    ($($type:ty),+) => {$(impl PublicValue for $type {})+};
}

impl_public_value!(bool, u32, usize, i64, f64, str, String, Time, Digest);
impl_public_value!(ActorId, AttemptId, EndpointId, EventId);
impl_public_value!(
    BreakerState,
    ErasureScope,
    EventState,
    Format,
    Ordering,
    PayloadShape
);
impl_public_value!(EndpointDefaults, PrivateDestinations, Retry, Scope, World);
impl<T: PublicValue + ?Sized> PublicValue for &T {}
impl<T: PublicValue> PublicValue for Option<T> {}
impl<T: PublicValue> PublicValue for Vec<T> {}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
#[schema(as = AuditChange)]
pub struct Change {
    /// A dotted path, such as `retry.preset`.
    field: String,
    /// Null if the field was not set. A secret is `[redacted]`.
    from: Value,
    /// Null if the field is no longer set. A secret is `[redacted]`.
    to: Value,
}

#[derive(PartialEq)]
struct FieldValue {
    visible: Value,
    /// Detects a change of the part that `visible` redacts. It is never stored.
    secret_digest: Option<Digest>,
}

/// One version of a resource, by dotted path. A null field is absent.
#[derive(Default)]
pub struct FieldSet(BTreeMap<String, FieldValue>);

impl FieldSet {
    /// Adds an object as one field for each of its members.
    pub fn add_public(&mut self, field: &str, value: impl PublicValue) {
        self.add_json(field.into(), to_value(&value));
    }

    pub fn add_secret(&mut self, field: &str, secret: Option<&str>) {
        if let Some(secret) = secret {
            self.add_redacted(field, REDACTED.into(), secret);
        }
    }

    /// Redacts the credentials, query and fragment of `url`.
    pub fn add_url(&mut self, field: &str, url: &str) {
        self.add_redacted(field, redact_url(url), url);
    }

    fn add_redacted(&mut self, field: &str, visible: String, secret: &str) {
        let value = FieldValue {
            visible: visible.into(),
            secret_digest: Some(Digest::hash_bytes(secret)),
        };
        self.0.insert(field.into(), value);
    }

    fn add_json(&mut self, field: String, value: Value) {
        let visible = match value {
            Value::Null => return,
            Value::Object(members) => {
                for (name, member) in members {
                    self.add_json(format!("{field}.{name}"), member);
                }
                return;
            }
            // The API writes 60, not 60.0.
            Value::Number(number) => match number.as_f64() {
                Some(float) if number.is_f64() && (float as i64) as f64 == float => {
                    json!(float as i64)
                }
                _ => Value::Number(number),
            },
            other => other,
        };
        let value = FieldValue {
            visible,
            secret_digest: None,
        };
        self.0.insert(field, value);
    }
}

fn redact_url(text: &str) -> String {
    let Some(mut url) = Url::parse(text).ok().filter(Url::has_host) else {
        return REDACTED.into();
    };
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    if has_credentials
        && (url.set_password(None).is_err() || url.set_username(REDACTED_URL_PART).is_err())
    {
        return REDACTED.into();
    }
    url.set_query(url.query().map(|_| REDACTED_URL_PART));
    url.set_fragment(url.fragment().map(|_| REDACTED_URL_PART));
    url.into()
}

fn build_bounded_value(value: Option<&FieldValue>) -> Value {
    let Some(FieldValue { visible, .. }) = value else {
        return Value::Null;
    };
    let text = to_text(visible);
    if text.len() <= MAX_VALUE_BYTES {
        return visible.clone();
    }
    json!({
        "prefix": truncate_text(&text, SUMMARY_PREFIX_BYTES),
        "byteCount": text.len(),
        "digest": Digest::hash_bytes(&text),
    })
}

/// The changes of one audit event. Those beyond `MAX_LIST_BYTES` are only counted.
#[derive(Default)]
pub struct ChangeList {
    changes: Vec<Change>,
    byte_count: usize,
    omitted_count: usize,
}

impl ChangeList {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.omitted_count == 0
    }

    pub fn into_changes(mut self) -> Vec<Change> {
        if self.omitted_count > 0 {
            self.changes.push(Change {
                field: OMITTED_FIELD.into(),
                from: Value::Null,
                to: self.omitted_count.into(),
            });
        }
        self.changes
    }

    /// Appends the fields that differ, ordered by name, each with `prefix` before its name.
    pub(super) fn append_resource_diff<T: Audited>(
        &mut self,
        prefix: &str,
        old: Option<&T>,
        new: Option<&T>,
    ) {
        let [old, new] = [old, new].map(|resource| {
            let mut fields = FieldSet::default();
            if let Some(resource) = resource {
                resource.add_fields(&mut fields);
            }
            fields
        });
        self.append_diff(prefix, &old, &new);
    }

    pub(super) fn append_change(
        &mut self,
        field: &str,
        from: impl PublicValue,
        to: impl PublicValue,
    ) {
        let (mut old, mut new) = (FieldSet::default(), FieldSet::default());
        old.add_public(field, from);
        new.add_public(field, to);
        self.append_diff("", &old, &new);
    }

    pub(super) fn append_rotated_secret(&mut self, field: &str) {
        self.push_change(Change {
            field: field.into(),
            from: REDACTED.into(),
            to: REDACTED.into(),
        });
    }

    fn append_diff(&mut self, prefix: &str, old: &FieldSet, new: &FieldSet) {
        for field in BTreeSet::from_iter(old.0.keys().chain(new.0.keys())) {
            let (from, to) = (old.0.get(field), new.0.get(field));
            if from != to {
                self.push_change(Change {
                    field: format!("{prefix}{field}"),
                    from: build_bounded_value(from),
                    to: build_bounded_value(to),
                });
            }
        }
    }

    fn push_change(&mut self, change: Change) {
        let byte_count = self.byte_count + to_text(&change).len() + ",".len();
        if byte_count > MAX_LIST_BYTES - RESERVED_BYTES {
            self.omitted_count += 1;
        } else {
            self.byte_count = byte_count;
            self.changes.push(change);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const SECRET_MARKER: &str = "marked";

    /// A field's name starts with its kind: `public`, `secret` or `url`.
    struct TestResource(BTreeMap<String, String>);

    impl Audited for TestResource {
        fn add_fields(&self, fields: &mut FieldSet) {
            for (field, value) in &self.0 {
                match field.split('.').next() {
                    Some("public") => fields.add_public(field, value),
                    Some("secret") => fields.add_secret(field, Some(value)),
                    _ => fields.add_url(field, value),
                }
            }
        }
    }

    fn generate_resource(random: &mut StdRng, field_count: usize) -> TestResource {
        let mut fields = BTreeMap::new();
        for _ in 0..field_count {
            let secret = format!("{SECRET_MARKER}{}", random.random_range(0..2));
            let (kind, value) = match random.random_range(0..9) {
                0 => ("secret", secret),
                1 => ("url", format!("https://{secret}@example.com/")),
                2 => ("url", format!("https://:{secret}@example.com/")),
                3 => ("url", format!("https://example.com/?{secret}#{secret}")),
                4 => ("url", format!("{secret}:{secret}")),
                5 => ("public", "é\"".repeat(random.random_range(1000..1050))),
                _ => ("public", random.random_range(0..2).to_string()),
            };
            let index = random.random_range(0..field_count);
            fields.insert(format!("{kind}.{index}"), value);
        }
        TestResource(fields)
    }

    #[test]
    fn a_diff_is_complete_redacted_and_bounded() {
        let mut truncated_count = 0;
        for seed in 0..300 {
            let mut random = StdRng::seed_from_u64(seed);
            let field_count = if seed % 50 == 0 { 400 } else { 6 };
            let [old, new] = [(); 2].map(|()| generate_resource(&mut random, field_count));
            let mut list = ChangeList::default();
            list.append_resource_diff("", Some(&old), Some(&old));
            assert!(list.is_empty(), "seed {seed}");

            list.append_resource_diff("", Some(&old), Some(&new));
            let mut changes = list.into_changes();
            let text = to_text(&changes);
            assert!(text.len() <= MAX_LIST_BYTES, "seed {seed}");
            assert!(!text.contains(SECRET_MARKER), "seed {seed}");

            let omitted = changes.pop_if(|change| change.field == OMITTED_FIELD);
            let omitted_count = omitted.map_or(0, |change| change.to.as_u64().unwrap() as usize);
            truncated_count += usize::from(omitted_count > 0);
            let mut expected_fields = BTreeSet::from_iter(old.0.keys().chain(new.0.keys()));
            expected_fields.retain(|field| old.0.get(*field) != new.0.get(*field));
            for Change { field, from, to } in &changes {
                assert!(expected_fields.remove(field), "seed {seed}: {field}");
                for (actual, expected) in [(from, old.0.get(field)), (to, new.0.get(field))] {
                    assert_eq!(actual.is_null(), expected.is_none(), "seed {seed}: {field}");
                    assert!(to_text(actual).len() <= MAX_VALUE_BYTES, "seed {seed}");
                    if field.starts_with("public") && to_text(&expected).len() <= MAX_VALUE_BYTES {
                        assert_eq!(*actual, json!(expected), "seed {seed}: {field}");
                    }
                }
            }
            assert_eq!(expected_fields.len(), omitted_count, "seed {seed}");
        }
        assert!(truncated_count > 0, "no seed reached MAX_LIST_BYTES");
    }
}
