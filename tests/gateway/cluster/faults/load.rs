//! Publishers that send each request to a random node and retry until one accepts it.

use super::delivery_log::{DeliveryLog, ENDPOINT_COUNT, get_ordering_key};
use crate::harness::{ApiClient, ApiResponse};
use http::Method;
use parking_lot::Mutex;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use std::{ops::Range, sync::Arc, time::Duration};
use tokio::time::sleep;

#[derive(Default)]
pub struct LoadGenerator {
    pub delivery_log: Arc<Mutex<DeliveryLog>>,
    /// The nodes that accept requests.
    pub nodes: Mutex<Vec<ApiClient>>,
    /// The messages that are released for publishing and that no publisher has taken.
    pub pending_messages: Mutex<Range<usize>>,
}

impl LoadGenerator {
    pub async fn run_publisher(self: Arc<Self>, mut rng: StdRng, max_batch_size: usize) {
        loop {
            let size = if rng.random_ratio(1, 4) {
                1
            } else {
                rng.random_range(1..=max_batch_size)
            };
            let messages = {
                let mut pending_messages = self.pending_messages.lock();
                let taken =
                    pending_messages.start..pending_messages.end.min(pending_messages.start + size);
                pending_messages.start = taken.end;
                taken
            };
            if messages.is_empty() {
                sleep(Duration::from_millis(5)).await;
                continue;
            }
            let started_tick = self.delivery_log.lock().advance_clock();
            while !self.try_publish(messages.clone(), &mut rng).await {
                sleep(Duration::from_millis(25)).await;
            }
            self.delivery_log
                .lock()
                .record_publish(messages, started_tick);
        }
    }

    async fn try_publish(&self, messages: Range<usize>, rng: &mut StdRng) -> bool {
        let Some(node) = self.nodes.lock().choose(rng).cloned() else {
            return false;
        };
        let entries = messages.clone().map(|message| {
            let endpoint_index = message % ENDPOINT_COUNT;
            let key = get_ordering_key(message);
            format!(r#"{{"type":"load","sourceId":"{message}","consumers":["c{endpoint_index}"],"orderingKey":"{key}","payload":{message}}}"#)
        });
        let list = Vec::from_iter(entries).join(",");
        let request = match messages.len() {
            1 => node.build_request(Method::POST, "/messages").body(list),
            _ => node
                .build_request(Method::POST, "/messages/batch")
                .body(format!(r#"{{"messages":[{list}]}}"#)),
        };
        let Ok(response) = ApiResponse::from_request(request).await else {
            return false;
        };
        assert!(
            matches!(response.status, 200 | 202 | 429 | 503),
            "{}: {:.500}",
            response.status,
            response.text
        );
        response.status < 300
    }
}
