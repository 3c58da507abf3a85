//! Finds the original of a published retraction: the latest message that it retracts.

use crate::{
    error::Result,
    model::{
        id::{MessageId, TenantId},
        message::{EVERYONE, Lifecycle, Message},
        plugin::Digest,
    },
    shaping::{PreparedMessage, RetractionTarget},
    store::{CorrelationLookup, ReadConnection},
};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// An original that is further back among the messages of its correlation takes queries of its own.
const MAX_PRELOADED_CANDIDATES: usize = 8;

/// The latest stored messages of one correlation.
#[derive(Default)]
struct Candidates {
    /// The newest first.
    messages: Vec<Message>,
    /// The store has no older one.
    is_complete: bool,
}

impl Candidates {
    fn find_original(&self, retraction: &Message, target: &RetractionTarget) -> Option<&Message> {
        self.messages
            .iter()
            .find(|candidate| is_original(retraction, target, candidate))
    }

    fn get_oldest_id(&self) -> MessageId {
        self.messages
            .last()
            .map_or(MessageId::MAX, |oldest| oldest.id)
    }
}

/// The default has nothing preloaded, and queries the store for each retraction.
#[derive(Default)]
pub struct OriginalFinder {
    stored: HashMap<Digest, Candidates>,
    /// Those of `stored` that a retraction matches.
    pub preloaded_originals: HashSet<MessageId>,
    /// The messages that this transaction has buffered, the oldest first.
    buffered: HashMap<Digest, Vec<Arc<Message>>>,
}

impl OriginalFinder {
    /// Each round loads the next older message of every correlation that still lacks an original.
    /// Makes no query if `messages` has no retraction.
    pub async fn preload_candidates(
        reader: &mut ReadConnection,
        messages: &[(TenantId, &PreparedMessage)],
    ) -> Result<Self> {
        let mut finder = Self::default();
        let mut lookups = finder.list_missing_candidates(messages);
        for _ in 0..MAX_PRELOADED_CANDIDATES {
            if lookups.is_empty() {
                break;
            }
            let found = reader.list_previous_correlated(&lookups).await?;
            let mut found: HashMap<_, _> = found
                .into_iter()
                .map(|message| (message.correlation, message))
                .collect();
            for lookup in lookups {
                let candidates = finder.stored.entry(lookup.correlation).or_default();
                match found.remove(&Some(lookup.correlation)) {
                    Some(message) => candidates.messages.push(message),
                    None => candidates.is_complete = true,
                }
            }
            lookups = finder.list_missing_candidates(messages);
        }
        Ok(finder)
    }

    /// Also adds the originals that have been found to `preloaded_originals`.
    fn list_missing_candidates(
        &mut self,
        messages: &[(TenantId, &PreparedMessage)],
    ) -> Vec<CorrelationLookup> {
        let mut lookups = HashMap::new();
        for &(tenant, prepared) in messages {
            for target in &prepared.retraction_targets {
                let correlation = target.correlation;
                let candidates = self.stored.entry(correlation).or_default();
                if let Some(original) = candidates.find_original(&prepared.message, target) {
                    self.preloaded_originals.insert(original.id);
                } else if !candidates.is_complete {
                    let before = candidates.get_oldest_id();
                    lookups.insert(
                        correlation,
                        CorrelationLookup {
                            tenant,
                            correlation,
                            before,
                        },
                    );
                }
            }
        }
        lookups.into_values().collect()
    }

    pub fn add_buffered_message(&mut self, message: &Arc<Message>) {
        if let Some(correlation) = message.correlation {
            self.buffered
                .entry(correlation)
                .or_default()
                .push(message.clone());
        }
    }

    /// The latest message that matches any of the retraction's targets.
    pub async fn find_original(
        &self,
        reader: &mut ReadConnection,
        retraction: &PreparedMessage,
    ) -> Result<Option<Message>> {
        let mut matches = Vec::new();
        for target in &retraction.retraction_targets {
            matches.extend(self.find_match(reader, &retraction.message, target).await?);
        }
        Ok(matches.into_iter().max_by_key(|message| message.id))
    }

    async fn find_match(
        &self,
        reader: &mut ReadConnection,
        retraction: &Message,
        target: &RetractionTarget,
    ) -> Result<Option<Message>> {
        let is_match = |candidate: &Message| is_original(retraction, target, candidate);
        let buffered = self.buffered.get(&target.correlation).into_iter().flatten();
        if let Some(original) = buffered.rev().find(|candidate| is_match(candidate)) {
            return Ok(Some(Message::clone(original)));
        }
        let mut before = match self.stored.get(&target.correlation) {
            Some(candidates) => match candidates.find_original(retraction, target) {
                None if !candidates.is_complete => candidates.get_oldest_id(),
                original => return Ok(original.cloned()),
            },
            // A retraction has no id yet, unless it is a stored message that is being admitted
            // late.
            None if retraction.id == MessageId::MIN => MessageId::MAX,
            None => retraction.id,
        };
        loop {
            let page = reader
                .list_correlated_before(target.correlation, before)
                .await?;
            let Some(last) = page.last() else {
                return Ok(None);
            };
            before = last.id;
            if let Some(original) = page.into_iter().find(is_match) {
                return Ok(Some(original));
            }
        }
    }
}

fn is_original(retraction: &Message, target: &RetractionTarget, candidate: &Message) -> bool {
    // The audience of a damaged message is unknown, and its details must not be overwritten.
    !candidate.details.is_unreadable
        && candidate.lifecycle != Lifecycle::Retracted
        && postern_json::glob(&target.type_pattern, &candidate.event_type)
        && has_common_audience(retraction, candidate)
}

pub fn has_common_audience(retraction: &Message, original: &Message) -> bool {
    let is_shared =
        |consumer: &String| consumer == EVERYONE || original.is_addressed_to(Some(consumer));
    retraction
        .details
        .consumers
        .as_ref()
        .is_none_or(|consumers| consumers.iter().any(is_shared))
}
