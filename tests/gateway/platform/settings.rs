//! Bounds and defaults of the server's settings.

use super::*;
use std::time::Duration;

#[test]
fn connection_settings_have_defaults() {
    let config = postern::config::Settings::default()
        .resolve_config()
        .unwrap();
    assert_eq!(
        (config.max_connections, config.idle_timeout),
        (8192, Duration::from_secs(920))
    );
}

#[tokio::test]
async fn a_setting_outside_its_bounds_fails_startup() {
    let long_key = "k".repeat(5000);
    for (name, value) in [
        ("POSTERN_MAX_CONNECTIONS", "15"),
        ("POSTERN_MAX_CONNECTIONS", "1000001"),
        ("POSTERN_IDLE_TIMEOUT_SECONDS", "0"),
        ("POSTERN_IDLE_TIMEOUT_SECONDS", "NaN"),
        ("POSTERN_IDLE_TIMEOUT_SECONDS", "920000"),
        ("POSTERN_LEASE_SECONDS", "10000"),
        ("POSTERN_CLEANUP_INTERVAL_SECONDS", "1e8"),
        ("POSTERN_FAILING_ALERT_SECONDS", "1e8"),
        ("POSTERN_ADMIN_KEY", &long_key),
        ("POSTERN_PUBLIC_URL", "http://127.0.0.1/?a=1"),
        ("POSTERN_PUBLIC_URL", "http://user:password@127.0.0.1"),
        ("POSTERN_LOG", "warning"),
    ] {
        assert_contains(
            &get_startup_error(Database::Sqlite, &[(name, value)]).await,
            name,
        );
    }
}
