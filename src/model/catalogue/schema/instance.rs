//! Presents a payload to `jsonschema`, and charges each access to the step budget.

use super::{
    meter::{charge_bytes, charge_error, charge_steps},
    regex::KeyRegexes,
    tape::{Children, Cursor, Kind, Tape},
};
use jsonschema::{
    JsonType,
    json::{Array, Json, JsonNumber, Node, NodeIdentity, Object},
};
use serde_json::{Number, Value};
use std::{
    borrow::Cow,
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    ops::ControlFlow,
};

pub struct MeteredJson;

#[derive(Clone, Copy)]
pub struct Instance<'a> {
    pub cursor: Cursor<'a>,
    key_regexes: &'a KeyRegexes,
    /// If set, the instance is the object `{entry_point: cursor}`, which selects the subschema to
    /// apply to `cursor`.
    entry_point: Option<&'a str>,
}

impl<'a> Instance<'a> {
    pub fn new(cursor: Cursor<'a>, key_regexes: &'a KeyRegexes, entry_point: &'a str) -> Self {
        Self {
            cursor,
            key_regexes,
            entry_point: Some(entry_point),
        }
    }

    fn move_to(self, cursor: Cursor<'a>) -> Self {
        Self {
            cursor,
            key_regexes: self.key_regexes,
            entry_point: None,
        }
    }

    pub fn get_kind(&self) -> Kind {
        charge_steps(1);
        if self.entry_point.is_some() {
            Kind::Object
        } else {
            self.cursor.get_kind()
        }
    }

    fn filter_kind(&self, kind: Kind) -> Option<Self> {
        (self.get_kind() == kind).then_some(*self)
    }

    /// An error holds its location, a part of the schema, and perhaps a list of the instance's
    /// keys.
    fn estimate_error_bytes(&self) -> usize {
        let tape = self.cursor.tape;
        let key_bytes = tape.max_key_bytes + 64;
        let key_count = if self.cursor.get_kind() == Kind::Object {
            self.cursor.count_children()
        } else {
            0
        };
        4096 + (tape.depth + key_count) * key_bytes
    }
}

impl Json for MeteredJson {
    type Node<'a> = Instance<'a>;
    type PreparedKey = Box<str>;
    type StringBuffer = KeyRegexes;

    const SORTED_MEMBERS: bool = true;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> Box<str> {
        key.into()
    }

    fn with_string_node<T>(
        no_regexes: &mut KeyRegexes,
        string: &str,
        visit: impl FnOnce(Instance<'_>) -> T,
    ) -> T {
        let tape = Tape::from_string(string);
        visit(Instance {
            cursor: tape.get_root(),
            key_regexes: no_regexes,
            entry_point: None,
        })
    }
}

impl<'a> Node<'a, MeteredJson> for Instance<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Cursor<'a>;

    fn as_object(&self) -> Option<Self> {
        self.filter_kind(Kind::Object)
    }

    fn as_array(&self) -> Option<Self> {
        self.filter_kind(Kind::Array)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let string = self.filter_kind(Kind::String)?.cursor.get_text();
        charge_bytes(string.len());
        Some(string.into())
    }

    fn as_number(&self) -> Option<Cursor<'a>> {
        Some(self.filter_kind(Kind::Number)?.cursor)
    }

    fn as_boolean(&self) -> Option<bool> {
        Some(self.filter_kind(Kind::Boolean)?.cursor.get_text() == "true")
    }

    fn is_null(&self) -> bool {
        self.get_kind() == Kind::Null
    }

    fn json_type(&self) -> JsonType {
        match self.get_kind() {
            Kind::Null => JsonType::Null,
            Kind::Boolean => JsonType::Boolean,
            Kind::Number => JsonType::Number,
            Kind::String => JsonType::String,
            Kind::Array => JsonType::Array,
            Kind::Object => JsonType::Object,
        }
    }

    /// Only strings, booleans and null get here: other constants compile to `keywords::ENUM`.
    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            Value::String(string) => self.as_string().is_some_and(|own| own == *string),
            Value::Bool(boolean) => self.as_boolean() == Some(*boolean),
            _ => expected.is_null() && self.is_null(),
        }
    }

    /// Called once for each error that is built. No error may hold a payload value, so this is a
    /// placeholder.
    fn to_value(&self) -> Cow<'a, Value> {
        charge_error(self.estimate_error_bytes());
        Cow::Owned(Value::Null)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        charge_steps(1);
        let tag = if self.entry_point.is_some() {
            u32::MAX
        } else {
            self.cursor.index
        };
        Some(NodeIdentity::tagged(
            std::ptr::from_ref(self.cursor.tape).addr(),
            tag,
        ))
    }
}

