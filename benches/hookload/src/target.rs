//! The interface between the load generator and one gateway's API.

use crate::{api::ApiClient, marker::Marker, payload::PayloadSet, workload::WorkloadConfig};
use anyhow::Result;
use hyper::http::request::Builder;

/// A stream's events must have the type that [`format_event_type`] returns for its index.
pub trait Target: Send + Sync + 'static {
    /// Subscribes every URL in `urls_by_stream[stream_index]` to that stream.
    async fn create_subscriptions(
        &mut self,
        api: &ApiClient,
        urls_by_stream: &[Vec<String>],
    ) -> Result<()>;

    fn create_payloads(&self, workload: &WorkloadConfig) -> PayloadSet {
        PayloadSet::generate_orders(workload.payload_bytes)
    }

    /// Writes `workload.batch_size` events to `body`, starting at `marker.sequence`, and returns
    /// the request that publishes them, without its body.
    fn build_publish_request(
        &self,
        workload: &WorkloadConfig,
        marker: Marker,
        payloads: &PayloadSet,
        body: &mut Vec<u8>,
    ) -> Builder;
}

pub fn format_event_type(stream_index: usize) -> String {
    format!("bench.e{stream_index}.created")
}
