//! Computes the keyed hashes under which messages are indexed.

use crate::{
    config_cache::TenantSnapshot,
    crypto::DataKey,
    model::{
        catalogue::Catalogue,
        plugin::Digest,
        subject::{Subject, SubjectHash, SubjectPaths},
    },
    platform::threads::run_cpu_bound,
};
use std::{collections::HashMap, sync::Arc};

/// Bounds the index rows that one message adds to a commit.
const MAX_SUBJECTS_PER_MESSAGE: usize = 1000;

// The purposes are part of the stored format.
const SUBJECT_PURPOSE: &str = "subject";
const UNINDEXED_PURPOSE: &str = "unindexed-subjects";

pub fn hash_subject(key: &DataKey, subject: &Subject) -> SubjectHash {
    truncate_digest(key.hash_value(SUBJECT_PURPOSE, subject.as_bytes()))
}

fn truncate_digest(digest: Digest) -> SubjectHash {
    SubjectHash(u128::from_be_bytes(std::array::from_fn(|index| {
        digest.0[index]
    })))
}

/// Finds and hashes the subjects of one tenant's payloads under one catalogue.
pub struct SubjectHasher {
    key: Arc<DataKey>,
    catalogue: Arc<Catalogue>,
    paths_by_type: HashMap<String, Arc<SubjectPaths>>,
}

impl SubjectHasher {
    pub fn new(tenant: &TenantSnapshot) -> Self {
        Self {
            key: tenant.data_key.clone(),
            catalogue: tenant.catalogue.clone(),
            paths_by_type: HashMap::new(),
        }
    }

    /// The hash under which a message is indexed if it cannot be decoded, or has more than
    /// `MAX_SUBJECTS_PER_MESSAGE` subjects. Every erasure examines these messages.
    pub fn get_unindexed_hash(&self) -> SubjectHash {
        truncate_digest(self.key.hash_value(UNINDEXED_PURPOSE, b""))
    }

    pub fn has_subject_paths(&mut self, event_type: &str) -> bool {
        self.resolve_paths(event_type).count_paths() > 0
    }

    /// Returns the distinct hashes under which `payload` is indexed.
    pub fn hash_payload(&mut self, event_type: &str, payload: &[u8]) -> Vec<SubjectHash> {
        let paths = self.resolve_paths(event_type);
        let subjects = run_cpu_bound(payload.len() * paths.count_paths(), || {
            paths.collect_subjects(payload, MAX_SUBJECTS_PER_MESSAGE)
        });
        match subjects {
            Some(subjects) => Vec::from_iter(
                subjects
                    .iter()
                    .map(|subject| hash_subject(&self.key, subject)),
            ),
            None => vec![self.get_unindexed_hash()],
        }
    }

    pub fn contains_subject(
        &mut self,
        event_type: &str,
        payload: &[u8],
        hash: SubjectHash,
    ) -> bool {
        let paths = self.resolve_paths(event_type);
        run_cpu_bound(payload.len() * paths.count_paths(), || {
            paths.contains_subject(payload, |subject| hash_subject(&self.key, subject) == hash)
        })
    }

    fn resolve_paths(&mut self, event_type: &str) -> Arc<SubjectPaths> {
        if let Some(paths) = self.paths_by_type.get(event_type) {
            return paths.clone();
        }
        let paths = Arc::new(self.catalogue.resolve_subject_paths(event_type));
        self.paths_by_type.insert(event_type.into(), paths.clone());
        paths
    }
}
