//! The binary forms of statistics. Every number is a zigzag LEB128 varint.
//!
//! - Attempt counts are the number of cells, and for each cell its `second` minus the previous
//!   cell's, its latency bucket, `succeeded` and `failed`.
//! - A delta has, for each endpoint, its 16-byte id, `is_deleted`, `backlog`, `dead_letters` and
//!   its attempt counts.

use crate::{
    model::{
        id::EndpointId,
        statistics::{AttemptCell, AttemptCounts, EndpointChange, LatencyBucket, QueueCounts},
    },
    store::codec::{FromColumn, Parameter, ToParameter},
};
use bytes::{Buf, BufMut};

fn put_varint(bytes: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

fn take_varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8().ok()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

fn put_attempts(bytes: &mut Vec<u8>, attempts: &AttemptCounts) {
    put_varint(bytes, attempts.cells.len() as i64);
    let mut previous_second = 0;
    for cell in &attempts.cells {
        put_varint(bytes, cell.second - previous_second);
        put_varint(bytes, cell.latency.0.into());
        put_varint(bytes, cell.succeeded);
        put_varint(bytes, cell.failed);
        previous_second = cell.second;
    }
}

fn take_attempts(bytes: &mut &[u8]) -> Option<AttemptCounts> {
    let cell_count = usize::try_from(take_varint(bytes)?).ok()?;
    let mut cells = Vec::with_capacity(cell_count.min(bytes.len()));
    let mut second = 0_i64;
    for _ in 0..cell_count {
        second = second.checked_add(take_varint(bytes)?)?;
        cells.push(AttemptCell {
            second,
            latency: LatencyBucket(take_varint(bytes)?.try_into().ok()?),
            succeeded: take_varint(bytes)?,
            failed: take_varint(bytes)?,
        });
    }
    Some(AttemptCounts { cells })
}

pub fn put_change(bytes: &mut Vec<u8>, endpoint: EndpointId, change: &EndpointChange) {
    bytes.put_u128(endpoint.0);
    put_varint(bytes, change.is_deleted.into());
    put_varint(bytes, change.queue.backlog);
    put_varint(bytes, change.queue.dead_letters);
    put_attempts(bytes, &change.attempts);
}

impl FromColumn for Vec<(EndpointId, EndpointChange)> {
    type Stored = Vec<u8>;

    fn from_column(stored: Vec<u8>) -> Option<Self> {
        let bytes = &mut &stored[..];
        let mut changes = Vec::new();
        while !bytes.is_empty() {
            let endpoint = EndpointId(bytes.try_get_u128().ok()?);
            let change = EndpointChange {
                is_deleted: take_varint(bytes)? != 0,
                queue: QueueCounts {
                    backlog: take_varint(bytes)?,
                    dead_letters: take_varint(bytes)?,
                },
                attempts: take_attempts(bytes)?,
            };
            changes.push((endpoint, change));
        }
        Some(changes)
    }
}

impl<'a> ToParameter<'a> for AttemptCounts {
    const NULL: Parameter<'a> = Parameter::Bytes(None);

    fn to_parameter(&self) -> Parameter<'a> {
        let mut bytes = Vec::new();
        put_attempts(&mut bytes, self);
        Parameter::Bytes(Some(bytes.into()))
    }
}

impl FromColumn for AttemptCounts {
    type Stored = Option<Vec<u8>>;

    /// Null is no attempts.
    fn from_column(stored: Option<Vec<u8>>) -> Option<Self> {
        stored.map_or(Some(Self::default()), |bytes| {
            take_attempts(&mut &bytes[..])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_has_a_fixed_encoding_and_a_truncated_one_is_rejected() {
        let build_cell = |second, succeeded| AttemptCell {
            second,
            latency: LatencyBucket(64),
            succeeded,
            failed: 1,
        };
        let change = EndpointChange {
            is_deleted: true,
            queue: QueueCounts {
                backlog: -2,
                dead_letters: 3,
            },
            attempts: AttemptCounts {
                cells: vec![build_cell(100, -1), build_cell(101, 0)],
            },
        };
        let mut bytes = Vec::new();
        put_change(&mut bytes, EndpointId(7), &change);
        assert_eq!(
            bytes[15..],
            [7, 2, 3, 6, 4, 200, 1, 128, 1, 1, 2, 2, 128, 1, 0, 2]
        );
        let decode = |bytes: &[u8]| Vec::<(_, _)>::from_column(bytes.to_vec());
        assert_eq!(decode(&bytes), Some(vec![(EndpointId(7), change)]));
        for length in 1..bytes.len() {
            assert_eq!(decode(&bytes[..length]), None);
        }
    }
}
