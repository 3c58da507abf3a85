//! The ciphers that process payloads. Their crates are generic, so they are compiled at their
//! caller's optimisation level, and are about 90 times slower unoptimised. This crate is that
//! caller, and the dev profile optimises it.

use chacha20::{
    ChaCha20, KeyIvInit,
    cipher::{StreamCipher, StreamCipherSeek},
};
use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

pub type Nonce = [u8; 24];
pub type Tag = [u8; 16];

/// Encrypts or decrypts `bytes`, which are at `offset` in their stream. The nonce is constant, so
/// `key` must encrypt only one stream, and each of its offsets only once.
#[inline(never)]
pub fn apply_keystream(key: &[u8; 32], offset: usize, bytes: &mut [u8]) {
    let mut cipher = ChaCha20::new(key.into(), &[0; 12].into());
    cipher.seek(offset);
    cipher.apply_keystream(bytes);
}

/// Encrypts `bytes` with XChaCha20-Poly1305.
#[inline(never)]
pub fn encrypt_in_place(
    key: &[u8; 32],
    nonce: &Nonce,
    associated_data: &[u8],
    bytes: &mut [u8],
) -> Tag {
    XChaCha20Poly1305::new(key.into())
        .encrypt_inout_detached(nonce.into(), associated_data, bytes.into())
        .expect("it fails only past 256 GiB")
        .into()
}

/// The inverse of [`encrypt_in_place`]. Returns false if `tag` does not match.
#[inline(never)]
#[must_use]
pub fn try_decrypt_in_place(
    key: &[u8; 32],
    nonce: &Nonce,
    associated_data: &[u8],
    bytes: &mut [u8],
    tag: &Tag,
) -> bool {
    XChaCha20Poly1305::new(key.into())
        .decrypt_inout_detached(nonce.into(), associated_data, bytes.into(), tag.into())
        .is_ok()
}
