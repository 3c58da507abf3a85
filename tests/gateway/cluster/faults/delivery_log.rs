//! Records publishes and deliveries. Message `n` goes to endpoint `n % ENDPOINT_COUNT`; the last
//! endpoint uses keyed ordering.

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use postern_receiver::Verifier;
use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

pub const ENDPOINT_COUNT: usize = 8;
pub const KEYED_ENDPOINT: usize = ENDPOINT_COUNT - 1;
pub const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX";
const MAX_DUPLICATES: usize = 256;

pub fn get_ordering_key(message: usize) -> usize {
    message / ENDPOINT_COUNT % 5
}

struct OpenRequest {
    id: usize,
    is_duplicate: bool,
}

/// A publish that the gateway acknowledged. The ticks are values of the log's logical clock.
struct PublishRecord {
    messages: Range<usize>,
    started_tick: usize,
    acknowledged_tick: usize,
}

#[derive(Default)]
struct EndpointLog {
    first_deliveries: Vec<usize>,
    /// Duplicate deliveries since the last fault.
    duplicate_count: usize,
    /// Requests that have no response yet.
    open_requests: Vec<OpenRequest>,
    /// The ids of duplicate requests that were open at the same time as another request.
    overlapping_duplicates: HashSet<usize>,
}

#[derive(Default)]
pub struct DeliveryLog {
    endpoints: [EndpointLog; ENDPOINT_COUNT],
    /// For each message, the hash of the `webhook-id` and body that it was delivered with.
    fingerprints: HashMap<usize, u64>,
    /// The acknowledged publishes.
    publishes: Vec<PublishRecord>,
    ticks: usize,
    violations: Vec<String>,
    pub duplicate_count: usize,
    pub max_duplicate_count: usize,
}

impl DeliveryLog {
    pub fn advance_clock(&mut self) -> usize {
        self.ticks += 1;
        self.ticks
    }

    pub fn record_publish(&mut self, messages: Range<usize>, started_tick: usize) {
        let acknowledged_tick = self.advance_clock();
        self.publishes.push(PublishRecord {
            messages,
            started_tick,
            acknowledged_tick,
        });
    }

    pub fn count_accepted(&self) -> usize {
        self.publishes
            .iter()
            .map(|publish| publish.messages.len())
            .sum()
    }

    pub fn count_delivered(&self) -> usize {
        self.fingerprints.len()
    }

    /// Whether every endpoint has received a message numbered `first` or higher.
    pub fn has_every_endpoint_received(&self, first: usize) -> bool {
        self.endpoints.iter().all(|endpoint| {
            endpoint
                .first_deliveries
                .last()
                .is_some_and(|last| *last >= first)
        })
    }

    pub fn list_missing(&self, end: usize) -> Vec<usize> {
        (0..end)
            .filter(|message| !self.fingerprints.contains_key(message))
            .take(20)
            .collect()
    }

    /// Returns the id of the request.
    fn record_request(&mut self, message: usize, fingerprint: u64) -> usize {
        let request = self.advance_clock();
        let previous_fingerprint = self.fingerprints.insert(message, fingerprint);
        let endpoint = &mut self.endpoints[message % ENDPOINT_COUNT];
        match previous_fingerprint {
            None => endpoint.first_deliveries.push(message),
            Some(previous_fingerprint) if previous_fingerprint == fingerprint => {
                endpoint.duplicate_count += 1
            }
            Some(_) => self.violations.push(format!(
                "message {message} was redelivered with another id or body"
            )),
        }
        endpoint.open_requests.push(OpenRequest {
            id: request,
            is_duplicate: previous_fingerprint.is_some(),
        });
        if message % ENDPOINT_COUNT != KEYED_ENDPOINT && endpoint.open_requests.len() > 1 {
            match endpoint
                .open_requests
                .iter()
                .find(|other| other.is_duplicate)
            {
                Some(duplicate) => {
                    endpoint.overlapping_duplicates.insert(duplicate.id);
                }
                None => self.violations.push(format!(
                    "message {message} overlapped another on a strict endpoint"
                )),
            }
        }
        request
    }

    /// Checks the duplicates and violations since the last call, and attributes them to `cause`.
    pub fn check_period(&mut self, cause: &str) {
        for (index, endpoint) in self.endpoints.iter_mut().enumerate() {
            let duplicate_count = std::mem::take(&mut endpoint.duplicate_count);
            self.duplicate_count += duplicate_count;
            self.max_duplicate_count = self.max_duplicate_count.max(duplicate_count);
            assert!(
                duplicate_count <= MAX_DUPLICATES,
                "endpoint {index} received {duplicate_count} duplicates after {cause}"
            );
        }
        assert!(
            self.violations.is_empty(),
            "after {cause}: {:.2000}",
            self.violations.join("; ")
        );
    }

