//! Verification of a delivery's signature and timestamp.

use crate::{Claim, ClaimState, ClaimStore, Receipt, Secret, content_hash, secret::BASE64};
use base64::Engine;
use hmac::Mac;
use http::HeaderMap;
use std::time::{SystemTime, UNIX_EPOCH};

const MAX_CLOCK_SKEW_SECONDS: u64 = 300;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the `{0}` header is missing or malformed")]
    Header(&'static str),
    #[error("the timestamp is more than five minutes from this machine's clock")]
    Timestamp,
    #[error(
        "no signature matches: check the secret, and verify the body's bytes before parsing them"
    )]
    Signature,
    /// Respond with 2xx, and send the receipt if the endpoint requires receipts: the gateway did
    /// not receive the first.
    #[error("this event was already received")]
    Replayed,
    /// Respond with 503, so that the gateway retries: an earlier attempt's handler may still fail.
    #[error("an earlier attempt of this event is still being handled")]
    InProgress,
    #[error("the claim store failed: {0}")]
    Store(#[source] Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// A stable name for logs and metrics.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Header(_) => "HEADER_INVALID",
            Self::Timestamp => "TIMESTAMP_OUT_OF_RANGE",
            Self::Signature => "SIGNATURE_INVALID",
            Self::Replayed => "REPLAYED_EVENT",
            Self::InProgress => "EVENT_IN_PROGRESS",
            Self::Store(_) => "STORE_FAILED",
        }
    }
}

/// Checks deliveries against one or more secrets, so that a secret can be rotated.
#[derive(Clone, Debug)]
pub struct Verifier(Vec<Secret>);

/// A request whose signature matched.
#[derive(Debug)]
pub struct Delivery<'a> {
    /// The `webhook-id`: the same on every attempt of an event.
    pub event_id: &'a str,
    pub body: &'a [u8],
    headers: &'a HeaderMap,
    secret: &'a Secret,
}

fn require_header<'a>(headers: &'a HeaderMap, name: &'static str) -> Result<&'a str, Error> {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .ok_or(Error::Header(name))
}

impl Verifier {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        Self(secrets.into_iter().collect())
    }

    pub fn verify<'a>(
        &'a self,
        headers: &'a HeaderMap,
        body: &'a [u8],
    ) -> Result<Delivery<'a>, Error> {
        self.verify_at(headers, body, SystemTime::now())
    }

    pub fn verify_at<'a>(
        &'a self,
        headers: &'a HeaderMap,
        body: &'a [u8],
        now: SystemTime,
    ) -> Result<Delivery<'a>, Error> {
        let event_id = require_header(headers, "webhook-id")?;
        let timestamp = require_header(headers, "webhook-timestamp")?;
        let sent_seconds: u64 = timestamp
            .parse()
            .map_err(|_| Error::Header("webhook-timestamp"))?;
        let now_seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        if sent_seconds.abs_diff(now_seconds) > MAX_CLOCK_SKEW_SECONDS {
            return Err(Error::Timestamp);
        }
        let signatures: Vec<_> = require_header(headers, "webhook-signature")?
            .split(' ')
            .filter_map(|entry| BASE64.decode(entry.strip_prefix("v1,")?).ok())
            .collect();
        let secret = self.0.iter().find(|secret| {
            let mac = secret.compute_mac(event_id, timestamp, body);
            signatures
                .iter()
                .any(|signature| mac.clone().verify_slice(signature).is_ok())
        });
        Ok(Delivery {
            event_id,
            body,
            headers,
            secret: secret.ok_or(Error::Signature)?,
        })
    }
}

impl Delivery<'_> {
    /// Locks `event_id` until the claim is committed or dropped. Fails with [`Error::Replayed`] if
    /// a claim on it was committed, and with [`Error::InProgress`] if one is still held.
    pub async fn begin_claim<S: ClaimStore>(&self, store: &S) -> Result<Claim<S>, Error> {
        let state = store
            .begin(self.event_id)
            .await
            .map_err(|error| Error::Store(error.into()))?;
        match state {
            ClaimState::Acquired(transaction) => Ok(Claim { transaction }),
            ClaimState::InProgress => Err(Error::InProgress),
            ClaimState::Committed => Err(Error::Replayed),
        }
    }

    /// The receipt for this attempt, signed with the secret that verified it.
    pub fn receipt(&self) -> Result<Receipt, Error> {
        let receipt = Receipt {
            delivery_id: require_header(self.headers, "webhook-delivery-id")?.into(),
            endpoint_id: require_header(self.headers, "webhook-endpoint-id")?.into(),
            evt_id: self.event_id.into(),
            inner_event_hash: content_hash(self.body),
            consumer_signature: String::new(),
        };
        Ok(receipt.signed(self.secret))
    }
}
