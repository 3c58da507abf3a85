//! The binary form of a [`Shape`], with big-endian integers:
//!
//! 1. The consent id, the catalogue version, the payload's slot and the transform output's slot,
//!    each an `i64`.
//! 2. A byte with [`HAS_FAMILY`] and [`HAS_TRANSFORM`], followed by those digests.
//! 3. For a payload stored as ranges, the published length and each range's start and end, each a
//!    `u32`.

use crate::model::{
    counters::CatalogueVersion,
    event::{AppliedTransform, PayloadLocation, Shape},
    message::BodySlot,
    payload_ranges::PayloadRanges,
    plugin::Digest,
};
use bytes::{Buf, BufMut};

const HAS_FAMILY: u8 = 1;
const HAS_TRANSFORM: u8 = 1 << 1;
/// The raw body is never a shape's payload or output, so its slot can mean none.
const NO_SLOT: BodySlot = BodySlot::RAW;

pub fn encode_shape(shape: &Shape) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.put_i64(shape.consent_id);
    bytes.put_i64(shape.catalogue_version.0);
    bytes.put_i64(shape.location.get_slot().unwrap_or(NO_SLOT).0);
    bytes.put_i64(
        shape
            .transform
            .and_then(|transform| transform.output_slot)
            .unwrap_or(NO_SLOT)
            .0,
    );
    bytes.put_u8(
        shape.family.map_or(0, |_| HAS_FAMILY) | shape.transform.map_or(0, |_| HAS_TRANSFORM),
    );
    for digest in [
        shape.family,
        shape.transform.map(|transform| transform.plugin),
    ]
    .into_iter()
    .flatten()
    {
        bytes.put_slice(&digest.0);
    }
    if let PayloadLocation::Ranges(payload) = &shape.location {
        bytes.put_u32(payload.published_length);
        for range in payload.ranges.iter() {
            bytes.put_u32(range.start);
            bytes.put_u32(range.end);
        }
    }
    bytes
}

fn take_digest(bytes: &mut &[u8]) -> Option<Digest> {
    bytes.split_off(..32)?.try_into().ok().map(Digest)
}

pub fn decode_shape(mut bytes: &[u8]) -> Option<Shape> {
    let consent_id = bytes.try_get_i64().ok()?;
    let catalogue_version = CatalogueVersion(bytes.try_get_i64().ok()?);
    let payload_slot = BodySlot(bytes.try_get_i64().ok()?);
    let output_slot = Some(BodySlot(bytes.try_get_i64().ok()?)).filter(|slot| *slot != NO_SLOT);
    let digest_flags = bytes.try_get_u8().ok()?;
    let family = if digest_flags & HAS_FAMILY == 0 {
        None
    } else {
        Some(take_digest(&mut bytes)?)
    };
    let transform = if digest_flags & HAS_TRANSFORM == 0 {
        None
    } else {
        Some(AppliedTransform {
            plugin: take_digest(&mut bytes)?,
            output_slot,
        })
    };
    let location = if payload_slot != NO_SLOT {
        PayloadLocation::Stored(payload_slot)
    } else if let Ok(published_length) = bytes.try_get_u32() {
        let mut ranges = Vec::new();
        while let Ok(start) = bytes.try_get_u32() {
            ranges.push(start..bytes.try_get_u32().ok()?);
        }
        PayloadLocation::Ranges(PayloadRanges {
            published_length,
            ranges: ranges.into(),
        })
    } else {
        PayloadLocation::Published
    };
    Some(Shape {
        consent_id,
        location,
        catalogue_version,
        family,
        transform,
    })
}
