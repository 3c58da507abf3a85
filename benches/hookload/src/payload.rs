//! Event payloads, either generated or loaded from files.

use crate::marker::Marker;
use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use std::{fs, io::Write, path::Path, sync::Arc};

/// Generated payloads vary, so that a store gains nothing from compressing identical bodies.
const MAX_VARIANT_COUNT: usize = 251;
const MAX_TOTAL_VARIANT_BYTES: usize = 32 << 20;
const CUSTOMER_COUNT: u64 = 10_000;
/// An upper bound on the size of one more item plus the closing `note` member.
const RESERVED_SUFFIX_BYTES: usize = 140;

/// JSON objects whose first member is a marker. Each is a prefix that is written per event,
/// followed by one of `suffixes`, selected round-robin.
#[derive(Clone)]
pub struct PayloadSet {
    write_prefix: fn(Marker, &mut Vec<u8>),
    suffixes: Arc<[Vec<u8>]>,
}

impl PayloadSet {
    /// Generates order-like objects of exactly `payload_bytes` bytes.
    pub fn generate_orders(payload_bytes: usize) -> Self {
        let mut prefix = Vec::new();
        write_order_prefix(Marker::default(), &mut prefix);
        let suffix_bytes = payload_bytes - prefix.len();
        let variant_count =
            (MAX_TOTAL_VARIANT_BYTES / payload_bytes).clamp(1, MAX_VARIANT_COUNT) as u64;
        let suffixes = (1..=variant_count)
            .map(|seed| generate_order_suffix(seed, suffix_bytes))
            .collect();
        Self {
            write_prefix: write_order_prefix,
            suffixes,
        }
    }

    /// Loads every `*.json` file under `root_directory` that contains an object, without
    /// reformatting it.
    pub fn from_directory(root_directory: &Path) -> Result<Self> {
        let mut pending_directories = vec![root_directory.to_owned()];
        let mut suffixes = Vec::new();
        while let Some(directory) = pending_directories.pop() {
            let entries = fs::read_dir(&directory)
                .with_context(|| format!("cannot read directory {}", directory.display()))?;
            for entry in entries {
                let entry = entry?;
                let path = entry.path();
                if entry.file_type()?.is_dir() {
                    pending_directories.push(path);
                } else if path
                    .extension()
                    .is_some_and(|extension| extension == "json")
                    && let Some(suffix) = to_object_suffix(&fs::read(&path)?)
                {
                    suffixes.push(suffix);
                }
            }
        }
        ensure!(
            !suffixes.is_empty(),
            "no *.json file under {} contains a JSON object",
            root_directory.display()
        );
        suffixes.sort();
        Ok(Self {
            write_prefix: write_marker_prefix,
            suffixes: suffixes.into(),
        })
    }

    pub fn compute_mean_bytes(&self) -> f64 {
        let mut prefix = Vec::new();
        (self.write_prefix)(Marker::default(), &mut prefix);
        let suffix_bytes: usize = self.suffixes.iter().map(Vec::len).sum();
        prefix.len() as f64 + suffix_bytes as f64 / self.suffixes.len() as f64
    }

    pub fn write_payload(&self, marker: Marker, buffer: &mut Vec<u8>) {
        (self.write_prefix)(marker, buffer);
        let suffix_index = marker.sequence as usize % self.suffixes.len();
        buffer.extend_from_slice(&self.suffixes[suffix_index]);
    }
}

/// Returns the text that appends the members of `json` to an unclosed object and closes it, or
/// `None` if `json` is not a valid JSON object.
fn to_object_suffix(json: &[u8]) -> Option<Vec<u8>> {
    serde_json::from_slice::<IgnoredAny>(json).ok()?;
    let after_brace = json.trim_ascii().strip_prefix(b"{")?.trim_ascii_start();
    if after_brace == b"}" {
        return Some(after_brace.into());
    }
    Some([b",", after_brace].concat())
}

fn write_marker_prefix(marker: Marker, buffer: &mut Vec<u8>) {
    write!(buffer, r#"{{"mark":"{marker}""#).expect("writing to a Vec cannot fail");
}

fn write_order_prefix(marker: Marker, buffer: &mut Vec<u8>) {
    let customer = marker.sequence % CUSTOMER_COUNT;
    write_marker_prefix(marker, buffer);
    write!(
        buffer,
        r#","customer":{{"id":"cus_{customer:04}","email":"user{customer:04}@example.com"}},"#
    )
    .expect("writing to a Vec cannot fail");
}

/// Generates pseudorandom `items`, and a `note` that pads the suffix to `suffix_bytes`.
fn generate_order_suffix(seed: u64, suffix_bytes: usize) -> Vec<u8> {
    // A linear congruential generator, so that every run publishes the same items.
    let mut state = seed;
    let mut next_random = || {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        state >> 16
    };
    let mut suffix = String::from(r#""items":["#);
    while suffix.len() + RESERVED_SUFFIX_BYTES < suffix_bytes {
        suffix += &format!(
            r#"{{"sku":"{:012x}","title":"Item {:012x}{:012x}","quantity":{},"price":{},"taxable":true}},"#,
            next_random(),
            next_random(),
            next_random(),
            next_random() % 9 + 1,
            next_random() % 100_000,
        );
    }
    suffix.pop(); // The trailing comma.
    suffix += r#"],"note":""#;
    let terminator = r#""}"#;
    suffix += &"x".repeat(suffix_bytes - suffix.len() - terminator.len());
    suffix += terminator;
    suffix.into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::marker::find_markers;
    use serde_json::{Value, json};

    #[test]
    fn generated_payloads_have_exact_size_and_keep_markers_when_reencoded() {
        for (payload_bytes, sequence) in [(1024, 7), (1024, 123_456), (65_536, 250)] {
            let marker = Marker {
                phase_id: 0xabc,
                sequence,
                sent_at_us: 99,
            };
            let mut buffer = Vec::new();
            PayloadSet::generate_orders(payload_bytes).write_payload(marker, &mut buffer);
            assert_eq!(buffer.len(), payload_bytes);

            let payload: Value = serde_json::from_slice(&buffer).unwrap();
            assert!(payload["customer"]["email"].is_string());

            let envelope = serde_json::to_vec_pretty(&json!({ "data": payload })).unwrap();
            assert_eq!(find_markers(&envelope).collect::<Vec<_>>(), [marker]);
        }
    }

    #[test]
    fn truncated_marker_is_ignored() {
        assert_eq!(find_markers(b"HOOKLOAD00").count(), 0);
    }

    #[test]
    fn only_json_objects_are_converted_to_suffixes() {
        assert_eq!(to_object_suffix(b" { }\n").unwrap(), b"}");
        assert_eq!(
            to_object_suffix(br#"{ "a": 1.10}"#).unwrap(),
            br#","a": 1.10}"#
        );
        assert_eq!(to_object_suffix(b"[{}]"), None);
        assert_eq!(to_object_suffix(b"{"), None);
    }
}
