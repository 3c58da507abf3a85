//! Stores an operation's result in the same commit as its effect, so that a repeated request has no
//! second effect.
//!
//! A write that finds a result for its key fails with `IdempotencyKeyInUse`. The caller then reads
//! that result from [`StoredResults`].

use crate::{
    crypto::Keyring,
    error::{Error, ErrorCode, Result},
    model::{plugin::Digest, time::Time},
    platform::clock::Clock,
    store::{ReadConnection, Store, StoredResult},
};
use std::{collections::HashSet, sync::Arc, time::Duration};

const RESULT_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug)]
pub struct IdempotencyKey {
    /// Of the caller's key and its scope.
    pub key_digest: Digest,
    pub request_digest: Digest,
}

type ResultEncoder<T> = Box<dyn Fn(&T) -> Vec<u8> + Send + Sync>;

/// A key, and the caller's encoding of the result `T`. The encoded bytes are opaque here.
pub struct Idempotency<T> {
    pub(super) key: IdempotencyKey,
    encode_result: ResultEncoder<T>,
}

impl<T: 'static> Idempotency<T> {
    pub fn new(
        key: IdempotencyKey,
        encode_result: impl Fn(&T) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        Self {
            key,
            encode_result: Box::new(encode_result),
        }
    }

    /// For an operation whose result `U` contains the `T`.
    pub fn adapt_result<U: 'static>(self, get_part: fn(&U) -> &T) -> Idempotency<U> {
        Idempotency::new(self.key, move |result| {
            (self.encode_result)(get_part(result))
        })
    }

    pub(super) fn build_row(&self, keyring: &Keyring, result: &T, now: Time) -> StoredResult {
        StoredResult {
            key: self.key.key_digest,
            request_digest: self.key.request_digest,
            expires_at: now + RESULT_LIFETIME,
            ciphertext: keyring.encrypt_bytes(&(self.encode_result)(result)).into(),
        }
    }
}

/// Which of a transaction's keys already have a result.
pub(super) struct UsedKeys(HashSet<Digest>);

impl UsedKeys {
    pub async fn load_keys(
        reader: &mut ReadConnection,
        keys: Vec<IdempotencyKey>,
        now: Time,
    ) -> Result<Self> {
        let digests: Vec<_> = keys.iter().map(|key| key.key_digest).collect();
        let results = reader.get_stored_results(&digests, now).await?;
        Ok(Self(results.into_iter().map(|result| result.key).collect()))
    }

    pub fn check_unused<T>(&self, idempotency: Option<&Idempotency<T>>) -> Result<()> {
        if idempotency.is_some_and(|idempotency| self.0.contains(&idempotency.key.key_digest)) {
            let detail =
                "a request with this Idempotency-Key was just made: send it again for its response";
            return Err(Error::new(ErrorCode::IdempotencyKeyInUse, detail));
        }
        Ok(())
    }

    pub fn mark_used<T>(&mut self, idempotency: Option<&Idempotency<T>>) {
        self.0
            .extend(idempotency.map(|idempotency| idempotency.key.key_digest));
    }
}

pub struct StoredResults {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub keyring: Arc<Keyring>,
}

impl StoredResults {
    /// The encoded result of the first request with `key`. Fails if that request had another body.
    pub async fn find_result(&self, key: IdempotencyKey) -> Result<Option<Vec<u8>>> {
        let now = self.clock.read_steady_time();
        let mut results = self
            .store
            .acquire_reader()
            .await?
            .get_stored_results(&[key.key_digest], now)
            .await?;
        let Some(stored) = results.pop() else {
            return Ok(None);
        };
        if stored.request_digest != key.request_digest {
            let detail =
                "this Idempotency-Key was used with another body: use a new key for a new request";
            return Err(Error::new(ErrorCode::IdempotencyKeyReused, detail));
        }
        self.keyring.decrypt_bytes(&stored.ciphertext).map(Some)
    }
}
