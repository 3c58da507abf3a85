//! A JSON text with an index of 8 bytes for each value. A `serde_json::Value` takes up to 100 times
//! the text's size, and rounds numbers.

use super::{
    decimal::Decimal,
    meter::{charge_bytes, charge_steps},
};
use postern_json::{JsonError, unquote};
use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
};

/// `Token::tagged` keeps the kind in its top bits.
const KIND_SHIFT: u32 = 29;
const MAX_TEXT_BYTES: usize = 1 << (KIND_SHIFT - 1);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

const KINDS: [Kind; 6] = [
    Kind::Null,
    Kind::Boolean,
    Kind::Number,
    Kind::String,
    Kind::Array,
    Kind::Object,
];

/// A key or a value. A container's descendants follow it.
#[derive(Clone, Copy)]
struct Token {
    /// The kind, and: a scalar's start offset, an array's length, or an object's index into
    /// `Tape::key_lists`.
    tagged: u32,
    /// A scalar's end offset, or the index of the token after a container's last descendant.
    end: u32,
}

impl Token {
    fn new(kind: Kind, data: usize, end: usize) -> Self {
        Self {
            tagged: (kind as u32) << KIND_SHIFT | data as u32,
            end: end as u32,
        }
    }
}

#[derive(Default)]
pub struct Tape<'a> {
    text: Cow<'a, str>,
    /// The strings that have escapes, decoded. Its offsets continue those of `text`.
    decoded: String,
    tokens: Vec<Token>,
    /// For each object, the count of its distinct keys and then their token indexes, sorted by key.
    key_lists: Vec<u32>,
    pub depth: usize,
    pub max_key_bytes: usize,
    repeated_key: Option<u32>,
}

impl<'a> Tape<'a> {
    pub fn parse_json(text: impl Into<Cow<'a, str>>) -> Result<Self, JsonError> {
        let text = text.into();
        if text.len() > MAX_TEXT_BYTES {
            return Err(JsonError::Syntax(MAX_TEXT_BYTES));
        }
        postern_json::validate(&text)?;
        let mut tape = Self {
            text,
            ..Self::default()
        };
        // Growing by doubling would briefly need three times the memory.
        let separator_count = tape
            .text
            .bytes()
            .filter(|byte| matches!(byte, b',' | b':' | b'[' | b'{'))
            .count();
        tape.tokens.reserve_exact(separator_count + 1);
        tape.read_tokens();
        Ok(tape)
    }

    pub fn from_string(string: &'a str) -> Self {
        Self {
            text: string.into(),
            tokens: vec![Token::new(Kind::String, 0, string.len())],
            ..Self::default()
        }
    }