    /// A lease cannot cancel a request that a node had started before SIGSTOP. The request is sent
    /// as a duplicate after SIGCONT, and may overlap a duplicate from the new lease holder. No
    /// other overlap is allowed. Returns the number of overlaps.
    pub fn check_overlaps(&self, freeze_count: usize) -> usize {
        let overlapping_duplicates = self
            .endpoints
            .iter()
            .map(|endpoint| endpoint.overlapping_duplicates.len());
        assert!(
            overlapping_duplicates
                .clone()
                .all(|count| count <= 2 * freeze_count),
            "duplicates overlapped on a strict endpoint"
        );
        overlapping_duplicates.sum()
    }

    /// Checks the ordering guarantee: no message is first delivered after one that follows it in
    /// its batch, or after one whose publish started after its own was acknowledged.
    pub fn check_order(&mut self) {
        self.publishes.sort_by_key(|publish| publish.messages.start);
        for (index, endpoint) in self.endpoints.iter().enumerate() {
            let mut latest_start = HashMap::new();
            let mut last_of_publish = HashMap::new();
            for &message in &endpoint.first_deliveries {
                let key = if index == KEYED_ENDPOINT {
                    get_ordering_key(message)
                } else {
                    0
                };
                let publish_index = self
                    .publishes
                    .partition_point(|publish| publish.messages.end <= message);
                let publish = &self.publishes[publish_index];
                let latest = latest_start.entry(key).or_insert(0);
                assert!(
                    publish.acknowledged_tick > *latest,
                    "message {message} was first delivered after one that was published later"
                );
                *latest = publish.started_tick.max(*latest);
                let previous = last_of_publish.insert((key, publish_index), message);
                assert!(
                    previous < Some(message),
                    "message {message} was first delivered after {previous:?} of its batch"
                );
            }
        }
    }
}

/// Removes a request from `open_requests` when the response is sent or the client disconnects.
struct OpenRequestGuard<'a> {
    delivery_log: &'a Mutex<DeliveryLog>,
    endpoint_index: usize,
    request_id: usize,
}

impl Drop for OpenRequestGuard<'_> {
    fn drop(&mut self) {
        self.delivery_log.lock().endpoints[self.endpoint_index]
            .open_requests
            .retain(|request| request.id != self.request_id);
    }
}

/// Builds the receiver for all endpoints. The request path is the endpoint index.
pub fn build_receiver_router(delivery_log: Arc<Mutex<DeliveryLog>>) -> axum::Router {
    #[derive(serde::Deserialize)]
    struct Envelope {
        payload: usize,
    }
    let verifier = Arc::new(Verifier::new([SECRET.parse().unwrap()]));
    axum::Router::new().fallback(
        async move |uri: http::Uri, headers: HeaderMap, body: Bytes| {
            use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
            let message = serde_json::from_slice::<Envelope>(&body).unwrap().payload;
            // This also verifies the timestamp, which shows whether the node used its own skewed
            // clock.
            if let Err(error) = verifier.verify(&headers, &body) {
                delivery_log
                    .lock()
                    .violations
                    .push(format!("message {message}: {error}"));
            }
            if uri.path()[1..].parse() != Ok(message % ENDPOINT_COUNT) {
                delivery_log
                    .lock()
                    .violations
                    .push(format!("message {message} went to {uri}"));
            }
            let fingerprint = BuildHasherDefault::<DefaultHasher>::new()
                .hash_one((&headers["webhook-id"], &body));
            let request_id = delivery_log.lock().record_request(message, fingerprint);
            let _guard = OpenRequestGuard {
                delivery_log: &delivery_log,
                endpoint_index: message % ENDPOINT_COUNT,
                request_id,
            };
            // Keep some requests open long enough to detect an overlap.
            if message.is_multiple_of(31) {
                tokio::time::sleep(Duration::from_millis(2)).await
            } else {
                tokio::task::yield_now().await
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "published later")]
    fn reordered_deliveries_are_detected() {
        let mut delivery_log = DeliveryLog::default();
        for messages in [0..ENDPOINT_COUNT, ENDPOINT_COUNT..2 * ENDPOINT_COUNT] {
            let started_tick = delivery_log.advance_clock();
            delivery_log.record_publish(messages, started_tick);
        }
        delivery_log.record_request(ENDPOINT_COUNT, 1);
        delivery_log.record_request(0, 2);
        delivery_log.check_order();
    }

    #[test]
    #[should_panic(expected = "overlapped another")]
    fn overlapping_requests_are_detected() {
        let mut delivery_log = DeliveryLog::default();
        delivery_log.record_request(0, 1);
        delivery_log.record_request(ENDPOINT_COUNT, 2);
        delivery_log.check_period("nothing");
    }
}
