//! Keywords that replace the library's, to be exact with numbers or to be charged to the step
//! budget.

use super::{
    decimal::{Decimal, Divisor},
    instance::{Instance, MeteredJson},
    meter::charge_steps,
    regex::{MeteredRegex, RegexCache},
    tape::{Kind, Tape},
};
use crate::model::catalogue::findings::truncate_quote;
use jsonschema::{Keyword, ValidationError, ValidationOptions, Validator, json::Node};
use serde_json::Value;
use std::{
    cmp::Ordering,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

/// Takes the JSON text of an array of allowed values.
pub const ENUM: &str = "x-enum";
/// Takes a draft 7 schema with `format`, `contentEncoding` or `contentMediaType`, which that draft
/// asserts.
pub const STRING_FORMAT: &str = "x-string-format";
/// Costs one step, and passes if its value is `true`.
pub const STEP: &str = "x-step";
/// Always fails, with its value as the error message.
pub const UNION_FAILURE: &str = "x-union-failure";

pub struct BoundKeyword {
    pub name: &'static str,
    /// Takes the JSON text of the bound.
    pub replacement: &'static str,
    accepts: fn(Ordering) -> bool,
    violation: &'static str,
}

pub static BOUNDS: [BoundKeyword; 4] = [
    BoundKeyword {
        name: "minimum",
        replacement: "x-minimum",
        accepts: Ordering::is_ge,
        violation: "less than the minimum",
    },
    BoundKeyword {
        name: "maximum",
        replacement: "x-maximum",
        accepts: Ordering::is_le,
        violation: "greater than the maximum",
    },
    BoundKeyword {
        name: "exclusiveMinimum",
        replacement: "x-exclusive-minimum",
        accepts: Ordering::is_gt,
        violation: "less than or equal to the minimum",
    },
    BoundKeyword {
        name: "exclusiveMaximum",
        replacement: "x-exclusive-maximum",
        accepts: Ordering::is_lt,
        violation: "greater than or equal to the maximum",
    },
];
/// Takes the JSON text of the divisor.
pub const MULTIPLE_OF: &str = "x-multiple-of";
pub const PATTERN: &str = "x-pattern";

pub type Options = ValidationOptions<'static, Arc<dyn jsonschema::Retrieve>, MeteredJson>;

struct Assertion {
    predicate: Box<dyn Fn(Instance<'_>) -> bool + Send + Sync>,
    message: String,
}

impl Assertion {
    fn new(
        message: String,
        predicate: impl Fn(Instance<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            predicate: Box::new(predicate),
            message,
        }
    }
}

impl<'i> Keyword<'i, MeteredJson> for Assertion {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            Ok(())
        } else {
            Err(ValidationError::custom(&self.message))
        }
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        charge_steps(1);
        (self.predicate)(instance)
    }
}

fn register_keyword(
    options: Options,
    name: &str,
    compile: impl Fn(&Value) -> Result<Assertion, String> + Send + Sync + 'static,
) -> Options {
    options.with_keyword(name, move |_, value, _| match compile(value) {
        Ok(assertion) => Ok(Box::new(assertion)),
        Err(message) => Err(ValidationError::schema(message)),
    })
}

pub fn register_keywords(mut options: Options, regexes: Arc<RegexCache>) -> Options {
    for bound in &BOUNDS {
        options = register_keyword(options, bound.replacement, move |value| {
            compile_bound(bound, get_string(value))
        });
    }
    options = register_keyword(options, MULTIPLE_OF, |value| {
        compile_multiple_of(get_string(value))
    });
    options = register_keyword(options, ENUM, |value| compile_enum(get_string(value)));
    options = register_keyword(options, STRING_FORMAT, compile_string_format);
    options = register_keyword(options, PATTERN, move |value| {
        Ok(compile_pattern(
            regexes.get_or_compile(get_string(value))?,
            get_string(value),
        ))
    });
    options = register_keyword(options, UNION_FAILURE, |value| {
        Ok(Assertion::new(get_string(value).into(), |_| false))
    });
    register_keyword(options, STEP, |value| {
        let is_valid = value == true;
        Ok(Assertion::new(
            "the schema allows no value here".into(),
            move |_| is_valid,
        ))
    })
}

