//! Pins the JSON that the database holds. Most fields have a default, so renaming one would drop
//! its stored values without an error.

use crate::{
    auth::Identity,
    maintenance::jobs::Job,
    model::{
        catalogue::RemovedPersonalField, endpoint::EndpointRecord, key::Scope,
        message::MessageDetails, source::SourceSettings, tenant::TenantSettings,
    },
    policy::{envelope::Rewrite, health::Health},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

fn assert_round_trip<T: DeserializeOwned + Serialize>(fixture_name: &str) {
    let path = format!(
        "{}/tests/fixtures/stored-json/{fixture_name}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    let stored_text = std::fs::read_to_string(path).unwrap();
    let loaded: T = serde_json::from_str(&stored_text)
        .unwrap_or_else(|error| panic!("{fixture_name}: {error}"));
    assert_eq!(
        serde_json::to_value(loaded).unwrap(),
        stored_text.parse::<Value>().unwrap(),
        "{fixture_name}"
    );
}

#[test]
fn every_stored_document_is_read_and_written_with_all_its_fields() {
    assert_round_trip::<MessageDetails>("message-details");
    assert_round_trip::<Health>("endpoint-health");
    assert_round_trip::<Identity>("identity");
    assert_round_trip::<EndpointRecord>("endpoint-record");
    assert_round_trip::<Rewrite>("transform-output");
    assert_round_trip::<SourceSettings>("source-settings");
    assert_round_trip::<TenantSettings>("tenant-settings");
    assert_round_trip::<Vec<Job>>("jobs");
    assert_round_trip::<Vec<RemovedPersonalField>>("removed-personal-fields");
    assert_round_trip::<Vec<Scope>>("key-scopes");
}
