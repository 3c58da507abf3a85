//! Compresses values before they are encrypted. It is a separate step, so that it can run before
//! the tenant's lock is taken and the value's id is known.

use crate::platform::threads::run_cpu_bound;
use bytes::Bytes;
use std::cell::RefCell;
use zstd::bulk::{Compressor, Decompressor};

/// A shorter value shrinks by too little to pay for the time.
const MIN_COMPRESSED_BYTES: usize = 256;
const ZSTD_LEVEL: i32 = 1;
/// Compressing a byte takes about this many times as long as reading one.
const COST_FACTOR: usize = 2;

thread_local! {
    // Creating a context takes longer than compressing a small payload.
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(ZSTD_LEVEL).expect("the level is valid"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// The discriminants are the first byte of a ciphertext.
#[derive(Clone, Copy, PartialEq, strum::FromRepr)]
#[repr(u8)]
pub(super) enum Encoding {
    Identity = 1,
    Zstd = 2,
}

/// A value that is compressed if that makes it shorter.
#[derive(Clone)]
pub struct CompressedBytes {
    pub(super) encoding: Encoding,
    pub(super) encoded: Bytes,
    /// Before compression.
    pub byte_count: usize,
}

impl CompressedBytes {
    pub fn new(value: impl Into<Bytes>) -> Self {
        let value = value.into();
        let byte_count = value.len();
        let (encoding, encoded) = match compress_value(&value) {
            Some(compressed) => (Encoding::Zstd, compressed.into()),
            None => (Encoding::Identity, value),
        };
        Self {
            encoding,
            encoded,
            byte_count,
        }
    }
}

fn compress_value(value: &[u8]) -> Option<Vec<u8>> {
    if value.len() < MIN_COMPRESSED_BYTES {
        return None;
    }
    let compress = || COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(value));
    let mut compressed = run_cpu_bound(value.len() * COST_FACTOR, compress).ok()?;
    compressed.shrink_to_fit();
    (compressed.len() < value.len()).then_some(compressed)
}

/// `encoded` must be authenticated, since its header says how much to allocate.
pub(super) fn decode_value(encoding: Encoding, encoded: Vec<u8>) -> Option<Vec<u8>> {
    if encoding == Encoding::Identity {
        return Some(encoded);
    }
    let byte_count = zstd::zstd_safe::get_frame_content_size(&encoded).ok()?? as usize;
    let decompress = || DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&encoded, byte_count));
    run_cpu_bound(byte_count, decompress).ok()
}
