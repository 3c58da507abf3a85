//! The syntax of one field path.

use crate::text::{fold_case, matches_literals};
use std::{fmt, str::FromStr};

/// A parsed field path. It always ends in a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// `**`
    AnyDepth,
    /// A key pattern: the case-folded literals between its `*` wildcards.
    Key(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathError(&'static str);

const EMPTY_KEY_ERROR: PathError =
    PathError("a key is empty: remove the extra dot, or write `\\.` for a dot in a key");
const TRAILING_BACKSLASH_ERROR: PathError =
    PathError("a path ends in `\\`: write `\\\\` for a backslash");
const WHITESPACE_ERROR: PathError =
    PathError("a key starts or ends with a space: remove it, or write `\\ ` if the key has one");
const BRACKET_ERROR: PathError = PathError(
    "only `[]` may follow a key, and it means each element; write `\\[` for a bracket in a key",
);

impl fmt::Display for PathError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for PathError {}

impl Path {
    pub fn steps(&self) -> &[Step] {
        &self.0
    }
}

impl Step {
    pub fn matches(&self, key: &str) -> bool {
        self.matches_folded(&fold_case(key))
    }

    pub(crate) fn matches_folded(&self, key: &str) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Key(literals) => matches_literals(literals.iter().map(String::as_str), key),
        }
    }
}

impl FromStr for Path {
    type Err = PathError;

    /// Rejects a path that would silently match nothing, because the intended field would leak.
    fn from_str(text: &str) -> Result<Self, PathError> {
        if text.starts_with("$.") {
            return Err(PathError("a path starts at the payload: leave out `$.`"));
        }
        if text.starts_with('/') {
            return Err(PathError(
                "a path is dotted, as in `a.b`; write `\\/` if the key starts with a slash",
            ));
        }
        let mut steps = Vec::new();
        let mut rest = Some(text);
        while let Some(text) = rest {
            let FirstSegment { segment, remainder } = split_first_segment(text);
            rest = remainder;
            match parse_step(segment)? {
                Some(Step::AnyDepth) if steps.last() == Some(&Step::AnyDepth) => {}
                Some(step) => steps.push(step),
                None => {}
            }
        }
        if steps.last() == Some(&Step::AnyDepth) {
            // `**` also matches zero levels, so `a.**` is equivalent to `a`.
            steps.pop();
            if steps.is_empty() {
                steps.push(Step::Key(vec![String::new(); 2]));
            }
        }
        if steps.is_empty() {
            return Err(PathError("a path must name a key"));
        }
        Ok(Self(steps))
    }
}

/// Splits a form field name into nested keys: `a[0][b]` and `a[0].b` give `a`, `0` and `b`.
/// Unbalanced brackets also split, because form parsers disagree on them and a missed field leaks.
pub(crate) fn split_bracketed_key(key: &str) -> impl Iterator<Item = &str> {
    let segments = key.split('[').flat_map(|part| {
        let (name, suffix) = part.split_once(']').unwrap_or((part, ""));
        std::iter::once(name).chain(suffix.split(['.', ']']))
    });
    segments.filter(|segment| !segment.is_empty())
}

struct FirstSegment<'a> {
    segment: &'a str,
    /// The text after the dot; `None` if `segment` is the last.
    remainder: Option<&'a str>,
}

/// Splits `text` at the first unescaped dot.
fn split_first_segment(text: &str) -> FirstSegment<'_> {
    let mut is_escaped = false;
    for (index, byte) in text.bytes().enumerate() {
        if byte == b'.' && !is_escaped {
            return FirstSegment {
                segment: &text[..index],
                remainder: Some(&text[index + 1..]),
            };
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    FirstSegment {
        segment: text,
        remainder: None,
    }
}

/// Returns `None` for a bare `[]`, because arrays are traversed implicitly.
fn parse_step(segment: &str) -> Result<Option<Step>, PathError> {
    if segment.is_empty() {
        return Err(EMPTY_KEY_ERROR);
    }
    let mut literals = Vec::new();
    let mut literal = String::new();
    let mut key_end = segment.len();
    let mut ends_with_whitespace = false;
    let mut characters = segment.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => {
                let (_, escaped) = characters.next().ok_or(TRAILING_BACKSLASH_ERROR)?;
                literal.push(escaped);
            }
            '*' => {
                literals.push(fold_case(&literal).into_owned());
                literal.clear();
            }
            '[' if segment[index..].trim_start_matches("[]").is_empty() => {
                key_end = index;
                break;
            }
            '[' | ']' => return Err(BRACKET_ERROR),
            _ if index == 0 && character.is_whitespace() => return Err(WHITESPACE_ERROR),
            _ => literal.push(character),
        }
        ends_with_whitespace = character.is_whitespace();
    }
    if ends_with_whitespace {
        return Err(WHITESPACE_ERROR);
    }
    literals.push(fold_case(&literal).into_owned());
    Ok(match &segment[..key_end] {
        "" => None,
        "**" => Some(Step::AnyDepth),
        _ => Some(Step::Key(literals)),
    })
}
