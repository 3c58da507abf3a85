//! The pattern indexes return the same results as a linear scan, at lower cost.

use super::*;
use postern::model::catalogue::{
    Catalogue, Document, Entry, PatternIndex, PersonalField, RemovedPersonalField,
    RemovedPersonalFields, can_overlap,
};
use postern::model::counters::{CatalogueVersion, ConfigVersion};
use postern_json::glob;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::collections::BTreeSet;

fn generate_pattern(random: &mut StdRng) -> String {
    let parts = [
        "a",
        "b",
        "ab",
        ".",
        "é",
        "*",
        "*",
        "a-literal-of-two-fragments",
    ];
    (0..random.random_range(1..5))
        .map(|_| parts[random.random_range(0..parts.len())])
        .collect()
}

#[test]
fn pattern_index_agrees_with_a_scan() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..200 {
        let patterns = Vec::from_iter(
            (0..40)
                .map(|_| generate_pattern(&mut random))
                .collect::<BTreeSet<_>>(),
        );
        let index = PatternIndex::new(patterns.clone());
        for query in (0..40).map(|_| generate_pattern(&mut random)) {
            let scan_patterns = |test: fn(&str, &str) -> bool| {
                Vec::from_iter((0..patterns.len()).filter(|id| test(&patterns[*id], &query)))
            };
            let sort_ids = |mut ids: Vec<usize>| {
                ids.sort_unstable();
                ids
            };
            assert_eq!(
                sort_ids(index.find_matches(&query).collect()),
                scan_patterns(glob),
                "{query}"
            );
            assert_eq!(
                sort_ids(index.find_overlaps(&query).collect()),
                scan_patterns(can_overlap),
                "{query}"
            );
        }
    }
}

/// Computes the personal fields that `subscriptions` require, by exhaustive comparison.
fn scan_for_fields(entries: &[Entry], subscriptions: &[String]) -> BTreeSet<String> {
    let get_matching = |name: String| {
        entries
            .iter()
            .filter(move |entry| glob(&entry.pattern, &name))
    };
    let is_opt_in = |name: &String| {
        let get_rank = |entry: &&Entry| {
            (
                entry.pattern.contains('*'),
                usize::MAX - entry.pattern.replace('*', "").chars().count(),
            )
        };
        get_matching(name.clone())
            .min_by_key(get_rank)
            .unwrap()
            .opt_in
            == Some(true)
    };
    let is_reachable = |name: &String| {
        subscriptions.iter().any(|subscription| {
            if subscription == "*" {
                !is_opt_in(name)
            } else {
                can_overlap(subscription, name)
            }
        })
    };
    let mut fields = BTreeSet::new();
    for reached in entries.iter().filter(|entry| {
        entry
            .retracts
            .iter()
            .chain([&entry.pattern])
            .any(is_reachable)
    }) {
        for entry in get_matching(reached.pattern.clone()) {
            let retracted = entries.iter().filter(|other| {
                entry
                    .retracts
                    .iter()
                    .any(|each| can_overlap(each, &other.pattern))
            });
            let paths = retracted
                .chain([entry])
                .flat_map(|source| &source.personal_data);
            fields.extend(paths.map(|path| format!("{}.{path}", entry.pattern)));
        }
    }
    fields
}

#[tokio::test]
async fn fields_to_acknowledge_agree_with_a_scan() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..20 {
        let patterns: BTreeSet<_> = (0..12).map(|_| generate_pattern(&mut random)).collect();
        let mut events = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            let paths = Vec::from_iter(random.random_bool(0.7).then(|| format!("p{index}")));
            events.push(json!({
                "type": pattern,
                "personalData": paths,
                "identifiers": ["id"],
                "optIn": random.random_bool(0.3),
            }));
            if random.random_bool(0.3) {
                events.push(json!({
                    "type": format!("r{index}"),
                    "lifecycle": "retracted",
                    "retracts": [pattern],
                }));
            }
        }
        let document = Document::parse_json(
            &gateway
                .put_catalogue(json!({"events": events}))
                .await
                .to_string(),
        )
        .unwrap();
        for _ in 0..10 {
            let subscriptions = [generate_pattern(&mut random), generate_pattern(&mut random)];
            let consent_preview = gateway
                .send_get(&receiver.get_endpoint_path(&format!(
                    "/consent?subscriptions={}",
                    subscriptions.join(",")
                )))
                .await;
            assert_eq!(
                consent_preview.expect_success()["fields"],
                json!(scan_for_fields(&document.events, &subscriptions))
            );
        }
    }
}

