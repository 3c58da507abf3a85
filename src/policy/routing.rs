//! A tenant's endpoints, indexed so that routing costs by the endpoints that match. The maps share
//! structure between versions, so adding one endpoint does not copy the others.

use crate::model::{
    catalogue::TypeRules,
    endpoint::Endpoint,
    id::EndpointId,
    message::{EVERYONE, Message},
};
use imbl::{OrdMap, OrdSet};
use postern_json::glob;
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

#[derive(Clone, Default)]
pub struct RoutingTable {
    pub endpoints: OrdMap<EndpointId, Arc<Endpoint>>,
    /// One set holds all entries, since a set for each key would take a KiB for each subscription.
    index: OrdSet<IndexEntry>,
    /// The most subscriptions that any endpoint has had.
    max_subscription_count: usize,
    /// How many endpoints have the consumer `*`. Usually none has, which halves the lookups.
    everyone_count: usize,
}

/// A collision of the hashes only adds a candidate that is then ruled out.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct IndexEntry {
    stem: u32,
    audience: u32,
    endpoint: EndpointId,
}

/// About how many bytes of a payload are processed in the time of one index lookup or pattern
/// match.
const STEP_COST_BYTES: usize = 32;

#[derive(Clone, Copy, Hash)]
enum Audience<'a> {
    All,
    Of(Option<&'a str>),
}

fn hash_key(key: impl Hash) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as u32
}

/// An exact subscription itself; for a pattern, the whole segments before its first `*`.
fn get_stem(subscription: &str) -> &str {
    subscription
        .split_once('*')
        .map_or(subscription, |(literal, _)| {
            &literal[..literal.rfind('.').map_or(0, |dot| dot + 1)]
        })
}

fn list_index_entries(endpoint: &Endpoint) -> impl Iterator<Item = IndexEntry> {
    let audiences = [Audience::All, Audience::Of(endpoint.consumer.as_deref())].map(hash_key);
    let stems = endpoint
        .subscriptions
        .iter()
        .map(|subscription| hash_key(get_stem(subscription)));
    stems.flat_map(move |stem| {
        audiences.map(|audience| IndexEntry {
            stem,
            audience,
            endpoint: endpoint.id,
        })
    })
}

/// A type under which a message can be subscribed to.
struct Topic<'a> {
    name: &'a str,
    /// A bare `*` does not match it.
    is_opt_in: bool,
}

fn iter_topics<'a>(event_type: &'a str, rules: &'a TypeRules) -> impl Iterator<Item = Topic<'a>> {
    // A bare `*` matches a retraction by its own `optIn`, not by that of the types it retracts.
    let retracted = rules.retracts.iter().map(|retracted| Topic {
        name: &retracted.pattern,
        is_opt_in: true,
    });
    [Topic {
        name: event_type,
        is_opt_in: rules.is_opt_in,
    }]
    .into_iter()
    .chain(retracted)
}

/// Whether `endpoint`, if enabled, gets `message`.
pub fn matches_subscription(endpoint: &Endpoint, message: &Message, rules: &TypeRules) -> bool {
    let is_subscribed = |topic: Topic| {
        endpoint
            .subscriptions
            .iter()
            .any(|pattern| !(topic.is_opt_in && pattern == "*") && glob(pattern, topic.name))
    };
    message.is_addressed_to(endpoint.consumer.as_deref())
        && iter_topics(&message.event_type, rules).any(is_subscribed)
}

impl RoutingTable {
    pub fn get_endpoint(&self, id: EndpointId) -> Option<&Arc<Endpoint>> {
        self.endpoints.get(&id)
    }

    pub fn insert_endpoint(&mut self, endpoint: Endpoint) {
        self.remove_endpoint(endpoint.id);
        self.everyone_count += usize::from(endpoint.consumer.as_deref() == Some(EVERYONE));
        self.index.extend(list_index_entries(&endpoint));
        self.max_subscription_count = self
            .max_subscription_count
            .max(endpoint.subscriptions.len());
        self.endpoints.insert(endpoint.id, Arc::new(endpoint));
    }

    pub fn remove_endpoint(&mut self, id: EndpointId) {
        let Some(endpoint) = self.endpoints.remove(&id) else {
            return;
        };
        self.everyone_count -= usize::from(endpoint.consumer.as_deref() == Some(EVERYONE));
        for entry in list_index_entries(&endpoint) {
            self.index.remove(&entry);
        }
    }

    /// The enabled endpoints that get `message`, oldest first.
    pub fn find_endpoints(&self, message: &Message, rules: &TypeRules) -> Vec<Arc<Endpoint>> {
        self.select_endpoints(self.find_candidates(message, rules), message, rules)
    }

    /// The cost of [`Self::find_candidates`], in bytes of payload.
    pub fn estimate_search_cost(message: &Message, rules: &TypeRules) -> usize {
        let stem_count: usize = iter_topics(&message.event_type, rules)
            .map(|topic| topic.name.matches('.').count() + 2)
            .sum();
        stem_count * message.details.consumers.as_ref().map_or(2, Vec::len) * STEP_COST_BYTES
    }

    /// The cost of [`Self::select_endpoints`], in bytes of payload.
    pub fn estimate_selection_cost(&self, candidates: &[EndpointId], rules: &TypeRules) -> usize {
        candidates.len()
            * self.max_subscription_count
            * (1 + rules.retracts.len())
            * STEP_COST_BYTES
    }

    /// A superset of the endpoints that get `message`, with repeats.
    pub fn find_candidates(&self, message: &Message, rules: &TypeRules) -> Vec<EndpointId> {
        let everyone = (self.everyone_count > 0).then_some(Audience::Of(Some(EVERYONE)));
        let audiences: Vec<_> = match &message.details.consumers {
            Some(consumers) if consumers.iter().any(|name| name == EVERYONE) => vec![Audience::All],
            Some(consumers) => consumers
                .iter()
                .map(|name| Audience::Of(Some(name)))
                .chain(everyone)
                .collect(),
            None => [Audience::Of(None)].into_iter().chain(everyone).collect(),
        };
        let audiences = Vec::from_iter(audiences.into_iter().map(hash_key));
        let mut ids = Vec::new();
        for Topic { name: topic, .. } in iter_topics(&message.event_type, rules) {
            let stems = topic
                .match_indices('.')
                .map(|(dot, _)| &topic[..=dot])
                .chain(["", topic])
                .map(hash_key);
            for (stem, audience) in
                stems.flat_map(|stem| audiences.iter().map(move |audience| (stem, *audience)))
            {
                let bound = |endpoint| IndexEntry {
                    stem,
                    audience,
                    endpoint,
                };
                let entries = self
                    .index
                    .range(bound(EndpointId::MIN)..=bound(EndpointId::MAX));
                ids.extend(entries.map(|entry| entry.endpoint));
            }
        }
        ids
    }

    pub fn select_endpoints(
        &self,
        mut ids: Vec<EndpointId>,
        message: &Message,
        rules: &TypeRules,
    ) -> Vec<Arc<Endpoint>> {
        ids.sort_unstable();
        ids.dedup();
        let candidates = ids.into_iter().filter_map(|id| self.get_endpoint(id));
        candidates
            .filter(|endpoint| !endpoint.disabled && matches_subscription(endpoint, message, rules))
            .cloned()
            .collect()
    }
}
