//! Reads a document's structure while preserving each token's source text.

use crate::{
    scan::{JsonError, Result, Scanner},
    text::{quote, unquote},
};
use std::borrow::Cow;

/// Builds a value from a document, bottom-up. Tokens and keys are passed as source text.
pub trait Build<'a>: Sized {
    fn scalar(token: &'a str) -> Self;
    fn array(items: Vec<Self>) -> Self;
    fn object(members: Vec<(&'a str, Self)>) -> Self;
}

/// Converts `json` to a `B`.
pub fn fold<'a, B: Build<'a>>(json: &'a str) -> Result<B> {
    let mut scanner = Scanner::new(json);
    let value = build_value(&mut scanner)?;
    scanner.expect_end()?;
    Ok(value)
}

fn build_value<'a, B: Build<'a>>(scanner: &mut Scanner<'a>) -> Result<B> {
    Ok(match scanner.peek_token() {
        b'[' => B::array(read_items(scanner, b']', build_value)?),
        b'{' => B::object(read_items(scanner, b'}', build_member)?),
        _ => B::scalar(scanner.read_value()?),
    })
}

fn build_member<'a, B: Build<'a>>(scanner: &mut Scanner<'a>) -> Result<(&'a str, B)> {
    let key = scanner.read_key()?;
    let value = build_value(scanner)?;
    Ok((key, value))
}

/// Calls `read_item` for each item of the array or object at the cursor.
fn read_items<'a, T>(
    scanner: &mut Scanner<'a>,
    closing_bracket: u8,
    read_item: impl Fn(&mut Scanner<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let mut has_next = scanner.enter_container(closing_bracket)?;
    while has_next {
        items.push(read_item(scanner)?);
        has_next = scanner.finish_item(closing_bracket)?;
    }
    Ok(items)
}

/// Returns `None` unless `json` is exactly one valid container with these brackets.
fn parse_container<'a, T>(
    json: &'a str,
    opening_bracket: u8,
    closing_bracket: u8,
    read_item: impl Fn(&mut Scanner<'a>) -> Result<T>,
) -> Option<Vec<T>> {
    let mut scanner = Scanner::new(json);
    if scanner.peek_token() != opening_bracket {
        return None;
    }
    let items = read_items(&mut scanner, closing_bracket, read_item).ok()?;
    scanner.expect_end().ok()?;
    Some(items)
}

/// An object's keys and the text of their values; `None` if `json` is not an object.
pub fn members(json: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    parse_container(json, b'{', b'}', |scanner| {
        let key = unquote(scanner.read_key()?).unwrap_or_default();
        let value = scanner.read_value()?;
        Ok((key, value))
    })
}

/// The text of the value with exactly this `key`. For a duplicate key, the last value.
pub fn member<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    members(json)?
        .into_iter()
        .rfind(|(name, _)| name == key)
        .map(|(_, value)| value)
}

/// The text of an array's elements; `None` if `json` is not an array.
pub fn elements(json: &str) -> Option<Vec<&str>> {
    parse_container(json, b'[', b']', Scanner::read_value)
}

/// Rewrites the strings, keys included, for which `replace` returns new text.
pub fn map_strings(
    json: &str,
    mut replace: impl FnMut(&str) -> Option<String>,
) -> std::result::Result<String, JsonError> {
    crate::validate(json)?;
    let mut output = String::with_capacity(json.len());
    let mut copied_until = 0;
    let mut scanner = Scanner::new(json);
    while let Some(distance) = json[scanner.offset..].find('"') {
        let token_start = scanner.offset + distance;
        scanner.offset = token_start;
        let token = scanner.read_value()?;
        let Some(text) = unquote(token) else { continue };
        if let Some(replacement) = replace(&text) {
            output.push_str(&json[copied_until..token_start]);
            output.push_str(&quote(&replacement));
            copied_until = scanner.offset;
        }
    }
    output.push_str(&json[copied_until..]);
    Ok(output)
}
