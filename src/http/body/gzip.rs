//! Request bodies with `Content-Encoding: gzip`.

use flate2::read::MultiGzDecoder;
use http::{HeaderMap, header};
use std::io::{self, Read};

pub fn is_declared(headers: &HeaderMap) -> bool {
    let encoding = headers
        .get(header::CONTENT_ENCODING)
        .map(|value| value.as_bytes().trim_ascii());
    encoding.is_some_and(|name| {
        name.eq_ignore_ascii_case(b"gzip") || name.eq_ignore_ascii_case(b"x-gzip")
    })
}

/// The size of `compressed` once decoded, counted up to `limit + 1` in constant memory.
pub fn count_decoded_bytes(compressed: impl Read, limit: usize) -> io::Result<usize> {
    let mut decoded = MultiGzDecoder::new(compressed).take(limit as u64 + 1);
    io::copy(&mut decoded, &mut io::sink()).map(|byte_count| byte_count as usize)
}

/// `decoded_bytes` is what [`count_decoded_bytes`] returned.
pub fn decode_body(compressed: &[u8], decoded_bytes: usize) -> io::Result<Vec<u8>> {
    let mut decoded = vec![0; decoded_bytes];
    MultiGzDecoder::new(compressed)
        .read_exact(&mut decoded)
        .map(|()| decoded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::{Compression, read::GzEncoder};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const LIMIT: usize = 2000;

    fn compress(plain: &[u8], level: u32) -> Vec<u8> {
        let mut compressed = Vec::new();
        GzEncoder::new(plain, Compression::new(level))
            .read_to_end(&mut compressed)
            .unwrap();
        compressed
    }

    /// `POSTERN_FUZZ_CASES` makes it a longer run.
    #[test]
    fn a_body_decodes_exactly_or_is_refused_however_it_is_damaged() {
        let case_count =
            std::env::var("POSTERN_FUZZ_CASES").map_or(2000, |count| count.parse().unwrap());
        for seed in 0..case_count {
            let mut random = StdRng::seed_from_u64(seed);
            let alphabet_size = random.random_range(1..=255);
            let plain: Vec<u8> = (0..random.random_range(1..3000))
                .map(|_| random.random_range(0..alphabet_size))
                .collect();
            let (first, second) = plain.split_at(random.random_range(0..plain.len()));
            let mut compressed = [first, second]
                .map(|member| compress(member, random.random_range(0..10)))
                .concat();
            assert_eq!(
                count_decoded_bytes(&compressed[..], LIMIT).unwrap(),
                plain.len().min(LIMIT + 1),
                "seed {seed}"
            );
            assert_eq!(
                decode_body(&compressed, plain.len()).unwrap(),
                plain,
                "seed {seed}"
            );

            for _ in 0..random.random_range(1..4) {
                let index = random.random_range(0..compressed.len());
                match random.random_range(0..3) {
                    0 => compressed.truncate(index + 1),
                    1 => compressed.insert(index, random.random()),
                    _ => compressed[index] = random.random(),
                }
            }
            if let Ok(decoded_bytes @ ..=LIMIT) = count_decoded_bytes(&compressed[..], LIMIT) {
                // A cut between the members leaves a valid body.
                let decoded = decode_body(&compressed, decoded_bytes).unwrap();
                assert!(decoded == plain || decoded == first, "seed {seed}");
            }
        }
    }
}
