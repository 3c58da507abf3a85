//! Workload definitions. A *stream* is one event type and the endpoints subscribed to it.

use std::ops::Range;

/// If a workload has slow streams, they receive one event in this many.
const SLOW_EVENT_PERIOD: usize = 10;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// 32 endpoints; each event matches exactly one
    Spread,
    /// One endpoint
    Single,
    /// Each event matches 10 endpoints
    Fanout,
    /// `spread` with 64 KiB payloads
    Large,
    /// Open loop, 100 events/s to one endpoint
    Latency,
    /// `spread` plus 200 endpoints that respond after 5 s and receive 10% of the events
    Slow,
    /// `spread` with 1 MiB payloads
    Huge,
    /// `spread` from one publisher connection
    OneConnection,
    /// `spread` from 1,000 publisher connections
    ManyConnections,
}

#[derive(Clone, Copy)]
pub struct WorkloadConfig {
    /// Healthy streams have the lowest indexes. Their endpoints respond immediately by default.
    pub healthy_stream_count: usize,
    /// Slow streams have the remaining indexes.
    pub slow_stream_count: usize,
    pub endpoints_per_stream: usize,
    pub payload_bytes: usize,
    /// The publish rate of an open loop, or `None` for a closed loop.
    pub events_per_second: Option<u32>,
    pub connection_count: u16,
    /// Events per request.
    pub batch_size: u64,
    /// Ordering keys are assigned round-robin. If 0, events have no ordering key.
    pub ordering_key_count: u64,
}

impl Workload {
    /// The workloads that run by default. Only these run on Svix.
    pub const DEFAULTS: [Self; 6] = [
        Self::Spread,
        Self::Single,
        Self::Fanout,
        Self::Large,
        Self::Latency,
        Self::Slow,
    ];

    pub fn to_config(self) -> WorkloadConfig {
        let mut config = WorkloadConfig {
            healthy_stream_count: 32,
            slow_stream_count: 0,
            endpoints_per_stream: 1,
            payload_bytes: 1024,
            events_per_second: None,
            connection_count: 64,
            batch_size: 1,
            ordering_key_count: 0,
        };
        match self {
            Self::Spread => {}
            Self::Single => config.healthy_stream_count = 1,
            Self::Fanout => {
                config.healthy_stream_count = 1;
                config.endpoints_per_stream = 10;
            }
            Self::Large => config.payload_bytes = 64 << 10,
            Self::Latency => {
                config.healthy_stream_count = 1;
                config.events_per_second = Some(100);
            }
            Self::Slow => config.slow_stream_count = 200,
            Self::Huge => config.payload_bytes = 1 << 20,
            Self::OneConnection => config.connection_count = 1,
            Self::ManyConnections => config.connection_count = 1000,
        }
        config
    }
}

impl WorkloadConfig {
    pub fn is_open_loop(&self) -> bool {
        self.events_per_second.is_some()
    }

    pub fn count_streams(&self) -> usize {
        self.healthy_stream_count + self.slow_stream_count
    }

    /// An endpoint is healthy if its index is less than this count.
    pub fn count_healthy_endpoints(&self) -> usize {
        self.healthy_stream_count * self.endpoints_per_stream
    }

    pub fn get_ordering_key(&self, sequence: u64) -> Option<u64> {
        sequence.checked_rem(self.ordering_key_count)
    }

    /// Distributes events round-robin within the healthy streams and within the slow streams.
    pub fn get_stream_index(&self, sequence: u64) -> usize {
        let sequence = sequence as usize;
        if self.slow_stream_count == 0 {
            return sequence % self.healthy_stream_count;
        }
        let earlier_slow_event_count = sequence / SLOW_EVENT_PERIOD;
        if sequence % SLOW_EVENT_PERIOD == SLOW_EVENT_PERIOD - 1 {
            self.healthy_stream_count + earlier_slow_event_count % self.slow_stream_count
        } else {
            (sequence - earlier_slow_event_count) % self.healthy_stream_count
        }
    }

    pub fn get_endpoint_indexes(&self, stream_index: usize) -> Range<usize> {
        let first_index = stream_index * self.endpoints_per_stream;
        first_index..first_index + self.endpoints_per_stream
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_streams_receive_ten_percent_and_both_groups_are_uniform() {
        let workload = Workload::Slow.to_config();
        let mut event_counts = vec![0; workload.count_streams()];
        for sequence in 0..64_000 {
            event_counts[workload.get_stream_index(sequence)] += 1;
        }
        assert_eq!(event_counts[..32], [1800; 32]);
        assert_eq!(event_counts[32..], [32; 200]);
    }
}
