//! The record of which deliveries the sink received during one phase.

use crate::marker::Marker;
use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq)]
pub enum EndpointKind {
    Healthy,
    /// Its deliveries are counted, but excluded from rates and latencies.
    Slow,
}

#[derive(PartialEq, Eq, Hash)]
pub struct DeliveryKey {
    pub endpoint_index: usize,
    pub sequence: u64,
}

/// The first delivery of one event to one endpoint.
pub struct Delivery {
    pub endpoint_index: usize,
    pub sequence: u64,
    pub sent_at_us: u64,
    pub received_at_us: u64,
}

#[derive(Default)]
pub struct DeliveryLog {
    pub phase_id: u64,
    /// Deliveries to healthy endpoints, in order of arrival.
    pub deliveries: Vec<Delivery>,
    pub slow_delivery_count: usize,
    pub duplicate_count: usize,
    /// Successful responses, whether or not the request contained a marker.
    pub response_count: usize,
    pub received_keys: HashSet<DeliveryKey>,
}

impl DeliveryLog {
    /// Ignores a `marker` from another phase.
    pub fn record_delivery(
        &mut self,
        endpoint_index: usize,
        endpoint_kind: EndpointKind,
        marker: Marker,
        received_at_us: u64,
    ) {
        let Marker {
            phase_id,
            sequence,
            sent_at_us,
        } = marker;
        if phase_id != self.phase_id {
            return;
        }
        let is_first_delivery = self.received_keys.insert(DeliveryKey {
            endpoint_index,
            sequence,
        });
        if !is_first_delivery {
            self.duplicate_count += 1;
        } else if endpoint_kind == EndpointKind::Slow {
            self.slow_delivery_count += 1;
        } else {
            self.deliveries.push(Delivery {
                endpoint_index,
                sequence,
                sent_at_us,
                received_at_us,
            });
        }
    }
}
