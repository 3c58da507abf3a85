//! The key by which a repeated message is recognised, and its relation to the envelope's
//! `source_id`.

use super::id::{MessageId, SourceId};
use std::{fmt::Display, ops::Range};

/// Unique in a tenant. For a published message it is the `source_id`, `TYPE:vVERSION:FACT`. For a
/// message from a source it is the source's id, a space and the provider's id. No type has a space,
/// so the two forms cannot collide.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeduplicationKey(String);

/// The message that a `source_id` names.
#[derive(Debug, PartialEq)]
pub enum SourceIdTarget {
    Key(DeduplicationKey),
    /// A message without a key has its own id as the fact.
    Message(MessageId),
}

pub fn format_source_id(event_type: &str, version: u32, fact: impl Display) -> String {
    format!("{event_type}:v{version}:{fact}")
}

impl DeduplicationKey {
    /// `fact` is the publisher's `sourceId`, or the one that the family derived.
    pub fn from_fact(event_type: &str, version: u32, fact: impl Display) -> Self {
        Self(format_source_id(event_type, version, fact))
    }

    pub fn from_provider_id(source: SourceId, provider_id: impl Display) -> Self {
        Self(format!("{source} {provider_id}"))
    }

    /// For a published message, whose key is its whole `source_id`.
    pub fn from_source_id(source_id: &str) -> Self {
        Self(source_id.into())
    }

    /// `is_from_source` says which constructor made the key.
    pub fn to_source_id(&self, event_type: &str, version: u32, is_from_source: bool) -> String {
        if is_from_source {
            format_source_id(event_type, version, self.0.replacen(' ', ":", 1))
        } else {
            self.0.clone()
        }
    }

    /// Makes a fact that is published after its block was restored a new fact.
    pub fn append_restoration_count(&mut self, restoration_count: i64) {
        self.0 += &format!(":r{restoration_count}");
    }

    pub fn has_restoration_count(&self, restoration_count: i64) -> bool {
        self.0.ends_with(&format!(":r{restoration_count}"))
    }

    /// Makes the key unique to one message.
    pub fn append_message_id(&mut self, id: MessageId) {
        self.0 += &format!(":{id}");
    }

    /// Publishers' ids tend to increase, so with the type last, a commit changes one page of the
    /// index and not one for each type. No key contains a line break.
    pub fn to_stored(&self) -> String {
        match self.0.split_once(":v") {
            Some((event_type, fact)) => [fact, "\n", event_type].concat(),
            None => self.0.clone(),
        }
    }

    pub fn from_stored(stored: String) -> Self {
        match stored.split_once('\n') {
            Some((fact, event_type)) => Self([event_type, ":v", fact].concat()),
            None => Self(stored),
        }
    }
}

impl SourceIdTarget {
    /// Interprets the fact of a `source_id`, if the gateway made it: a message id, or a source's id
    /// and a provider's.
    pub fn from_generated_fact(fact: &str) -> Option<Self> {
        if let Some((source, provider_id)) = fact.split_once(':') {
            let key = DeduplicationKey::from_provider_id(source.parse().ok()?, provider_id);
            return Some(Self::Key(key));
        }
        fact.parse().ok().map(Self::Message)
    }

    /// The inverse of [`super::message::Message::get_source_id`].
    pub fn from_source_id(source_id: &str) -> Self {
        get_fact(source_id)
            .and_then(Self::from_generated_fact)
            .unwrap_or_else(|| Self::Key(DeduplicationKey::from_source_id(source_id)))
    }
}

/// The part of a `source_id` after its type and version.
pub fn get_fact(source_id: &str) -> Option<&str> {
    let (_, version_and_fact) = source_id.split_once(":v")?;
    Some(version_and_fact.split_once(':')?.1)
}

/// The stored keys of the published messages with this `version` and `fact`. Each is the range's
/// start followed by a type.
pub fn get_stored_fact_range(version: u32, fact: &str) -> Range<String> {
    format!("{version}:{fact}\n")..format!("{version}:{fact}\x0b")
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn the_stored_form_has_the_type_last() {
        assert_eq!(
            DeduplicationKey::from_fact("order.paid", 2, "ord:7").to_stored(),
            "2:ord:7\norder.paid"
        );
    }

    #[test]
    fn the_range_of_a_fact_has_its_keys_of_every_type_and_no_others() {
        let range = get_stored_fact_range(2, "ord:7");
        for (event_type, version, fact, is_expected) in [
            ("a", 2, "ord:7", true),
            ("z.z", 2, "ord:7", true),
            ("a", 22, "ord:7", false),
            ("a", 2, "ord:70", false),
            ("a", 2, "ord:", false),
        ] {
            let stored = DeduplicationKey::from_fact(event_type, version, fact).to_stored();
            assert_eq!(range.contains(&stored), is_expected, "{stored}");
        }
    }

    #[test]
    fn a_key_is_recovered_from_its_stored_form_and_from_its_source_id() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let fact: String = (0..random.random_range(1..12))
                .map(|_| [':', 'v', ' ', '1'][random.random_range(0..4)])
                .collect();
            let is_from_source = random.random();
            let key = if is_from_source {
                DeduplicationKey::from_provider_id(SourceId(random.random()), &fact)
            } else {
                DeduplicationKey::from_fact("order.paid", 1, &fact)
            };
            assert_eq!(DeduplicationKey::from_stored(key.to_stored()), key);
            let source_id = key.to_source_id("order.paid", 1, is_from_source);
            assert_eq!(
                SourceIdTarget::from_source_id(&source_id),
                SourceIdTarget::Key(key)
            );
        }
    }
}
