//! The values that identify a person: where a payload has them, and when two are equal.

use crate::error::{Error, Result, check_field};
use postern_json::{Path, Paths, Step, canonical, elements, unquote};
use std::collections::HashSet;
use unicode_normalization::UnicodeNormalization;

pub const MAX_SUBJECT_BYTES: usize = 1024;

const UUID_GROUP_LENGTHS: [usize; 5] = [8, 4, 4, 4, 12];

/// A normalized identifier. It implements neither `Debug` nor `Serialize`, so that it cannot be
/// logged or stored by accident.
#[derive(PartialEq, Eq, Hash)]
pub struct Subject(String);

/// The first 128 bits of a [`Subject`]'s hash under its tenant's data key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubjectHash(pub u128);

impl Subject {
    /// Parses the JSON text of a request's `subject`.
    pub fn from_request(token: &str) -> Result<Self> {
        let text = match unquote(token) {
            Some(text) => text.into_owned(),
            None if is_number(token) => format_integer(token).unwrap_or_else(|| token.into()),
            None => {
                let reason = "expected a string or a number";
                return Err(Error::invalid_field("subject", reason));
            }
        };
        check_field(!text.trim().is_empty(), "subject", "must not be empty")?;
        Self::from_text(&text).ok_or_else(|| {
            let reason = format!("must have at most {MAX_SUBJECT_BYTES} bytes");
            Error::invalid_field("subject", reason)
        })
    }

    /// Returns `None` if `text` is blank or longer than `MAX_SUBJECT_BYTES`.
    fn from_text(text: &str) -> Option<Self> {
        let text = text.trim();
        if !(1..=MAX_SUBJECT_BYTES).contains(&text.len()) {
            return None;
        }
        Some(Self(if is_case_insensitive(text) {
            text.to_lowercase().nfc().collect()
        } else {
            text.nfc().collect()
        }))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// Whether `text` is an email address, a UUID or a `0x` number. Other identifiers, such as base62
/// ones, may differ only in case, and erasing another person's data cannot be undone.
fn is_case_insensitive(text: &str) -> bool {
    let is_hex = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let hex_digits = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let is_uuid =
        text.split('-').map(str::len).eq(UUID_GROUP_LENGTHS) && text.split('-').all(is_hex);
    text.contains('@') || is_uuid || hex_digits.is_some_and(is_hex)
}

fn is_number(token: &str) -> bool {
    token.starts_with(|first: char| first == '-' || first.is_ascii_digit())
}

/// Returns the decimal digits of the JSON number `token`, if it is an integer of at most
/// `MAX_SUBJECT_BYTES` trailing zeros.
fn format_integer(token: &str) -> Option<String> {
    let number = canonical(token).ok()?;
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((&number, "0"));
    let zero_count: usize = exponent.parse().ok()?;
    (zero_count <= MAX_SUBJECT_BYTES).then(|| [digits, &"0".repeat(zero_count)].concat())
}

/// The subject paths of one event type.
pub struct SubjectPaths(Vec<SubjectPath>);

/// `Paths` does not search inside a field that has matched, so each path has its own matcher.
struct SubjectPath {
    matcher: Paths,
    /// The path from its last `**` on, which can match again inside a matching field.
    nested_matcher: Option<Paths>,
}

impl SubjectPaths {
    /// Panics if a path is invalid. The paths of a catalogue are always valid.
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        Self(paths.into_iter().map(SubjectPath::new).collect())
    }

    pub fn count_paths(&self) -> usize {
        self.0.len()
    }

    pub fn contains_subject(&self, payload: &[u8], is_match: impl Fn(&Subject) -> bool) -> bool {
        let mut is_found = false;
        self.visit_subjects(payload, &mut |subject| {
            is_found = is_found || is_match(&subject)
        });
        is_found
    }

    /// Returns `None` if `payload` has more than `limit` distinct subjects.
    pub fn collect_subjects(&self, payload: &[u8], limit: usize) -> Option<HashSet<Subject>> {
        let mut subjects = HashSet::new();
        self.visit_subjects(payload, &mut |subject| {
            if subjects.len() <= limit {
                subjects.insert(subject);
            }
        });
        (subjects.len() <= limit).then_some(subjects)
    }

    /// A payload that is not JSON has no subjects.
    fn visit_subjects(&self, payload: &[u8], on_subject: &mut dyn FnMut(Subject)) {
        let Ok(json) = std::str::from_utf8(payload) else {
            return;
        };
        for path in &self.0 {
            path.visit_fields(&path.matcher, json, on_subject);
        }
    }
}

impl SubjectPath {
    fn new(text: &str) -> Self {
        let parse_matcher = |text| Paths::parse([text]).expect("a catalogue's paths are validated");
        Self {
            matcher: parse_matcher(text),
            nested_matcher: find_any_depth_suffix(text).map(parse_matcher),
        }
    }

    fn visit_fields(&self, matcher: &Paths, json: &str, on_subject: &mut dyn FnMut(Subject)) {
        for value in matcher.select(json).unwrap_or_default() {
            self.visit_value(value, on_subject);
        }
    }

