//! JSON strings and `*` patterns.

use std::{borrow::Cow, fmt::Write};

/// The text of a JSON string token, or `None` for any other value. An unpaired surrogate
/// is decoded as U+FFFD.
pub fn unquote(token: &str) -> Option<Cow<'_, str>> {
    let contents = token.strip_prefix('"')?.strip_suffix('"')?;
    if !contents.contains('\\') {
        return Some(contents.into());
    }
    Some(String::from_utf16_lossy(&decode_code_units(contents)?).into())
}

/// Decodes the text between a string token's quotes to UTF-16 code units.
pub fn decode_code_units(contents: &str) -> Option<Vec<u16>> {
    let mut units = Vec::with_capacity(contents.len());
    let mut rest = contents;
    while let Some((unescaped, escape)) = rest.split_once('\\') {
        units.extend(unescaped.encode_utf16());
        let (unit, escape_length) = match *escape.as_bytes().first()? {
            b'u' => (u16::from_str_radix(escape.get(1..5)?, 16).ok()?, 5),
            b'b' => (8, 1),
            b't' => (9, 1),
            b'n' => (10, 1),
            b'f' => (12, 1),
            b'r' => (13, 1),
            other => (other.into(), 1),
        };
        units.push(unit);
        rest = escape.get(escape_length..)?;
    }
    units.extend(rest.encode_utf16());
    Some(units)
}

/// Encodes `text` as a JSON string token.
pub fn quote(text: &str) -> String {
    quote_chars(text.chars().map(Ok))
}

/// Encodes `characters` as a JSON string token. An `Err` item is an unpaired surrogate.
pub fn quote_chars(characters: impl Iterator<Item = Result<char, u16>>) -> String {
    let mut output = String::with_capacity(characters.size_hint().0 + 2);
    output.push('"');
    for item in characters {
        match item {
            Ok(character @ ('"' | '\\')) => output.extend(['\\', character]),
            Ok('\n') => output.push_str("\\n"),
            Ok(character @ ' '..) => output.push(character),
            _ => {
                let code_unit = item.map_or_else(u32::from, u32::from);
                let _ = write!(output, "\\u{code_unit:04x}");
            }
        }
    }
    output.push('"');
    output
}

/// Whether `text` matches `pattern`, in which `*` matches any sequence of characters.
pub fn glob(pattern: &str, text: &str) -> bool {
    matches_literals(pattern.split('*'), text)
}

/// Whether `text` consists of `literals` in order, with arbitrary text between them.
pub fn matches_literals<'a>(
    mut literals: impl DoubleEndedIterator<Item = &'a str>,
    text: &str,
) -> bool {
    let Some(rest) = text.strip_prefix(literals.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = literals.next_back() else {
        return rest.is_empty();
    };
    let Some(mut rest) = rest.strip_suffix(last) else {
        return false;
    };
    for literal in literals {
        let Some((_, after_literal)) = rest.split_once(literal) else {
            return false;
        };
        rest = after_literal;
    }
    true
}

/// Normalizes letter case. The round trip through upper case also maps `ſ` to `s` and `ς` to `σ`.
pub fn fold_case(text: &str) -> Cow<'_, str> {
    if text
        .bytes()
        .all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
    {
        text.into()
    } else if text.is_ascii() {
        text.to_ascii_lowercase().into()
    } else {
        let lowercase = text.chars().flat_map(char::to_lowercase);
        lowercase
            .flat_map(char::to_uppercase)
            .flat_map(char::to_lowercase)
            .collect()
    }
}
