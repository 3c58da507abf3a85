//! The input is a line each for a secret, `webhook-id`, `webhook-timestamp` and
//! `webhook-signature`, and then a body.

#![no_main]

use http::{HeaderMap, HeaderValue};
use postern_receiver::{Secret, Verifier};
use std::time::{Duration, UNIX_EPOCH};

const NOW_SECONDS: u64 = 1_800_000_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines: Vec<_> = input.splitn(5, |byte| *byte == b'\n').collect();
    let [secret, id, timestamp, signature, body] = lines[..] else {
        return;
    };
    let Ok(secret) = String::from_utf8_lossy(secret).parse::<Secret>() else {
        return;
    };
    let mut headers = HeaderMap::new();
    for (name, value) in [
        ("webhook-id", id),
        ("webhook-timestamp", timestamp),
        ("webhook-signature", signature),
    ] {
        let Ok(value) = HeaderValue::from_bytes(value) else {
            return;
        };
        headers.insert(name, value);
    }
    let verifier = Verifier::new([secret.clone()]);
    let now = UNIX_EPOCH + Duration::from_secs(NOW_SECONDS);
    let is_accepted = |headers: &_, body| verifier.verify_at(headers, body, now).is_ok();

    let [Ok(id), Ok(timestamp), Ok(signature)] =
        ["id", "timestamp", "signature"].map(|name| headers[format!("webhook-{name}")].to_str())
    else {
        assert!(!is_accepted(&headers, body));
        return;
    };
    let valid_signature = secret.sign(id, timestamp, body);
    let is_fresh = timestamp
        .parse()
        .is_ok_and(|sent_seconds| NOW_SECONDS.abs_diff(sent_seconds) <= 300);
    let is_listed = signature
        .split(' ')
        .any(|entry| entry == valid_signature || entry == valid_signature.trim_end_matches('='));
    assert_eq!(is_accepted(&headers, body), is_fresh && is_listed);

    // The valid entry is accepted regardless of other entries, and only for this body.
    let mut signed_headers = headers.clone();
    signed_headers.insert(
        "webhook-signature",
        format!("{signature} {valid_signature}").parse().unwrap(),
    );
    assert_eq!(is_accepted(&signed_headers, body), is_fresh);
    signed_headers.insert("webhook-signature", valid_signature.parse().unwrap());
    assert!(body.is_empty() || !is_accepted(&signed_headers, &body[1..]));
});