impl JsonNumber for Cursor<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.get_decimal().to_i128()?.try_into().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.get_decimal().to_i128()?.try_into().ok()
    }

    fn as_f64(&self) -> Option<f64> {
        self.as_str().parse().ok()
    }

    fn as_str(&self) -> Cow<'_, str> {
        charge_bytes(self.get_text().len());
        self.get_text().into()
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Owned(self.as_str().parse().unwrap_or(0.into()))
    }

    fn is_integer(&self) -> bool {
        self.get_decimal().is_integer()
    }
}

impl<'a> Object<'a, MeteredJson> for Instance<'a> {
    type Node = Self;
    type MemberName = &'a str;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        if self.entry_point.is_some() {
            1
        } else {
            self.cursor.count_children()
        }
    }

    fn get(&self, key: &<MeteredJson as Json>::PreparedKey) -> Option<Self> {
        charge_bytes(key.len());
        let value = match self.entry_point {
            Some(entry_point) => (entry_point == &**key).then_some(self.cursor),
            None => self.cursor.find_member(key),
        };
        Some(self.move_to(value?))
    }

    fn members(&self) -> Members<'a> {
        Members {
            object: *self,
            next_index: 0,
        }
    }

    fn try_for_each_name_node<B>(
        &self,
        _: &mut KeyRegexes,
        mut visit: impl FnMut(Instance<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.cursor.iter_members().try_for_each(|member| {
            charge_steps(1);
            visit(self.move_to(member.key))
        })
    }
}

pub struct Members<'a> {
    object: Instance<'a>,
    next_index: usize,
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'a str, Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let object = self.object;
        let index = self.next_index;
        self.next_index += 1;
        if let Some(entry_point) = object.entry_point {
            return (index == 0).then(|| (entry_point, object.move_to(object.cursor)));
        }
        let member = object.cursor.get_member(index)?;
        let key = member.key.get_text();
        charge_bytes(key.len());
        object.key_regexes.charge_key(key);
        Some((key, object.move_to(member.value)))
    }
}

impl<'a> Array<'a, MeteredJson> for Instance<'a> {
    type Node = Self;
    type ElementsIter = Elements<'a>;

    fn len(&self) -> usize {
        self.cursor.count_children()
    }

    fn elements(&self) -> Elements<'a> {
        Elements {
            array: *self,
            children: self.cursor.iter_children(),
        }
    }

    /// Keeps only hashes, which are keyed, so elements are compared only when they are almost
    /// surely equal.
    fn is_unique(&self) -> bool {
        let hasher = RandomState::new();
        let mut hashes = HashSet::new();
        self.cursor
            .iter_children()
            .enumerate()
            .all(|(index, element)| {
                hashes.insert(hasher.hash_one(element))
                    || self
                        .cursor
                        .iter_children()
                        .take(index)
                        .all(|earlier| earlier != element)
            })
    }
}

pub struct Elements<'a> {
    array: Instance<'a>,
    children: Children<'a>,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Instance<'a>;

    fn next(&mut self) -> Option<Instance<'a>> {
        charge_steps(1);
        Some(self.array.move_to(self.children.next()?))
    }
}
