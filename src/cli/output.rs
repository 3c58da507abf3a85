//! Terminal output.
//!
//! Responses are processed as JSON text, so that long numbers are not rounded. Control characters
//! are escaped, so that a response cannot move the cursor or set a colour.

use postern_json::{elements, member, members, unquote};
use std::{
    fmt::Display,
    io::{self, Write},
};

const COLUMN_GAP: usize = 2;
const MAX_LIST_MEMBERS: usize = 5;

pub struct Column {
    heading: &'static str,
    /// The dotted path of the field in each row.
    path: &'static str,
    /// If the field is a list of objects, the member to print of each.
    list_member: Option<&'static str>,
}

impl Column {
    pub const fn new(heading: &'static str, path: &'static str) -> Self {
        Self {
            heading,
            path,
            list_member: None,
        }
    }

    pub const fn from_list_member(
        heading: &'static str,
        path: &'static str,
        list_member: &'static str,
    ) -> Self {
        Self {
            heading,
            path,
            list_member: Some(list_member),
        }
    }

    fn format_cell(&self, object: &str) -> String {
        let Some(list_member) = self.list_member else {
            return format_field(object, self.path);
        };
        let items = get_field(object, self.path)
            .and_then(elements)
            .unwrap_or_default();
        let mut cells = Vec::from_iter(
            items
                .iter()
                .take(MAX_LIST_MEMBERS)
                .map(|item| format_field(item, list_member)),
        );
        if items.len() > MAX_LIST_MEMBERS {
            cells.push(format!("and {} more", items.len() - MAX_LIST_MEMBERS));
        }
        if cells.is_empty() {
            "-".into()
        } else {
            cells.join(", ")
        }
    }
}

/// Writes control, line-separator and bidirectional characters as JSON `\u` escapes, so that
/// escaped JSON has the same value.
fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Prints one escaped line to standard output.
pub fn print_line(line: impl Display) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{}",
        escape_control_characters(&line.to_string())
    )
}

/// Like [`print_line`], but keeps the line breaks in `text`.
pub fn print_lines(text: &str) -> io::Result<()> {
    for line in text.lines() {
        print_line(line)?;
    }
    Ok(())
}

/// Prints one escaped line to standard error, ignoring write errors.
pub fn print_diagnostic(line: impl Display) {
    _ = writeln!(
        io::stderr(),
        "{}",
        escape_control_characters(&line.to_string())
    );
}

/// Removes the whitespace between tokens and leaves each token unchanged.
pub fn minify_json(json: &str) -> String {
    let mut minified = String::with_capacity(json.len());
    let mut is_in_string = false;
    let mut is_escaped = false;
    for character in json.chars() {
        if character == '"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = character == '\\' && !is_escaped;
        if is_in_string || !character.is_ascii_whitespace() {
            minified.push(character);
        }
    }
    minified
}

/// Formats a string without quotes, an array as a comma-separated list, and the rest as JSON.
fn format_value(json: &str) -> String {
    if let Some(text) = unquote(json) {
        return text.into_owned();
    }
    if let Some(items) = elements(json) {
        let items: Vec<_> = items.into_iter().map(format_value).collect();
        return items.join(", ");
    }
    minify_json(json)
}

/// Returns the JSON text at the dotted `path`, unless it is missing or null.
pub fn get_field<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    let value = path.split('.').try_fold(json, member)?;
    (value != "null").then_some(value)
}

/// Formats the value at the dotted `path`, or returns `-` if it is missing or null.
pub fn format_field(json: &str, path: &str) -> String {
    match get_field(json, path) {
        Some(value) => format_value(value),
        None => "-".into(),
    }
}

fn print_aligned_rows(mut rows: Vec<Vec<String>>) -> io::Result<()> {
    // Escaping changes the width of a cell, so it comes first.
    for cell in rows.iter_mut().flatten() {
        *cell = escape_control_characters(cell);
    }

    // The last column is not padded, because it may hold a whole body.
    let last_index = rows.first().map_or(0, |row| row.len() - 1);
    let mut widths = vec![0; last_index];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }

    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width + COLUMN_GAP - cell.chars().count());
        }
        line += &row[last_index];
        print_line(line)?;
    }
    Ok(())
}

/// Prints a heading row, then a row for each of the JSON `objects`.
pub fn print_table(columns: &[Column], objects: &[String]) -> io::Result<()> {
    let headings = columns.iter().map(|column| column.heading.to_owned());
    let mut rows = vec![headings.collect()];
    for object in objects {
        let cells = columns.iter().map(|column| column.format_cell(object));
        rows.push(cells.collect());
    }
    print_aligned_rows(rows)
}

/// Prints one line for each field of a JSON object, with the dotted path that `--set` accepts.
pub fn print_object(json: &str) -> io::Result<()> {
    let mut rows = Vec::new();
    flatten_object("", json, &mut rows);
    print_aligned_rows(rows)
}

fn flatten_object(prefix: &str, json: &str, rows: &mut Vec<Vec<String>>) {
    for (name, value) in members(json).unwrap_or_default() {
        if value.starts_with('{') {
            flatten_object(&format!("{prefix}{name}."), value, rows);
        } else if !matches!(value, "null" | "[]") {
            rows.push(vec![format!("{prefix}{name}"), format_value(value)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minify_json_removes_only_whitespace_between_tokens() {
        let json = "{ \"a \\\" b\": [1.10,\r\n\t\"c \\\\\" , \" \"] }";
        assert_eq!(minify_json(json), r#"{"a \" b":[1.10,"c \\"," "]}"#);
    }
}
