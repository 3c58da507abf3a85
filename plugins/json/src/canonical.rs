//! A canonical serialization of JSON values, for comparing and hashing. It is never delivered.

use crate::{
    scan::{Result, Scanner},
    text::{decode_code_units, quote_chars},
};
use std::{fmt::Write, ops::Range};

/// Two documents give the same text exactly when they are the same value, regardless of whitespace,
/// key order, escapes and number notation. Numbers are compared exactly, at any length.
pub fn canonical(json: &str) -> Result<String> {
    let mut writer = CanonicalWriter {
        scanner: Scanner::new(json),
        output: String::with_capacity(json.len()),
        members: Vec::new(),
        sort_buffer: String::new(),
    };
    writer.write_value()?;
    writer.scanner.expect_end()?;
    Ok(writer.output)
}

struct CanonicalWriter<'a> {
    scanner: Scanner<'a>,
    output: String,
    /// The members written so far of every open object, outermost object first.
    members: Vec<MemberSpan>,
    sort_buffer: String,
}

/// The byte offsets of one object member in `CanonicalWriter::output`.
struct MemberSpan {
    key: Range<usize>,
    /// The offset after the member's trailing comma.
    end: usize,
}

impl CanonicalWriter<'_> {
    fn write_value(&mut self) -> Result<()> {
        match self.scanner.peek_token() {
            b'{' => self.write_object()?,
            b'[' => self.write_array()?,
            b'"' => write_string(self.scanner.read_value()?, &mut self.output),
            b't' | b'f' | b'n' => self.output.push_str(self.scanner.read_value()?),
            _ => write_number(self.scanner.read_value()?, &mut self.output),
        }
        Ok(())
    }

    fn write_array(&mut self) -> Result<()> {
        self.output.push('[');
        let mut has_next = self.scanner.enter_container(b']')?;
        while has_next {
            self.write_value()?;
            has_next = self.scanner.finish_item(b']')?;
            if has_next {
                self.output.push(',');
            }
        }
        self.output.push(']');
        Ok(())
    }

    fn write_object(&mut self) -> Result<()> {
        self.output.push('{');
        let first_member_index = self.members.len();
        let members_start = self.output.len();
        let mut has_next = self.scanner.enter_container(b'}')?;
        while has_next {
            let key_start = self.output.len();
            write_string(self.scanner.read_key()?, &mut self.output);
            let key = key_start..self.output.len();
            self.output.push(':');
            self.write_value()?;
            self.output.push(',');
            self.members.push(MemberSpan {
                key,
                end: self.output.len(),
            });
            has_next = self.scanner.finish_item(b'}')?;
        }

        // The sort must be stable: the order of duplicate keys decides which value a parser keeps.
        self.members[first_member_index..]
            .sort_by_key(|member| &self.output.as_bytes()[member.key.clone()]);
        self.sort_buffer.clear();
        for member in self.members.drain(first_member_index..) {
            self.sort_buffer
                .push_str(&self.output[member.key.start..member.end]);
        }
        // Remove the last member's trailing comma.
        self.sort_buffer.pop();
        self.output.truncate(members_start);
        self.output.push_str(&self.sort_buffer);
        self.output.push('}');
        Ok(())
    }
}

fn write_string(token: &str, output: &mut String) {
    if !token.as_bytes().contains(&b'\\') {
        output.push_str(token);
        return;
    }
    let code_units = decode_code_units(&token[1..token.len() - 1]).unwrap_or_default();
    let characters = char::decode_utf16(code_units)
        .map(|result| result.map_err(|error| error.unpaired_surrogate()));
    output.push_str(&quote_chars(characters));
}

/// Writes the digits without leading or trailing zeros, followed by a decimal exponent.
fn write_number(token: &str, output: &mut String) {
    if token.bytes().all(|byte| byte.is_ascii_digit()) && !token.ends_with('0') {
        output.extend([token, "e0"]);
        return;
    }
    let (sign, unsigned) = match token.strip_prefix('-') {
        Some(unsigned) => ("-", unsigned),
        None => ("", token),
    };
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all_digits = [integer, fraction].concat();
    let trimmed_digits = all_digits.trim_end_matches('0');
    let exponent_shift = (all_digits.len() - trimmed_digits.len()) as i128 - fraction.len() as i128;
    match (
        trimmed_digits.trim_start_matches('0'),
        exponent.parse::<i64>(),
    ) {
        ("", _) => output.push('0'),
        (digits, Ok(exponent)) => {
            let exponent = i128::from(exponent) + exponent_shift;
            let _ = write!(output, "{sign}{digits}e{exponent}");
        }
        (_, Err(_)) => output.push_str(token),
    }
}
