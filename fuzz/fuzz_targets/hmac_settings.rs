//! The input is a line with a timestamp, and then the `config` of an `hmac` source.

#![no_main]

// The plugin is a `cdylib` that calls the host, so its pure modules are compiled in here.
#[path = "../../plugins/sources/hmac/src/settings.rs"]
#[expect(dead_code, reason = "only the plugin reads `scheme`")]
mod settings;
#[path = "../../plugins/sources/hmac/src/timestamp.rs"]
mod timestamp;
#[path = "../../plugins/sources/hmac/src/validation.rs"]
mod validation;

use http::{HeaderName, HeaderValue};
use settings::{Settings, TemplatePart, ValueLocation};
use source_common::{Config, find_list_entries};

/// Accepted settings describe a request that HTTP can carry, and a reply that the host can send.
fn check_accepted_settings(settings: &Settings) {
    assert!(settings.template.contains(&TemplatePart::Body));
    HeaderName::try_from(&settings.signature_header).unwrap();
    HeaderValue::try_from(format!(
        "{}{}",
        settings.signature_prefix, settings.separator
    ))
    .unwrap();
    // No accepted separator can overlap this non-ASCII placeholder for a signature.
    let entry = format!("{}é", settings.signature_prefix);
    assert!(find_list_entries(&entry, &settings.separator, &settings.signature_prefix).eq(["é"]));
    for header in [&settings.id, &settings.event_type, &settings.timestamp]
        .into_iter()
        .filter_map(ValueLocation::get_header_name)
    {
        HeaderName::try_from(header).unwrap();
    }
    if let Some(reply) = &settings.reply {
        assert!((200..300).contains(&reply.status));
        HeaderValue::try_from(reply.content_type.as_deref().unwrap_or_default()).unwrap();
    }
}

fn check_timestamp(text: &str) {
    let seconds = timestamp::parse_timestamp(text);
    // From 1973 to 5138, seconds and milliseconds give the same time.
    if let Ok(unix_time @ 100_000_000..100_000_000_000) = text.parse::<u64>() {
        assert_eq!(seconds, Some(unix_time));
        assert_eq!(
            timestamp::parse_timestamp(&format!("{unix_time}999")),
            seconds
        );
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((timestamp, config)) = input.split_once('\n') else {
        return;
    };
    check_timestamp(timestamp);
    let Ok(config) = Config::parse_object(config, &settings::SETTING_NAMES) else {
        return;
    };
    let Ok(settings) = Settings::from_config(&config) else {
        return;
    };
    if validation::validate_settings(&settings, &config).is_ok() {
        check_accepted_settings(&settings);
    }
});
