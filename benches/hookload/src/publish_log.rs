//! The record of which events the gateway accepted or rejected during one phase.

use crate::{delivery_log::DeliveryKey, workload::WorkloadConfig};
use anyhow::Result;
use hyper::StatusCode;
use std::{collections::BTreeMap, fmt};

/// A publish response with a status other than 202.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rejection {
    pub status: StatusCode,
    pub has_retry_after: bool,
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let status = self.status.as_u16();
        if self.has_retry_after {
            write!(formatter, "{status} with `Retry-After`")
        } else {
            write!(formatter, "{status} without `Retry-After`")
        }
    }
}

/// Numbers of failed requests. The key `None` counts those that received no response.
pub type RejectionCounts = BTreeMap<Option<Rejection>, usize>;

pub struct RequestOutcome {
    /// The sequence number of the first event in the request.
    pub first_sequence: u64,
    pub acked_at_us: Result<u64>,
}

pub struct AcceptedEvent {
    pub sequence: u64,
    pub acked_at_us: u64,
}

#[derive(Default)]
pub struct PublishLog {
    pub started_at_us: u64,
    /// Indexed by sequence number. `None` for an event that the gateway did not acknowledge.
    pub ack_times_us: Vec<Option<u64>>,
    pub rejected_event_count: usize,
    pub rejection_counts: RejectionCounts,
    pub first_error: Option<String>,
}

impl PublishLog {
    pub fn record_outcome(&mut self, outcome: RequestOutcome, batch_size: u64) {
        let start_index = outcome.first_sequence as usize;
        let end_index = start_index + batch_size as usize;
        if self.ack_times_us.len() < end_index {
            self.ack_times_us.resize(end_index, None);
        }
        match outcome.acked_at_us {
            Ok(acked_at_us) => self.ack_times_us[start_index..end_index].fill(Some(acked_at_us)),
            Err(error) => {
                self.rejected_event_count += batch_size as usize;
                let rejection = error.downcast_ref::<Rejection>().copied();
                *self.rejection_counts.entry(rejection).or_default() += 1;
                if self.first_error.is_none() {
                    self.first_error = Some(format!("{error:#}"));
                }
            }
        }
    }

    pub fn iter_accepted_events(&self) -> impl Iterator<Item = AcceptedEvent> {
        (0..)
            .zip(&self.ack_times_us)
            .filter_map(|(sequence, &ack_time_us)| {
                ack_time_us.map(|acked_at_us| AcceptedEvent {
                    sequence,
                    acked_at_us,
                })
            })
    }

    /// Yields every delivery of an accepted event that a healthy endpoint must receive.
    pub fn iter_expected_deliveries(
        &self,
        workload: &WorkloadConfig,
    ) -> impl Iterator<Item = DeliveryKey> {
        self.iter_accepted_events()
            .flat_map(|AcceptedEvent { sequence, .. }| {
                let stream_index = workload.get_stream_index(sequence);
                workload
                    .get_endpoint_indexes(stream_index)
                    .map(move |endpoint_index| DeliveryKey {
                        endpoint_index,
                        sequence,
                    })
            })
            .filter(|key| key.endpoint_index < workload.count_healthy_endpoints())
    }
}
