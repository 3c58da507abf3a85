//! Recognises a regular expression where a glob is expected. As a glob it would match nothing.

use postern_plugin::json;

/// Text that is common in regular expressions and rare in literal values.
const REGEX_MARKERS: [&str; 12] = [
    ".+", r"\.", r"\/", r"\d", r"\w", r"\s", "(?", "(.*", "[^", "[a-z", "[A-Z", "[0-9",
];

pub fn is_regex(pattern: &str) -> bool {
    let is_anchored = pattern.starts_with('^') || pattern.ends_with('$');
    let has_alternation = pattern.contains('|') && !pattern.contains(" | ");
    // `order.*` and `*.*` are ordinary globs, but in `refs/.*` the dot cannot be the end of a name.
    let has_wildcard = pattern.match_indices(".*").any(|(index, _)| {
        !pattern[..index].ends_with(|previous: char| previous.is_alphanumeric() || previous == '*')
    });
    is_anchored
        || has_alternation
        || has_wildcard
        || REGEX_MARKERS.iter().any(|marker| pattern.contains(marker))
}

pub fn describe_fix(pattern: &str) -> String {
    let fix = match convert_to_glob(pattern) {
        Some(glob) => format!("use {}", json::quote(&glob)),
        None => "use `*` for the part that varies, and `in` or `any` for alternatives".into(),
    };
    format!(
        "this is a glob, in which only `*` is special, and not a regular expression: {fix}. \
         If the other characters are meant literally, write `glob` in place of `matches`"
    )
}

/// `None` if `regex` uses syntax that a glob lacks.
fn convert_to_glob(regex: &str) -> Option<String> {
    let has_start_anchor = regex.starts_with('^');
    let has_end_anchor = regex.ends_with('$');
    let mut characters = regex
        .trim_start_matches('^')
        .trim_end_matches('$')
        .chars()
        .peekable();
    // A glob is anchored at both ends, so the unanchored end of `regex` needs a `*`.
    let mut glob = String::new();
    if has_end_anchor && !has_start_anchor {
        push_wildcard(&mut glob);
    }
    while let Some(character) = characters.next() {
        match character {
            '.' if matches!(characters.peek(), Some('*' | '+')) => {
                characters.next();
                push_wildcard(&mut glob);
            }
            '\\' => {
                let escaped = characters.next()?;
                if escaped.is_alphanumeric() || escaped == '*' {
                    return None;
                }
                glob.push(escaped);
            }
            '*' | '+' | '?' | '|' | '(' | '[' | '{' => return None,
            _ => glob.push(character),
        }
    }
    if has_start_anchor && !has_end_anchor {
        push_wildcard(&mut glob);
    }
    (!is_regex(&glob)).then_some(glob)
}

fn push_wildcard(glob: &mut String) {
    if !glob.ends_with('*') {
        glob.push('*');
    }
}
