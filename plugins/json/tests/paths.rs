use postern_json::{
    JsonError, Path, Paths, canonical, glob, map_strings, quote, unquote, validate,
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;

fn strip_path(path: &str, json: &str) -> String {
    Paths::parse([path])
        .unwrap()
        .strip(json)
        .unwrap()
        .into_owned()
}

#[test]
fn each_path_rule_removes_only_the_matching_fields() {
    for (path, json, expected) in [
        ("a", r#"{"a":1,"b":1.10}"#, r#"{"b":1.10}"#),
        ("b", r#"{"a":1e400,"b":2}"#, r#"{"a":1e400}"#),
        ("a", r#"{"a":1,"A":2,"c":3,"\u0061":4}"#, r#"{"c":3}"#),
        (
            "a.b",
            r#"{"a":[[{"b":1,"c":2}],3],"b":4}"#,
            r#"{"a":[[{"c":2}],3],"b":4}"#,
        ),
        ("a[].b", r#"{"a":[{"b":1}]}"#, r#"{"a":[{}]}"#),
        ("a[]", r#"{"a":[1],"b":2}"#, r#"{"b":2}"#),
        ("[].a", r#"[{"a":1},2]"#, "[{},2]"),
        (
            "**.*email*",
            r#"{"eMail":1,"x":{"y":[{"an_email_2":2,"mail":3}]}}"#,
            r#"{"x":{"y":[{"mail":3}]}}"#,
        ),
        (
            "a.**.c",
            r#"{"a":{"c":1,"b":{"c":2}},"c":3}"#,
            r#"{"a":{"b":{}},"c":3}"#,
        ),
        ("a.**", r#"{"a":{"c":1},"c":3}"#, r#"{"c":3}"#),
        ("*.b", r#"{"a":{"b":1},"b":2}"#, r#"{"a":{},"b":2}"#),
        (r"a\.b", r#"{"a.b":1,"a":{"b":2}}"#, r#"{"a":{"b":2}}"#),
        (r"a\*", r#"{"a*":1,"ab":2}"#, r#"{"ab":2}"#),
        ("straße", r#"{"STRASSE":1,"STRAẞE":2}"#, "{}"),
        ("a.b", r#"{"a":"{\"b\":1}"}"#, r#"{"a":"{\"b\":1}"}"#),
        (
            "a",
            r#"{"\ud800":"\u0000","a":1}"#,
            r#"{"\ud800":"\u0000"}"#,
        ),
    ] {
        assert_eq!(strip_path(path, json), expected, "{path}");
    }
}

#[test]
fn a_path_matches_a_bracketed_key_as_it_would_nested_keys() {
    let is_match = |path: &str, key: &str| strip_path(path, &format!(r#"{{"{key}":1}}"#)) == "{}";
    for path in [
        "data.email",
        "**.email",
        "data",
        "data.*",
        "*.*mail*",
        r"data\[email\]",
        "*email*",
    ] {
        for key in ["data[email]", "Data[EMAIL]", r"data\u005bemail]"] {
            assert!(is_match(path, key), "{path} must match {key}");
        }
    }
    for (path, key, expected) in [
        ("a.b.c", "a[b][c]", true),
        ("a.b", "a[b][c]", true),
        ("a[].b", "a[0][b]", true),
        ("a.b", "a[][b]", true),
        ("a.b", "a[10][2][b][]", true),
        ("a.0.b", "a[0][b]", true),
        ("a.b.c", "a[0].b.c", true),
        (r"a.b\.c", "a[b.c]", true),
        ("a.b", "a[b", true),
        ("b", "0[b]", true),
        ("email", "data[email]", false),
        ("a.c", "a[b][c]", false),
        ("a.b", "a[bb]", false),
        ("a.1.b", "a[0][b]", false),
        ("a.b.c", "a[b]", false),
        ("a.b", "a.b", false),
    ] {
        assert_eq!(is_match(path, key), expected, "{path} on {key}");
    }
}

#[test]
fn both_interpretations_of_a_bracketed_key_continue_into_its_value() {
    let paths = Paths::parse([r"a\[b\].x", "a.b.y", "**.z"]).unwrap();
    assert_eq!(
        paths
            .strip(r#"{"a[b]":{"x":1,"y":2,"z":3,"n":4}}"#)
            .unwrap(),
        r#"{"a[b]":{"n":4}}"#
    );
}

#[test]
fn paths_that_would_silently_match_nothing_are_rejected() {
    for path in [
        "", "a..b", ".a", "a.", "a[0].b", "a[*]", "$.a", "/a/b", " a", "a. b", "a []", "[]", "a\\",
    ] {
        assert!(path.parse::<Path>().is_err(), "{path:?}");
    }
}

#[test]
fn depth_is_limited_to_128() {
    let build_nested_arrays = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(validate(&build_nested_arrays(128)), Ok(()));
    assert_eq!(
        validate(&build_nested_arrays(129)),
        Err(JsonError::TooDeep(128))
    );
    assert_eq!(
        Paths::parse(["a"])
            .unwrap()
            .find(&build_nested_arrays(100_000)),
        Err(JsonError::TooDeep(128))
    );
}

#[test]
fn canonical_text_compares_values_exactly() {
    let is_same_value = |a, b| canonical(a).unwrap() == canonical(b).unwrap();
    assert!(is_same_value(
        r#"{"b":[1.10,"\u0041\n"],"a":-0}"#,
        r#"{ "a":0, "b":[11e-1,"A\u000a"] }"#
    ));
    assert!(is_same_value("1e400", "10E+399"));
    assert!(!is_same_value(
        "100000000000000000000000000000001",
        "100000000000000000000000000000002"
    ));
    assert!(!is_same_value(r#""\ud800""#, r#""\ud801""#));
    assert!(!is_same_value("1", r#""1""#));
}

#[test]
fn only_changed_strings_are_reencoded() {
    let changed = map_strings(r#"{"x":["x","\u0079",1.10]}"#, |text| {
        (text == "x").then(|| "\"".into())
    });
    assert_eq!(changed.unwrap(), r#"{"\"":["\"","\u0079",1.10]}"#);
}

fn generate_documents() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i32>().prop_map(Value::from),
        ".{0,12}".prop_map(Value::from)
    ];
    leaf.prop_recursive(5, 48, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("[abAB]{1,2}", inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

/// A naive reference implementation of path matching.
fn matches_key_path(path: &[&str], keys: &[String]) -> bool {
    match (path, keys) {
        (["**", rest @ ..], _) => {
            (0..=keys.len()).any(|skip| matches_key_path(rest, &keys[skip..]))
        }
        ([step, path @ ..], [key, keys @ ..]) => {
            glob(step, &key.to_lowercase()) && matches_key_path(path, keys)
        }
        _ => path.is_empty() && keys.is_empty(),
    }
}

fn strip_tree(value: &mut Value, paths: &[Vec<&str>], parent_keys: &[String]) {
    match value {
        Value::Array(items) => {
            for item in items {
                strip_tree(item, paths, parent_keys);
            }
        }
        Value::Object(members) => {
            let append_key = |key: &String| [parent_keys, std::slice::from_ref(key)].concat();
            members.retain(|key, _| {
                !paths
                    .iter()
                    .any(|path| matches_key_path(path, &append_key(key)))
            });
            for (key, member) in members {
                strip_tree(member, paths, &append_key(key));
            }
        }
        _ => {}
    }
}

/// The JSON that a form parser produces for one field. An empty segment is an array.
fn nest_segments(segments: &[&str]) -> Value {
    segments
        .iter()
        .rfold(Value::Null, |inner, segment| match *segment {
            "" => Value::from([inner]),
            key => Value::from_iter([(key, inner)]),
        })
}

/// Generates lists of one to four items of `choices`.
fn generate_segments(choices: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(prop::sample::select(choices), 1..5)
}

fn generate_paths() -> impl Strategy<Value = Vec<Vec<&'static str>>> {
    let path = generate_segments(&["a", "b", "ab", "*", "a*", "*b", "**"]);
    prop::collection::vec(path, 1..3)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn stripping_agrees_with_a_tree_walk(
        mut value in generate_documents(),
        paths in generate_paths(),
        is_pretty: bool,
    ) {
        let json = if is_pretty { format!("{value:#}") } else { value.to_string() };
        let parsed = Paths::parse(paths.iter().map(|path| path.join("."))).unwrap();
        let stripped = parsed.strip(&json).unwrap();
        strip_tree(&mut value, &paths, &[]);
        prop_assert_eq!(serde_json::from_str::<Value>(&stripped).unwrap(), value);
        prop_assert_eq!(parsed.find(&stripped), Ok(None));
    }

    #[test]
    fn a_bracketed_key_matches_exactly_when_its_nested_form_does(
        name in "[abAB]",
        segments in generate_segments(&["a", "B", "ab", "", "0", "12"]),
        steps in generate_segments(&["a", "b", "ab", "0", "*b", "**"]),
    ) {
        let paths = Paths::parse([steps.join(".")]).unwrap();
        let is_match = |value: Value| paths.find(&value.to_string()).unwrap().is_some();
        // Each numeric segment is either an array index or an object key; `mask` selects which.
        let expected = (0..1 << segments.len()).any(|mask: u32| {
            let interpretation = segments.iter().enumerate().map(|(index, segment)| {
                let is_index = mask >> index & 1 == 1 && segment.parse::<u32>().is_ok();
                if is_index { "" } else { segment }
            });
            let nested = nest_segments(&Vec::from_iter(interpretation));
            is_match(Value::from_iter([(name.clone(), nested)]))
        });
        let key = format!("{name}[{}]", segments.join("]["));
        prop_assert_eq!(is_match(Value::from_iter([(key, Value::Null)])), expected);
    }

    #[test]
    fn validation_agrees_with_serde(
        value in generate_documents(),
        index: prop::sample::Index,
        replacement in r#"[\[\]{}",:\\ue0-9. \x00-\x1f-]{0,2}"#,
    ) {
        let mut characters: Vec<_> = value.to_string().chars().collect();
        let index = index.index(characters.len());
        characters.splice(index..=index, replacement.chars());
        let json = String::from_iter(characters);
        let is_valid = serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok();
        prop_assert_eq!(validate(&json).is_ok(), is_valid);
        prop_assert_eq!(Paths::parse(["**.a.b"]).unwrap().strip(&json).is_ok(), is_valid);
    }

    #[test]
    fn quoting_round_trips(text in r"(?s).{0,20}") {
        let token = quote(&text);
        prop_assert_eq!(&serde_json::from_str::<String>(&token).unwrap(), &text);
        prop_assert_eq!(unquote(&token).unwrap(), text);
    }
}
