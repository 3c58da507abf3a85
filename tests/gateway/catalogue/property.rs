//! Generated schemas and payloads. `POSTERN_TEST_SCHEMA_CASES` sets how many schemas, and
//! `POSTERN_TEST_SCHEMA_SEED` the first seed.

use super::{generator::Generator, *};
use postern::error::ErrorCode;
use postern::model::catalogue::{Catalogue, Document, build_manifest};
use postern::model::counters::CatalogueVersion;

const PAYLOADS_PER_SCHEMA: usize = 30;

fn read_setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// `None` if the manifest has a keyword that a draft 7 validator reads differently from the
/// gateway.
fn compile_manifest_schema(catalogue: &Catalogue, source: &Value) -> Option<jsonschema::Validator> {
    let mut document = serde_json::to_value(build_manifest(catalogue, "tenant")).unwrap();
    let text = document.to_string();
    let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| text.contains(keyword));
    let is_draft7 = source.get("$schema").is_some();
    if has_any(&["unevaluated", "minContains", "maxContains"])
        || has_any(&["uuid", "\"date\"", "regex", "contentMediaType"]) && !is_draft7
    {
        return None;
    }
    document["$ref"] = "#/components/messages/t/payload/properties/payload".into();
    Some(jsonschema::draft7::new(&document).unwrap())
}

/// Returns how many payloads were compared.
fn check_seed(seed: u64) -> usize {
    let mut generator = Generator::new(seed);
    let schema = generator.generate_schema();
    let payloads: Vec<_> = (0..PAYLOADS_PER_SCHEMA)
        .map(|index| generator.generate_value(index % 4))
        .collect();
    let reference_validator = jsonschema::options().offline().build(&schema);
    let document =
        Document::parse_json(&json!({"events": [{"type": "t", "schema": schema}]}).to_string())
            .unwrap();
    let catalogue = match Catalogue::new(document, CatalogueVersion::default(), Vec::new()) {
        Ok(catalogue) => catalogue,
        Err(findings) => {
            let message = &findings[0].message;
            let is_unsatisfiable = |reference_validator: &jsonschema::Validator| {
                !payloads
                    .iter()
                    .any(|payload| reference_validator.is_valid(payload))
            };
            let is_justified = message.contains("cycle")
                || reference_validator
                    .as_ref()
                    .map_or(true, |reference_validator| {
                        message.contains("no payload can") && is_unsatisfiable(reference_validator)
                    });
            assert!(is_justified, "seed {seed}: {message}\n{schema}");
            return 0;
        }
    };
    let Ok(reference_validator) = reference_validator else {
        return 0;
    };
    let rules = catalogue.get_rules("t");
    let translated = compile_manifest_schema(&catalogue, &schema);
    for payload in &payloads {
        let expected = reference_validator.is_valid(payload);
        let result = rules.validate_payload(payload.to_string().as_bytes());
        assert_eq!(
            result.is_ok(),
            expected,
            "seed {seed}: {result:?}\n{schema}\n{payload}"
        );
        if let Err(error) = result {
            let path = expect_string(&error.members["path"]);
            assert!(
                payload.pointer(&path).is_some(),
                "seed {seed}: {error}\n{schema}\n{payload}"
            );
        }
        if let Some(translated) = &translated {
            assert_eq!(
                translated.is_valid(payload),
                expected,
                "seed {seed}, manifest:\n{schema}\n{payload}"
            );
        }
    }
    // The reference validator may not terminate on this payload, so any result is accepted,
    // including the step limit error.
    if let Err(error) =
        rules.validate_payload(generator.generate_deep_value(128).to_string().as_bytes())
    {
        assert_eq!(error.code, ErrorCode::PayloadInvalid, "seed {seed}");
    }
    payloads.len()
}

#[test]
fn gateway_and_manifest_agree_with_the_reference_validator() {
    let first_seed = read_setting("POSTERN_TEST_SCHEMA_SEED", 0);
    let case_count = read_setting("POSTERN_TEST_SCHEMA_CASES", 400);
    let payload_count: usize = (first_seed..first_seed + case_count).map(check_seed).sum();
    println!("{case_count} schemas, {payload_count} payloads compared");
    assert!(payload_count >= case_count as usize * PAYLOADS_PER_SCHEMA / 2);
}
