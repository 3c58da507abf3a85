//! The input is a line with a provider's signature header, and then a body.
//! The host computes MACs, so this covers the source plugins' parsing before and after that.

#![no_main]

use postern_plugin::source::Request;
use serde_json::Value;
use source_common::{check_unix_timestamp, find_list_entries, get_json_text};

const NOW_SECONDS: u64 = 1_800_000_000;

fn check_signature_header(list: &str) {
    let request = Request {
        method: "POST".into(),
        url: String::new(),
        headers: Vec::new(),
        body: Vec::new(),
        now: NOW_SECONDS,
        config: "{}".into(),
    };
    // The list formats of Stripe, Paddle and Standard Webhooks.
    for (separator, prefix) in [
        (",", "t="),
        (",", "v1="),
        (";", "ts="),
        (";", "h1="),
        (" ", "v1,"),
        (" ", "v1a,"),
    ] {
        let entries = Vec::from_iter(find_list_entries(list, separator, prefix));
        for entry in &entries {
            assert!(!entry.contains(separator) && list.contains(&format!("{prefix}{entry}")));
            let fresh_range = NOW_SECONDS as i128 - 300..=NOW_SECONDS as i128 + 300;
            let is_fresh = entry
                .parse()
                .is_ok_and(|sent_seconds: i128| fresh_range.contains(&sent_seconds));
            assert_eq!(check_unix_timestamp(&request, entry, 300).is_ok(), is_fresh);
        }
        // An appended entry is always found, and does not affect the others.
        let extended_list = format!("{list}{separator}{prefix}appended");
        assert!(
            find_list_entries(&extended_list, separator, prefix)
                .eq(entries.into_iter().chain(["appended"]))
        );
    }
}

fn check_body(bytes: &[u8]) {
    let id = get_json_text(bytes, &["id"]);
    if let Ok(tree) = serde_json::from_slice::<Value>(bytes) {
        match &tree["id"] {
            Value::String(text) => assert_eq!(id.as_ref(), Some(text)),
            Value::Number(_) => assert_eq!(
                serde_json::from_str::<Value>(&id.unwrap()).unwrap(),
                tree["id"]
            ),
            _ => assert_eq!(id, None),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [list, bytes] = Vec::from_iter(input.splitn(2, |byte| *byte == b'\n'))[..] {
        check_signature_header(&String::from_utf8_lossy(list));
        check_body(bytes);
    }
});
