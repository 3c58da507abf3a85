//! Random schemas and payloads over a small vocabulary, so that payloads often match schemas.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Map, Value, json};

const KEYS: [&str; 5] = ["a", "b", "ab", "~/", "$ref"];
const STRINGS: [&str; 7] = ["", "a", "ab", "aab", "é\n", "2027-01-02", "{}"];
const NUMBERS: [f64; 8] = [0.0, 1.0, -1.0, 2.0, 0.5, 1.5, 3.0, -2.25];
const PATTERNS: [&str; 7] = [
    "^a", "b$", "^(a|b)+$", "^(?!a)", "(a)\\1", "^.{2}$", "\\w\\b",
];
const TYPES: [&str; 7] = [
    "null", "boolean", "integer", "number", "string", "array", "object",
];
const COUNT_KEYWORDS: [&str; 8] = [
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "minContains",
    "maxContains",
];
const SINGLE_APPLICATORS: [&str; 11] = [
    "not",
    "if",
    "then",
    "else",
    "items",
    "contains",
    "propertyNames",
    "additionalProperties",
    "unevaluatedProperties",
    "unevaluatedProperties",
    "unevaluatedItems",
];

pub struct Generator {
    random: StdRng,
    is_draft7: bool,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            random: StdRng::seed_from_u64(seed),
            is_draft7: seed.is_multiple_of(4),
        }
    }

    fn choose_one<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.random.random_range(0..options.len())]
    }

    fn generate_list<T>(
        &mut self,
        min_length: usize,
        mut generate: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.random.random_range(min_length..4))
            .map(|_| generate(self))
            .collect()
    }

    fn generate_object(
        &mut self,
        keys: &[&str],
        mut generate: impl FnMut(&mut Self) -> Value,
    ) -> Value {
        Map::from_iter(
            self.generate_list(0, |this| (this.choose_one(keys).to_owned(), generate(this))),
        )
        .into()
    }

    fn generate_names(&mut self, names: &[&str], min_length: usize) -> Value {
        json!(std::collections::BTreeSet::from_iter(
            self.generate_list(min_length, |this| this.choose_one(names))
        ))
    }

    pub fn generate_value(&mut self, depth: usize) -> Value {
        match self.random.random_range(0..if depth == 0 { 5 } else { 11 }) {
            0 => self.choose_one(&[None, Some(true), Some(false)]).into(),
            1 => self.choose_one(&NUMBERS).into(),
            2 => self.random.random_range(-1..4).into(),
            3 | 4 => self.choose_one(&STRINGS).into(),
            5..=7 => self
                .generate_list(0, |this| this.generate_value(depth - 1))
                .into(),
            _ => self.generate_object(&KEYS[..4], |this| this.generate_value(depth - 1)),
        }
    }

    /// A chain of arrays and objects with one branch at each level.
    pub fn generate_deep_value(&mut self, depth: usize) -> Value {
        (0..depth).fold(json!(1), |inner, _| match self.random.random_bool(0.5) {
            true => json!([inner, self.generate_value(0)]),
            false => json!({self.choose_one(&KEYS[..3]): inner}),
        })
    }

    pub fn generate_schema(&mut self) -> Value {
        let mut root = self.generate_keywords(3);
        let mut anchored = self.generate_keywords(2);
        if self.is_draft7 {
            root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
            anchored = json!({"$id": "#anchor", "allOf": [anchored]});
        } else {
            anchored["$anchor"] = "anchor".into();
            root["$id"] = "https://example.com/root".into();
        }
        let mut overriding = self.generate_keywords(1);
        if self.random.random_bool(0.5) {
            overriding["$dynamicAnchor"] = "element".into();
        }
        let list = json!({
            "$id": "https://example.com/list",
            "items": {"$dynamicRef": "#element"},
            "$defs": {"element": {"$dynamicAnchor": "element", "type": self.choose_one(&TYPES)}},
        });
        root["definitions"] =
            json!({"x": self.generate_subschema(2), "y": anchored, "z": overriding, "list": list});
        root
    }

    fn generate_subschema(&mut self, depth: usize) -> Value {
        if self.random.random_bool(0.15) {
            self.random.random_bool(0.5).into()
        } else {
            self.generate_keywords(depth)
        }
    }

    fn generate_keywords(&mut self, depth: usize) -> Value {
        let mut schema = json!({});
        for _ in 0..self.random.random_range(1..=depth + 1) {
            if depth > 0 && self.random.random_bool(0.75) {
                self.add_applicator(&mut schema, depth - 1);
            } else {
                self.add_assertion(&mut schema);
            }
        }
        schema
    }

    fn add_applicator(&mut self, schema: &mut Value, depth: usize) {
        let generate = |this: &mut Self| this.generate_subschema(depth);
        match self.random.random_range(0..12) {
            0..=2 => {
                schema[self.choose_one(&["allOf", "anyOf", "oneOf"])] =
                    self.generate_list(1, generate).into()
            }
            3 | 4 => schema["properties"] = self.generate_object(&KEYS, generate),
            5 => schema["patternProperties"] = self.generate_object(&PATTERNS, generate),
            6 => {
                schema[self.choose_one(&["dependentSchemas", "dependencies"])] =
                    self.generate_object(&KEYS, generate)
            }
            7 if self.is_draft7 => {
                schema["items"] = self.generate_list(1, generate).into();
                schema["additionalItems"] = generate(self);
            }
            7 => schema["prefixItems"] = self.generate_list(1, generate).into(),
            8 => {
                schema["if"] = generate(self);
                schema[self.choose_one(&["then", "else"])] = generate(self);
            }
            _ => schema[self.choose_one(&SINGLE_APPLICATORS)] = generate(self),
        }
    }

    fn add_assertion(&mut self, schema: &mut Value) {
        let bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
        let references = [
            "#",
            "#/definitions/x",
            "#/definitions/x",
            "#anchor",
            "#/definitions/list",
        ];
        match self.random.random_range(0..15) {
            0 => schema["type"] = self.choose_one(&TYPES).into(),
            1 => schema["type"] = self.generate_names(&TYPES, 1),
            2 => schema["const"] = self.generate_value(1),
            3 => schema["enum"] = self.generate_list(1, |this| this.generate_value(1)).into(),
            4 => schema[self.choose_one(&bounds)] = self.choose_one(&NUMBERS).into(),
            5 => schema["multipleOf"] = self.choose_one(&[0.25, 0.5, 1.5, 2.0]).into(),
            6 | 7 => {
                schema[self.choose_one(&COUNT_KEYWORDS)] = self.random.random_range(0..3).into()
            }
            8 => schema["pattern"] = self.choose_one(&PATTERNS).into(),
            9 => schema["uniqueItems"] = true.into(),
            10 => schema["required"] = self.generate_names(&KEYS, 0),
            11 => {
                schema["dependentRequired"] =
                    self.generate_object(&KEYS, |this| this.generate_names(&KEYS, 0))
            }
            12 if self.random.random_bool(0.5) => {
                schema["format"] = self.choose_one(&["date", "regex", "uuid"]).into()
            }
            12 => schema["contentMediaType"] = "application/json".into(),
            _ => schema["$ref"] = self.choose_one(&references).into(),
        }
    }
}
