//! Formats plugin output. JSON tokens are copied verbatim, so that a change from `1.10` to `1.1`
//! appears in a diff.

use postern_json::{Build, JsonError, fold, quote};
use similar::TextDiff;

/// JSON text with one member or element on each line.
struct IndentedJson(String);

impl IndentedJson {
    fn from_items(open: char, close: char, items: impl Iterator<Item = String>) -> Self {
        let items: Vec<_> = items.collect();
        if items.is_empty() {
            return Self(format!("{open}{close}"));
        }
        let lines = items.join(",\n").replace('\n', "\n  ");
        Self(format!("{open}\n  {lines}\n{close}"))
    }
}

impl Build<'_> for IndentedJson {
    fn scalar(token: &str) -> Self {
        Self(token.into())
    }

    fn array(elements: Vec<Self>) -> Self {
        Self::from_items('[', ']', elements.into_iter().map(|Self(text)| text))
    }

    fn object(members: Vec<(&str, Self)>) -> Self {
        let items = members
            .into_iter()
            .map(|(key, Self(text))| format!("{key}: {text}"));
        Self::from_items('{', '}', items)
    }
}

/// The result ends with a line break.
pub fn indent_json(json: &str) -> Result<String, JsonError> {
    let IndentedJson(text) = fold(json)?;
    Ok(text + "\n")
}

/// Like [`indent_json`], but only appends the line break if `text` is not JSON.
pub fn indent_if_json(text: &str) -> String {
    indent_json(text).unwrap_or_else(|_| format!("{text}\n"))
}

/// Builds a JSON object in insertion order. A member whose value is `None` is omitted.
#[derive(Default)]
pub struct ObjectBuilder {
    members: Vec<String>,
}

impl ObjectBuilder {
    /// Adds a member whose value is already JSON text.
    pub fn add_json(&mut self, key: &str, json: Option<String>) {
        if let Some(json) = json {
            self.members.push(format!("{}:{json}", quote(key)));
        }
    }

    pub fn add_string(&mut self, key: &str, value: &str) {
        self.add_optional_string(key, Some(value));
    }

    pub fn add_optional_string(&mut self, key: &str, value: Option<&str>) {
        self.add_json(key, value.map(quote));
    }

    pub fn to_json(&self) -> String {
        format!("{{{}}}", self.members.join(","))
    }
}

/// Prints an indented unified diff.
pub fn print_diff(old_name: &str, old_text: &str, new_name: &str, new_text: &str) {
    let diff = TextDiff::from_lines(old_text, new_text)
        .unified_diff()
        .header(old_name, new_name)
        .to_string();
    print_indented(&diff);
}

pub fn print_indented(text: &str) {
    print_with_prefix("", text);
}

pub fn print_logs(logs: &str) {
    print_with_prefix("log: ", logs);
}

/// Replaces control characters, because a plugin wrote `text` and must not control the terminal.
fn print_with_prefix(prefix: &str, text: &str) {
    let is_unprintable = |character: char| character.is_control() && character != '\t';
    for line in text.lines() {
        println!("    {prefix}{}", line.replace(is_unprintable, "\u{fffd}"));
    }
}