/// 5,000 patterns of four shapes, each with a personal path, and 4,999 retractions below one wide
/// pattern.
fn build_large_catalogue() -> Value {
    let mut events = vec![json!({
        "type": "*",
        "personalData": (0..20).map(|index| format!("**.w{index}")).collect::<Vec<_>>(),
    })];
    for index in 0..5_000 {
        let pattern = ["shop.N.*", "*.shop.N", "*.N.middle.*", "shop.*.N.*"][index % 4]
            .replace('N', &format!("t{index}x"));
        events.push(
            json!({"type": pattern, "identifiers": ["id"], "personalData": [format!("p{index}")]}),
        );
        if index > 0 {
            let retracted = pattern.replace('*', "z");
            events.push(json!({
                "type": format!("undo{index}"),
                "lifecycle": "retracted",
                "retracts": [retracted],
            }));
        }
    }
    let networks: Vec<_> = (0..10_000)
        .map(|chain| json!({"chainId": chain, "finalityDepth": 1}))
        .collect();
    json!({"events": events, "networks": networks})
}

#[test]
fn lookup_cost_does_not_grow_with_the_number_of_patterns() {
    let catalogue = Catalogue::new(
        Document::parse_json(&build_large_catalogue().to_string()).unwrap(),
        CatalogueVersion::default(),
        Vec::new(),
    )
    .unwrap();
    for event_type in ["shop.t4x.a", "a.shop.t5x", "a.t6x.middle.b", "shop.a.t7x.b"] {
        assert!(catalogue.estimate_lookup_cost(event_type) < 10_000);
        assert_eq!(catalogue.get_rules(event_type).thin.paths.len(), 21);
    }
    assert_eq!(
        catalogue.get_rules("shop.t4x.z").retracted_by.as_deref(),
        Some("undo4")
    );
    assert_eq!(catalogue.get_rules("undo4").thin.paths.len(), 21);
    assert_eq!(catalogue.estimate_lookup_cost("undo4"), 0);
}

#[tokio::test]
async fn catalogue_of_ten_thousand_patterns_and_retractions_is_served() {
    let gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    gateway.put_catalogue(build_large_catalogue()).await;
    let manifest = gateway
        .send_get("/catalogue/manifest")
        .await
        .expect_success();
    assert_eq!(
        manifest["components"]["messages"]
            .as_object()
            .unwrap()
            .len(),
        10_000
    );
    let consent_preview = gateway
        .send_get(&receiver.get_endpoint_path("/consent"))
        .await
        .expect_success();
    assert_eq!(
        consent_preview["fields"].as_array().unwrap().len(),
        20 + 5_000 + 4_999 * 21
    );
    gateway.put_catalogue(json!({})).await;
    gateway
        .publish_message("shop.t4x.a", json!({"p4": 1}))
        .await;
    assert_peak_memory_is_bounded(&gateway);
}

#[test]
fn event_gets_only_the_personal_fields_of_its_type_that_were_removed_after_it() {
    let build_field = |version: i64| PersonalField {
        pattern: format!("t{}.*", version % 1_000),
        path: format!("p{version}"),
    };
    let removed = RemovedPersonalFields::new(
        (1..=100_000)
            .map(|version| RemovedPersonalField {
                field: build_field(version),
                removed_at: ConfigVersion(version),
            })
            .collect(),
    );
    assert_eq!(removed.find_applicable("t7.a", ConfigVersion(0)).len(), 100);
    assert_eq!(
        removed.find_applicable("t7.a", ConfigVersion(98_007)),
        [&build_field(99_007)]
    );
    assert_eq!(
        removed
            .find_applicable("t0.a", ConfigVersion(100_000))
            .len(),
        0
    );
}