    pub fn get_root(&self) -> Cursor<'_> {
        self.get_cursor(0)
    }

    pub fn get_cursor(&self, index: u32) -> Cursor<'_> {
        Cursor { tape: self, index }
    }

    /// Counts keys and values.
    pub fn count_tokens(&self) -> usize {
        self.tokens.len()
    }

    /// The dotted path of some key that an object has twice.
    pub fn find_repeated_key(&self) -> Option<String> {
        let key = self.get_cursor(self.repeated_key?);
        let mut path = Vec::new();
        let mut parent = self.get_root();
        while parent.index != key.index {
            let mut previous = parent;
            for child in parent.iter_children() {
                if child.get_next_index() > key.index {
                    if parent.get_kind() == Kind::Object {
                        path.push(
                            if child.index == key.index {
                                key
                            } else {
                                previous
                            }
                            .get_text(),
                        );
                    }
                    parent = child;
                    break;
                }
                previous = child;
            }
        }
        Some(path.join("."))
    }

    /// The text is valid JSON, so commas and colons carry no information.
    fn read_tokens(&mut self) {
        let mut open_containers = Vec::new();
        let mut keys = Vec::new();
        let mut offset = 0;
        while let Some(&byte) = self.text.as_bytes().get(offset) {
            let start = offset;
            offset += 1;
            match byte {
                b'[' | b'{' => {
                    open_containers.push(self.tokens.len() as u32);
                    self.depth = self.depth.max(open_containers.len());
                    self.tokens.push(Token::new(Kind::Array, 0, 0));
                }
                b']' | b'}' => {
                    let index = open_containers.pop().expect("the text was validated");
                    self.tokens[index as usize].end = self.tokens.len() as u32;
                    if byte == b']' {
                        self.close_array(index);
                    } else {
                        self.close_object(index, &mut keys);
                    }
                }
                b'"' => offset = self.read_string(start),
                b'n' => offset = self.read_literal(Kind::Null, start),
                b't' | b'f' => offset = self.read_literal(Kind::Boolean, start),
                b'-' | b'0'..=b'9' => offset = self.read_literal(Kind::Number, start),
                _ => {}
            }
        }
    }

    /// Returns the offset after the literal.
    fn read_literal(&mut self, kind: Kind, start: usize) -> usize {
        let bytes = self.text.as_bytes();
        let mut end = start + 1;
        while end < bytes.len() && !matches!(bytes[end], b',' | b']' | b'}' | ..=b' ') {
            end += 1;
        }
        self.tokens.push(Token::new(kind, start, end));
        end
    }

    /// Returns the offset after the closing quote.
    fn read_string(&mut self, start: usize) -> usize {
        let bytes = self.text.as_bytes();
        let mut has_escape = false;
        let mut end = start + 1;
        loop {
            end += memchr::memchr2(b'"', b'\\', &bytes[end..]).expect("the text was validated");
            if bytes[end] == b'"' {
                break;
            }
            has_escape = true;
            end += 2;
        }
        if has_escape {
            let decoded_start = self.text.len() + self.decoded.len();
            self.decoded += &unquote(&self.text[start..=end]).unwrap_or_default();
            self.tokens.push(Token::new(
                Kind::String,
                decoded_start,
                self.text.len() + self.decoded.len(),
            ));
        } else {
            self.tokens.push(Token::new(Kind::String, start + 1, end));
        }
        end + 1
    }

    fn close_array(&mut self, index: u32) {
        let length = self.get_cursor(index).iter_children().count();
        self.tokens[index as usize] = Token::new(Kind::Array, length, self.tokens.len());
    }

    fn close_object(&mut self, index: u32, keys: &mut Vec<u32>) {
        keys.clear();
        keys.extend(
            self.get_cursor(index)
                .iter_children()
                .step_by(2)
                .map(|key| key.index),
        );
        let get_name = |key: &u32| self.get_cursor(*key).get_text();
        // The last value of a repeated key takes precedence, as in most JSON readers.
        keys.sort_unstable_by(|a, b| get_name(a).cmp(get_name(b)).then(b.cmp(a)));
        let repeated_key = keys
            .windows(2)
            .find(|pair| get_name(&pair[0]) == get_name(&pair[1]))
            .map(|pair| pair[0]);
        if repeated_key.is_some() {
            keys.dedup_by(|a, b| get_name(a) == get_name(b));
        }
        self.max_key_bytes = keys
            .iter()
            .map(|key| get_name(key).len())
            .fold(self.max_key_bytes, usize::max);
        self.repeated_key = self.repeated_key.or(repeated_key);
        self.tokens[index as usize] =
            Token::new(Kind::Object, self.key_lists.len(), self.tokens.len());
        self.key_lists.push(keys.len() as u32);
        self.key_lists.extend_from_slice(keys);
    }
}

/// One value of a tape. Equality and hashing are JSON Schema's, and are charged to the step budget.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub tape: &'a Tape<'a>,
    pub index: u32,
}

pub struct Member<'a> {
    pub key: Cursor<'a>,
    pub value: Cursor<'a>,
}

impl<'a> Cursor<'a> {
    fn get_token(self) -> Token {
        self.tape.tokens[self.index as usize]
    }

    fn get_data(self) -> usize {
        (self.get_token().tagged & ((1 << KIND_SHIFT) - 1)) as usize
    }

    pub fn get_kind(self) -> Kind {
        KINDS[(self.get_token().tagged >> KIND_SHIFT) as usize]
    }