    /// The members of an object are not subjects: an age of 42 must not match the customer 42.
    fn visit_value(&self, value: &str, on_subject: &mut dyn FnMut(Subject)) {
        if let Some(text) = unquote(value) {
            Subject::from_text(&text).into_iter().for_each(on_subject);
        } else if is_number(value) {
            let integer = format_integer(value).filter(|integer| integer != value);
            let spellings = [Some(value), integer.as_deref()].into_iter().flatten();
            spellings
                .filter_map(Subject::from_text)
                .for_each(on_subject);
        } else if let Some(items) = elements(value) {
            for item in items {
                self.visit_value(item, on_subject);
            }
        } else if let Some(matcher) = &self.nested_matcher {
            self.visit_fields(matcher, value, on_subject);
        }
    }
}

/// Returns the suffix of the path `text` that starts with its last `**` step.
fn find_any_depth_suffix(text: &str) -> Option<&str> {
    let path: Path = text.parse().ok()?;
    let step_index = path
        .steps()
        .iter()
        .rposition(|step| *step == Step::AnyDepth)?;
    let mut suffixes = text.match_indices("**").map(|(offset, _)| &text[offset..]);
    suffixes.find(|suffix| {
        let parsed = suffix.parse::<Path>();
        parsed.is_ok_and(|parsed| parsed.steps() == &path.steps()[step_index..])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    fn is_match(paths: &[&str], payload: &str, request_token: &str) -> bool {
        let subject = Subject::from_request(request_token).unwrap();
        SubjectPaths::new(paths.iter().copied())
            .contains_subject(payload.as_bytes(), |found| *found == subject)
    }

    #[test]
    fn values_are_compared_after_normalization() {
        let cases = [
            ("42", r#""42""#, true),
            (r#"" 42\t""#, "42", true),
            ("42.0", r#""42""#, true),
            ("42.0", r#""42.0""#, true),
            (r#""4200""#, "4.2e3", true),
            ("1.10", r#""1.10""#, true),
            ("0", r#""0""#, true),
            (r#""\u0061da""#, r#""ada""#, true),
            (r#""Ada@Example.com""#, r#""ada@example.COM""#, true),
            (r#""Jos\u00e9""#, r#""Jose\u0301""#, true),
            (
                r#""JOSE\u0301@a.example""#,
                r#""jos\u00e9@a.example""#,
                true,
            ),
            (r#""Jos\u00e9""#, r#""Jose""#, false),
            (r#""0xAbC1""#, r#""0XaBc1""#, true),
            (
                r#""6BA7B810-9DAD-11D1-80B4-00C04FD430C8""#,
                r#""6ba7b810-9dad-11d1-80b4-00c04fd430c8""#,
                true,
            ),
            (r#""cus_aB""#, r#""cus_Ab""#, false),
            (r#""042""#, "42", false),
            (r#""1e3""#, "1000", false),
            ("-42", "42", false),
            ("true", r#""true""#, false),
            ("null", r#""null""#, false),
            ("1e99999999999999999999", "1", false),
        ];
        for (stored, requested, expected) in cases {
            let payload = format!(r#"{{"id":{stored}}}"#);
            let is_found = is_match(&["id"], &payload, requested);
            assert_eq!(is_found, expected, "{stored} and {requested}");
        }
    }

    #[test]
    fn a_path_matches_array_elements_and_nested_fields_but_not_object_members() {
        let nested = r#"{"user":{"emails":[{"email":"a","rank":1}]}}"#;
        assert!(is_match(&["to[]"], r#"{"to":["a",["b"]]}"#, r#""b""#));
        assert!(is_match(&["**.*email*"], nested, r#""a""#));
        assert!(is_match(&["user.**.*email*"], nested, r#""a""#));
        assert!(is_match(&["user", "user.emails.email"], nested, r#""a""#));
        assert!(!is_match(&["**.*email*"], nested, "1"));
        assert!(!is_match(&["user"], nested, r#""a""#));
    }

    #[test]
    fn an_integer_of_any_length_matches_only_its_own_digits() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let mut digits = rng.random_range(1..10).to_string();
            digits.extend((0..rng.random_range(0..90)).map(|_| rng.random_range('0'..='9')));
            let (head, tail) = digits.split_at(rng.random_range(1..=digits.len()));
            let tokens = [
                digits.clone(),
                format!(r#"" {digits}""#),
                format!("{head}.{tail}0e{}", tail.len()),
            ];
            let (leading, last) = digits.split_at(digits.len() - 1);
            let other = format!("{leading}{}", if last == "1" { 2 } else { 1 });
            for stored in &tokens {
                let payload = format!(r#"{{"id":{stored}}}"#);
                for requested in &tokens {
                    assert!(
                        is_match(&["id"], &payload, requested),
                        "{stored} {requested}"
                    );
                }
                assert!(!is_match(&["id"], &payload, &other), "{stored} {other}");
            }
        }
    }
}
