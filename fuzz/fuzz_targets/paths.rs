//! The input is a line of field paths, separated by commas, and then a document.

#![no_main]

use postern_json::{Path, Paths, Step, canonical, validate};
use serde_json::{Value, value::RawValue};

/// The unmatched steps of each path.
type RemainingPaths<'a> = Vec<&'a [Step]>;

fn deduplicate_paths(mut paths: RemainingPaths) -> RemainingPaths {
    paths.sort_by_key(|path| (path.as_ptr(), path.len()));
    paths.dedup();
    paths
}

/// The remaining steps of `paths` below `key`. An empty path has matched, and stays matched.
fn advance_paths<'a>(paths: &[&'a [Step]], key: &str) -> RemainingPaths<'a> {
    let mut remaining = Vec::new();
    for mut path in paths.iter().copied() {
        if let [] | [Step::AnyDepth, ..] = path {
            remaining.push(path);
            path = path.get(1..).unwrap_or_default();
        }
        if path.first().is_some_and(|step| step.matches(key)) {
            remaining.push(&path[1..]);
        }
    }
    deduplicate_paths(remaining)
}

/// Splits at brackets, and at the dots that follow a closing bracket.
fn split_key(key: &str) -> Vec<String> {
    let mut segments = vec![String::new()];
    let mut is_after_close = false;
    for character in key.chars() {
        match character {
            '[' | ']' => is_after_close = character == ']',
            '.' if is_after_close => {}
            _ => {
                segments.last_mut().unwrap().push(character);
                continue;
            }
        }
        segments.push(String::new());
    }
    segments.retain(|segment| !segment.is_empty());
    segments
}

/// Like `advance_paths`, with a key such as `a[0][b]` interpreted as nested keys.
fn advance_through_brackets<'a>(paths: &[&'a [Step]], key: &str) -> RemainingPaths<'a> {
    let mut current = paths.to_vec();
    for segment in split_key(key) {
        let mut remaining = advance_paths(&current, &segment);
        if segment.chars().all(|character| character.is_ascii_digit()) {
            remaining.extend(current);
        }
        current = deduplicate_paths(remaining);
    }
    current
}

/// A reference implementation of stripping, on a parsed tree.
fn strip_tree(value: &mut Value, paths: &[&[Step]]) {
    match value {
        Value::Array(elements) => {
            for element in elements {
                strip_tree(element, paths);
            }
        }
        Value::Object(members) => {
            for (key, mut member) in std::mem::take(members) {
                let mut remaining = advance_paths(paths, &key);
                if key.contains('[') {
                    remaining.extend(advance_through_brackets(paths, &key));
                }
                if remaining.iter().all(|path| !path.is_empty()) {
                    strip_tree(&mut member, &deduplicate_paths(remaining));
                    members.insert(key, member);
                }
            }
        }
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((paths, json)) = input.split_once('\n') else {
        return;
    };
    let is_valid = validate(json).is_ok();
    let tree = serde_json::from_str::<Value>(json);
    // `Value` is slightly stricter than `validate`, and `RawValue` has no depth limit.
    assert!(is_valid || tree.is_err());
    assert!(!is_valid || serde_json::from_str::<&RawValue>(json).is_ok());

    let Ok(path_set) = Paths::parse(paths.split(',')) else {
        return;
    };
    let stripped = path_set.strip(json);
    assert_eq!(stripped.is_ok(), is_valid);
    let Ok(stripped) = stripped else { return };
    assert_eq!(path_set.find(&stripped).unwrap(), None);
    assert_eq!(path_set.find(json).unwrap().is_none(), stripped == json);
    assert_eq!(path_set.select(json).unwrap().is_empty(), stripped == json);
    let mut original_bytes = json.bytes();
    for retained_byte in stripped.bytes() {
        assert!(
            original_bytes.any(|byte| byte == retained_byte),
            "stripping may only remove bytes"
        );
    }
    canonical(json).unwrap();

    if let Ok(mut expected) = tree {
        let parsed: Vec<Path> = paths.split(',').map(|path| path.parse().unwrap()).collect();
        strip_tree(
            &mut expected,
            &Vec::from_iter(parsed.iter().map(Path::steps)),
        );
        assert_eq!(serde_json::from_str::<Value>(&stripped).unwrap(), expected);
    }
});