    /// A string's decoded contents, or another scalar's literal.
    pub fn get_text(self) -> &'a str {
        let (start, end) = (self.get_data(), self.get_token().end as usize);
        match start.checked_sub(self.tape.text.len()) {
            Some(decoded_start) => &self.tape.decoded[decoded_start..end - self.tape.text.len()],
            None => &self.tape.text[start..end],
        }
    }

    /// A number's value.
    pub fn get_decimal(self) -> Decimal<'a> {
        let literal = self.get_text();
        charge_steps(1 + literal.len() / 4);
        Decimal::from_literal(literal)
    }

    fn get_next_index(self) -> u32 {
        if matches!(self.get_kind(), Kind::Array | Kind::Object) {
            self.get_token().end
        } else {
            self.index + 1
        }
    }

    /// An array's elements, or an object's alternating keys and values.
    pub fn iter_children(self) -> Children<'a> {
        Children {
            next: self.tape.get_cursor(self.index + 1),
            end: self.get_token().end,
        }
    }

    fn get_keys(self) -> &'a [u32] {
        let start = self.get_data() + 1;
        &self.tape.key_lists[start..start + self.tape.key_lists[start - 1] as usize]
    }

    /// The count of an array's elements or of an object's distinct keys.
    pub fn count_children(self) -> usize {
        if self.get_kind() == Kind::Array {
            self.get_data()
        } else {
            self.get_keys().len()
        }
    }

    /// An object's member at `index` in key order.
    pub fn get_member(self, index: usize) -> Option<Member<'a>> {
        let key = *self.get_keys().get(index)?;
        Some(Member {
            key: self.tape.get_cursor(key),
            value: self.tape.get_cursor(key + 1),
        })
    }

    pub fn iter_members(self) -> impl Iterator<Item = Member<'a>> {
        (0..).map_while(move |index| self.get_member(index))
    }

    pub fn find_member(self, name: &str) -> Option<Self> {
        let keys = self.get_keys();
        let found = keys
            .binary_search_by(|key| self.tape.get_cursor(*key).get_text().cmp(name))
            .ok()?;
        Some(self.tape.get_cursor(keys[found] + 1))
    }

    /// Follows a JSON Pointer.
    pub fn find_descendant(self, pointer: &str) -> Option<Self> {
        pointer
            .split('/')
            .skip(1)
            .try_fold(self, |parent, segment| match parent.get_kind() {
                Kind::Array => parent.iter_children().nth(segment.parse().ok()?),
                Kind::Object => parent.find_member(&referencing::unescape_segment(segment)),
                _ => None,
            })
    }
}

pub struct Children<'a> {
    next: Cursor<'a>,
    end: u32,
}

impl<'a> Iterator for Children<'a> {
    type Item = Cursor<'a>;

    fn next(&mut self) -> Option<Cursor<'a>> {
        if self.next.index >= self.end {
            return None;
        }
        let child = self.next;
        self.next.index = child.get_next_index();
        Some(child)
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        charge_steps(1);
        match self.get_kind() {
            kind if kind != other.get_kind() => false,
            Kind::Number => self.get_decimal() == other.get_decimal(),
            Kind::Array | Kind::Object if self.count_children() != other.count_children() => false,
            Kind::Array => self.iter_children().eq(other.iter_children()),
            Kind::Object => self
                .iter_members()
                .zip(other.iter_members())
                .all(|(a, b)| a.key == b.key && a.value == b.value),
            Kind::Null | Kind::Boolean | Kind::String => {
                charge_bytes(self.get_text().len());
                self.get_text() == other.get_text()
            }
        }
    }
}

impl Hash for Cursor<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        charge_steps(2);
        self.get_kind().hash(state);
        match self.get_kind() {
            Kind::Number => self.get_decimal().hash(state),
            Kind::Array => {
                state.write_usize(self.count_children());
                for element in self.iter_children() {
                    element.hash(state);
                }
            }
            Kind::Object => {
                state.write_usize(self.count_children());
                for member in self.iter_members() {
                    member.key.hash(state);
                    member.value.hash(state);
                }
            }
            Kind::Null | Kind::Boolean | Kind::String => {
                charge_bytes(self.get_text().len());
                self.get_text().hash(state);
            }
        }
    }
}
