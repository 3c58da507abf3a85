//! The name and component bytes of each built-in plugin. This is a separate crate because
//! `cargo package` excludes `plugins/` from the gateway's package.

/// The plugins that implement the `family` world.
pub const FAMILIES: &[(&str, &[u8])] = &[
    ("standard", include_bytes!("standard.wasm")),
    ("chain-log", include_bytes!("chain-log.wasm")),
];

/// The plugins that implement the `transform` world.
pub const TRANSFORMS: &[(&str, &[u8])] = &[
    ("filter", include_bytes!("filter.wasm")),
    ("cloudevents", include_bytes!("cloudevents.wasm")),
];

/// The plugins that implement the `source` world.
pub const SOURCES: &[(&str, &[u8])] = &[
    (
        "standard-webhooks",
        include_bytes!("source-standard-webhooks.wasm"),
    ),
    ("github", include_bytes!("source-github.wasm")),
    ("stripe", include_bytes!("source-stripe.wasm")),
    ("shopify", include_bytes!("source-shopify.wasm")),
    ("slack", include_bytes!("source-slack.wasm")),
    ("twilio", include_bytes!("source-twilio.wasm")),
    ("gitlab", include_bytes!("source-gitlab.wasm")),
    ("paddle", include_bytes!("source-paddle.wasm")),
    ("hmac", include_bytes!("source-hmac.wasm")),
];