/// The library builds no dispatch table for `oneOf` and `anyOf` while `const` is overridden.
pub fn disable_union_dispatch(options: Options) -> Options {
    register_keyword(
        options,
        "const",
        |_| Err("`const` was not rewritten".into()),
    )
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn parse_number(keyword: &str, literal: &str) -> Result<Decimal<'static>, String> {
    if !literal.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
        return Err(format!("`{keyword}` must be a number"));
    }
    Ok(Decimal::from_literal(literal).into_owned())
}

fn compile_bound(bound: &'static BoundKeyword, literal: &str) -> Result<Assertion, String> {
    let limit = parse_number(bound.name, literal)?;
    Ok(Assertion::new(
        format!(
            "value is {} of {}",
            bound.violation,
            truncate_quote(literal)
        ),
        move |instance| {
            instance
                .as_number()
                .is_none_or(|number| (bound.accepts)(number.get_decimal().cmp(&limit)))
        },
    ))
}

fn compile_multiple_of(literal: &str) -> Result<Assertion, String> {
    let Some(divisor) = Divisor::new(&parse_number("multipleOf", literal)?) else {
        return Err(format!(
            "`multipleOf` must be positive, within the limit of {} digits",
            Divisor::MAX_DIGITS
        ));
    };
    Ok(Assertion::new(
        format!("value is not a multiple of {}", truncate_quote(literal)),
        move |instance| {
            instance
                .as_number()
                .is_none_or(|number| number.get_decimal().is_multiple_of(&divisor))
        },
    ))
}

fn compile_enum(array_text: &str) -> Result<Assertion, String> {
    let tape = Tape::parse_json(array_text.to_owned()).map_err(|error| error.to_string())?;
    if tape.get_root().get_kind() != Kind::Array {
        return Err("`enum` must be an array".into());
    }
    let hasher = RandomState::new();
    let mut kinds = 0_u8;
    let mut indexes_by_hash: HashMap<u64, Vec<u32>> = HashMap::new();
    for allowed in tape.get_root().iter_children() {
        kinds |= 1 << allowed.get_kind() as u8;
        indexes_by_hash
            .entry(hasher.hash_one(allowed))
            .or_default()
            .push(allowed.index);
    }
    Ok(Assertion::new(
        format!("value is not one of {}", truncate_quote(array_text)),
        move |instance| {
            // Hashing reads the whole instance, which may be large.
            if kinds & (1 << instance.get_kind() as u8) == 0 {
                return false;
            }
            let candidates = indexes_by_hash.get(&hasher.hash_one(instance.cursor));
            candidates
                .into_iter()
                .flatten()
                .any(|index| tape.get_cursor(*index) == instance.cursor)
        },
    ))
}

fn compile_pattern(regex: Arc<MeteredRegex>, pattern: &str) -> Assertion {
    Assertion::new(
        format!("value does not match \"{}\"", truncate_quote(pattern)),
        move |instance| {
            instance
                .as_string()
                .is_none_or(|string| regex.is_match(&string))
        },
    )
}

fn compile_string_format(schema: &Value) -> Result<Assertion, String> {
    let options = jsonschema::options()
        .offline()
        .with_draft(jsonschema::Draft::Draft7);
    let options = options.with_content_media_type("application/json", is_json);
    let validator: Validator = options.build(schema).map_err(|error| error.to_string())?;
    // Checking a regular expression builds its syntax tree, so the step cost also bounds that
    // memory.
    let steps_per_byte = if schema["format"] == "regex" { 512 } else { 1 };
    Ok(Assertion::new(
        format!(
            "value does not satisfy {}",
            truncate_quote(&schema.to_string())
        ),
        move |instance| {
            instance.as_string().is_none_or(|string| {
                charge_steps(16 + string.len() * steps_per_byte);
                validator.is_valid(&string.into())
            })
        },
    ))
}

/// Unlike the library's check, this builds no tree.
fn is_json(text: &str) -> bool {
    postern_json::validate(text).is_ok()
}
