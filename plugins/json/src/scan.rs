//! A validating cursor over JSON text (RFC 8259).

use std::fmt;

/// The maximum nesting depth of arrays and objects.
pub const MAX_DEPTH: usize = 128;

/// A parse error with its byte offset. It never includes the input text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonError {
    Syntax(usize),
    TooDeep(usize),
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(offset) => write!(f, "not valid JSON at byte {offset}"),
            Self::TooDeep(offset) => {
                write!(f, "nested more than {MAX_DEPTH} deep at byte {offset}")
            }
        }
    }
}

impl std::error::Error for JsonError {}

pub type Result<T> = std::result::Result<T, JsonError>;

/// Checks that `text` is one JSON value, nested no deeper than [`MAX_DEPTH`].
pub fn validate(text: &str) -> Result<()> {
    let mut scanner = Scanner::new(text);
    scanner.read_value()?;
    scanner.expect_end()
}

pub struct Scanner<'a> {
    pub text: &'a str,
    pub offset: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            offset: 0,
            depth: 0,
        }
    }

    /// Returns 0 at the end of `text`; no token starts with that byte.
    #[inline(always)]
    fn peek_byte(&self) -> u8 {
        self.text.as_bytes().get(self.offset).copied().unwrap_or(0)
    }

    fn create_syntax_error(&self) -> JsonError {
        JsonError::Syntax(self.offset)
    }

    /// Skips whitespace and returns the first byte of the next token.
    #[inline(always)]
    pub fn peek_token(&mut self) -> u8 {
        if self.peek_byte() <= b' ' {
            while matches!(self.peek_byte(), b' ' | b'\n' | b'\r' | b'\t') {
                self.offset += 1;
            }
        }
        self.peek_byte()
    }

    pub fn expect_end(&mut self) -> Result<()> {
        self.peek_token();
        if self.offset == self.text.len() {
            Ok(())
        } else {
            Err(self.create_syntax_error())
        }
    }

    /// Enters the array or object at the cursor. Returns false, and consumes it, if it is empty.
    #[inline(always)]
    pub fn enter_container(&mut self, closing_bracket: u8) -> Result<bool> {
        if self.depth == MAX_DEPTH {
            return Err(JsonError::TooDeep(self.offset));
        }
        self.offset += 1;
        if self.peek_token() == closing_bracket {
            self.offset += 1;
            return Ok(false);
        }
        self.depth += 1;
        Ok(true)
    }

    /// Consumes the comma or `closing_bracket` after an item. Returns whether another item follows.
    #[inline(always)]
    pub fn finish_item(&mut self, closing_bracket: u8) -> Result<bool> {
        let has_next = match self.peek_token() {
            b',' => true,
            byte if byte == closing_bracket => false,
            _ => return Err(self.create_syntax_error()),
        };
        self.offset += 1;
        self.depth -= usize::from(!has_next);
        Ok(has_next)
    }

    /// Consumes a key and its colon, and returns the key with its quotes.
    pub fn read_key(&mut self) -> Result<&'a str> {
        self.peek_token();
        let start = self.offset;
        let end = self.skip_key()?;
        Ok(&self.text[start..end])
    }

    /// Consumes a key and its colon, and returns the offset after the key's closing quote.
    #[inline(always)]
    fn skip_key(&mut self) -> Result<usize> {
        if self.peek_token() != b'"' {
            return Err(self.create_syntax_error());
        }
        self.skip_string()?;
        let end = self.offset;
        if self.peek_token() != b':' {
            return Err(self.create_syntax_error());
        }
        self.offset += 1;
        Ok(end)
    }

    /// Consumes one value and returns its text.
    pub fn read_value(&mut self) -> Result<&'a str> {
        self.peek_token();
        let start = self.offset;
        // A local copy stays in registers, and in the sandbox a loop is faster than recursion.
        let mut cursor = Self { ..*self };
        // One bit per open container, innermost lowest: 1 for an object, 0 for an array.
        let mut container_stack = 0u128;
        'values: loop {
            match cursor.peek_token() {
                b'"' => cursor.skip_string()?,
                b'{' => {
                    if cursor.enter_container(b'}')? {
                        container_stack = container_stack << 1 | 1;
                        cursor.skip_key()?;
                        continue;
                    }
                }
                b'[' => {
                    if cursor.enter_container(b']')? {
                        container_stack <<= 1;
                        continue;
                    }
                }
                b't' => cursor.skip_literal(b"true")?,
                b'f' => cursor.skip_literal(b"false")?,
                b'n' => cursor.skip_literal(b"null")?,
                _ => cursor.skip_number()?,
            }
            while cursor.depth > self.depth {
                let is_in_object = container_stack & 1 == 1;
                let closing_bracket = if is_in_object { b'}' } else { b']' };
                if cursor.finish_item(closing_bracket)? {
                    if is_in_object {
                        cursor.skip_key()?;
                    }
                    continue 'values;
                }
                container_stack >>= 1;
            }
            self.offset = cursor.offset;
            return Ok(&self.text[start..self.offset]);
        }
    }

    #[inline(always)]
    fn skip_literal<const N: usize>(&mut self, literal: &[u8; N]) -> Result<()> {
        if self.peek_chunk() != Some(*literal) {
            return Err(self.create_syntax_error());
        }
        self.offset += N;
        Ok(())
    }

    #[inline(always)]
    fn peek_chunk<const N: usize>(&self) -> Option<[u8; N]> {
        self.text
            .as_bytes()
            .get(self.offset..)?
            .first_chunk()
            .copied()
    }

    #[inline(always)]
    fn skip_digits(&mut self) -> Result<()> {
        let start = self.offset;
        while self.peek_byte().is_ascii_digit() {
            self.offset += 1;
        }
        if self.offset == start {
            Err(self.create_syntax_error())
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn skip_number(&mut self) -> Result<()> {
        self.offset += usize::from(self.peek_byte() == b'-');
        if self.peek_byte() == b'0' {
            self.offset += 1;
        } else {
            self.skip_digits()?;
        }
        if self.peek_byte() == b'.' {
            self.offset += 1;
            self.skip_digits()?;
        }
        if self.peek_byte() | 0x20 == b'e' {
            self.offset += 1;
            self.offset += usize::from(matches!(self.peek_byte(), b'+' | b'-'));
            self.skip_digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn skip_string(&mut self) -> Result<()> {
        self.offset += 1;
        loop {
            // Skip eight bytes at a time, up to a quote, a backslash or a control character.
            while let Some(word) = self.peek_chunk().map(u64::from_le_bytes) {
                let special_bytes = find_special_bytes(word);
                if special_bytes != 0 {
                    self.offset += special_bytes.trailing_zeros() as usize / 8;
                    break;
                }
                self.offset += 8;
            }
            match self.peek_byte() {
                b'"' => {
                    self.offset += 1;
                    return Ok(());
                }
                b'\\' => self.offset += self.get_escape_length()?,
                ..0x20 => return Err(self.create_syntax_error()),
                _ => self.offset += 1,
            }
        }
    }

    #[inline(always)]
    fn get_escape_length(&self) -> Result<usize> {
        match &self.text.as_bytes()[self.offset + 1..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Ok(2),
            [b'u', a, b, c, d, ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => Ok(6),
            _ => Err(self.create_syntax_error()),
        }
    }
}

/// Sets the high bit of the first byte of the little-endian `word` that is a quote, a backslash or
/// a control character. Returns 0 if there is none. The bits of later bytes are unspecified.
#[inline(always)]
fn find_special_bytes(word: u64) -> u64 {
    const LOW_BITS: u64 = 0x0101_0101_0101_0101;
    const HIGH_BITS: u64 = LOW_BITS << 7;
    let find_bytes_below =
        |word: u64, limit: u64| word.wrapping_sub(LOW_BITS * limit) & !word & HIGH_BITS;
    // XOR with 0x02 maps a quote (0x22) to 0x20 and keeps control characters below 0x20.
    let quotes_and_controls = find_bytes_below(word ^ (LOW_BITS * 0x02), 0x21);
    let backslashes = find_bytes_below(word ^ (LOW_BITS * 0x5c), 1);
    quotes_and_controls | backslashes
}
