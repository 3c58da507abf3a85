//! A compiled schema, and validation within a step budget.

use super::{
    MAX_MEMORY_BYTES, SchemaError, cost,
    graph::{Applicator, Graph, ROOT, Subschema},
    instance::{Instance, MeteredJson},
    keywords,
    lowering::{Union, lower_graph},
    meter::{BudgetExceeded, charge_steps, run_metered},
    regex::{BACKTRACK_LIMITS, KeyRegexes, MeteredRegex, RegexCache, SIZE_LIMITS},
    stack::{DeepTree, run_with_stack},
    tape::{Cursor, Tape},
};
use crate::{
    error::{Error, ErrorCode, Result, truncate_text},
    model::catalogue::findings::truncate_quote,
};
use jsonschema::{PatternOptions, ValidationError, error::ValidationErrorKind};
use std::{collections::HashMap, sync::Arc};

/// The step budget of one payload is `BASE_STEPS + STEPS_PER_BYTE × its size`, up to `MAX_STEPS`. A
/// schema's costliest linear-time pattern adds its own steps for each byte.
const BASE_STEPS: usize = 2_000_000;
const STEPS_PER_BYTE: usize = 64;
const MAX_STEPS: usize = 250_000_000;

/// An upper bound for the frames of one nested subschema, in an unoptimised build.
const STACK_BYTES_PER_LEVEL: usize = 12 << 10;
/// A subschema can own the one that it refers to, so dropping a validator can recurse through all
/// of them.
const DROP_STACK_BYTES_PER_SUBSCHEMA: usize = 2 << 10;

/// Bytes of assertions that cost about as much to check as one more pass over the value.
const ASSERTION_BYTES_PER_PASS: usize = 256;

const MAX_PATH_BYTES: usize = 4_096;

pub struct Validator {
    compiled: DeepTree<jsonschema::Validator<MeteredJson>>,
    unions: Vec<Union>,
    key_regexes: KeyRegexes,
    max_chain_length: usize,
    /// How many times over validation can read the payload. `None` if there is no bound.
    passes: Option<usize>,
    steps_per_byte: usize,
}

#[derive(Clone, PartialEq)]
struct Violation {
    /// A JSON Pointer.
    path: String,
    message: String,
    failed_union: Option<usize>,
}

impl Validator {
    pub fn compile_graph(
        graph: &Graph,
        regex_cache: &Arc<RegexCache>,
    ) -> Result<Self, SchemaError> {
        let max_chain_length = cost::check_limits(graph)?;
        let regexes = compile_regexes(graph, regex_cache)?;
        let mut key_regexes = KeyRegexes::default();
        for subschema in &graph.subschemas {
            let edges = subschema.iter_edges(Applicator::PatternProperties);
            let own: Vec<_> = edges.map(|edge| regexes[&edge.name].clone()).collect();
            key_regexes.add_subschema(&own);
        }

        let lowered = lower_graph(graph);
        // These limits are for `patternProperties`, whose patterns have passed the same ones in
        // `MeteredRegex`.
        let pattern_options = PatternOptions::fancy_regex()
            .backtrack_limit(BACKTRACK_LIMITS[BACKTRACK_LIMITS.len() - 1])
            .size_limit(SIZE_LIMITS[SIZE_LIMITS.len() - 1]);
        let options = jsonschema::options_for::<MeteredJson>()
            .offline()
            .with_pattern_options(pattern_options);
        let options = options.with_pattern_cache(regex_cache.key_patterns.clone());
        let mut options = keywords::register_keywords(options, regex_cache.clone());
        if !lowered.has_union_dispatch {
            options = keywords::disable_union_dispatch(options);
        }
        let compiled = options
            .build(&lowered.schema)
            .map_err(|error| truncate_text(&error.to_string(), 300).into_owned())?;
        let compiled = DeepTree::new(
            compiled,
            graph.subschemas.len() * DROP_STACK_BYTES_PER_SUBSCHEMA,
        );
        let passes =
            cost::estimate_passes(graph, |subschema| estimate_own_passes(subschema, &regexes));
        let pattern_steps = regexes
            .values()
            .filter_map(|regex| regex.estimate_steps_per_byte())
            .max()
            .unwrap_or(0);
        let steps_per_byte = STEPS_PER_BYTE.saturating_add(pattern_steps.saturating_mul(2));
        Ok(Self {
            compiled,
            unions: lowered.unions,
            key_regexes,
            max_chain_length,
            passes,
            steps_per_byte,
        })
    }

    pub fn estimate_cost(&self, payload_bytes: usize) -> usize {
        let bound = self
            .passes
            .map(|passes| passes.saturating_mul(payload_bytes));
        bound
            .unwrap_or(usize::MAX)
            .min(self.get_step_limit(payload_bytes))
    }

    fn get_step_limit(&self, payload_bytes: usize) -> usize {
        self.steps_per_byte
            .saturating_mul(payload_bytes)
            .saturating_add(BASE_STEPS)
            .min(MAX_STEPS)
    }

    pub fn validate_payload(&self, payload: &[u8]) -> Result<()> {
        let tape = Tape::parse_json(String::from_utf8_lossy(payload))
            .map_err(|error| Error::invalid_field("payload", error))?;
        let step_limit = self.get_step_limit(payload.len());
        let stack_bytes = self.max_chain_length * (tape.depth + 1) * STACK_BYTES_PER_LEVEL;
        let outcome = run_with_stack(stack_bytes, || {
            self.find_violation(tape.get_root(), step_limit)
        });
        match outcome.map_err(|_| Error::new_overloaded())? {
            Ok(None) => Ok(()),
            Ok(Some(violation)) => {
                let path = truncate_text(&violation.path, MAX_PATH_BYTES);
                let location = if path.is_empty() { "its root" } else { &path };
                let detail = format!(
                    "the payload breaks its type's schema at {location}: {}",
                    violation.message
                );
                Err(Error::new(ErrorCode::PayloadInvalid, detail).with_member("path", &path))
            }
            Err(BudgetExceeded) => {
                let detail = format!(
                    "validating the payload against its type's schema exceeds the limit of \
                     {step_limit} steps: publish a smaller payload, or simplify the schema's \
                     alternatives and patterns"
                );
                Err(Error::new(ErrorCode::PayloadInvalid, detail).with_member("path", ""))
            }
        }
    }

    fn find_violation(
        &self,
        root: Cursor,
        step_limit: usize,
    ) -> Result<Option<Violation>, BudgetExceeded> {
        let entry_point = ROOT.to_string();
        let instance = Instance::new(root, &self.key_regexes, &entry_point);
        if run_metered(step_limit, || self.compiled.is_valid(instance))? {
            return Ok(None);
        }
        // The payload is invalid even if the search for the cause exhausts the budget.
        let mut violation = Violation {
            path: String::new(),
            message: "value is invalid".into(),
            failed_union: None,
        };
        _ = run_metered(step_limit, || {
            if let Err(error) = self.compiled.validate(instance) {
                violation = self.describe_error(&error, "");
            }
            while let Some(cause) = self.find_union_cause(root, &violation) {
                violation = cause;
            }
        });
        Ok(Some(violation))
    }

    /// The violation on which all branches of a failed union agree, leaving out those meant for
    /// other values.
    fn find_union_cause(&self, root: Cursor, violation: &Violation) -> Option<Violation> {
        let union = &self.unions[violation.failed_union?];
        let value = root.find_descendant(&violation.path)?;
        charge_steps(value.index as usize / 8);
        let mut cause: Option<Violation> = None;
        for branch in &union.branches {
            let entry_point = branch.to_string();
            let instance = Instance::new(value, &self.key_regexes, &entry_point);
            let errors: Vec<_> = self.compiled.iter_errors(instance).collect();
            // A branch without errors means that `oneOf` has several matches.
            let own = self.describe_error(errors.first()?, &violation.path);
            if errors.iter().any(is_branch_mismatch) {
                continue;
            }
            if cause.as_ref().is_some_and(|cause| *cause != own) {
                return None;
            }
            cause = Some(own);
        }
        cause
    }

    fn describe_error(&self, error: &ValidationError, parent_path: &str) -> Violation {
        let path = format!("{parent_path}{}", get_relative_path(error));
        let mut failed_union = None;
        let message = match error.kind() {
            ValidationErrorKind::Custom { keyword, message }
                if keyword == keywords::UNION_FAILURE =>
            {
                let index: usize = message.parse().expect("`write_union` wrote an index");
                failed_union = Some(index);
                match self.unions[index].applicator {
                    Applicator::OneOf => {
                        "value is not valid under exactly one of the schemas in `oneOf`".into()
                    }
                    _ => "value is not valid under any of the schemas in `anyOf`".into(),
                }
            }
            ValidationErrorKind::Custom { message, .. } => message.clone(),
            ValidationErrorKind::Not { .. } => "value is valid under the schema in `not`".into(),
            ValidationErrorKind::PropertyNames { .. } => {
                "a key is not valid under `propertyNames`".into()
            }
            ValidationErrorKind::UnevaluatedItems { .. } => {
                "an element is not valid under `unevaluatedItems`".into()
            }
            ValidationErrorKind::AdditionalProperties { unexpected }
            | ValidationErrorKind::UnevaluatedProperties { unexpected } => {
                let names: Vec<_> = unexpected
                    .iter()
                    .take(5)
                    .map(|name| format!("'{}'", truncate_quote(name)))
                    .collect();
                format!(
                    "additional properties are not allowed ({} unexpected: {})",
                    unexpected.len(),
                    names.join(", ")
                )
            }
            _ => truncate_text(&error.masked().to_string(), 300).into(),
        };
        Violation {
            path,
            message,
            failed_union,
        }
    }
}

/// The error's path without the entry point.
fn get_relative_path<'a>(error: &'a ValidationError) -> &'a str {
    let path = error.instance_path().as_str().trim_start_matches('/');
    path.find('/').map_or("", |start| &path[start..])
}

/// Whether the error shows that a branch is for another kind of value: by its type, or by a
/// constant in a property.
fn is_branch_mismatch(error: &ValidationError) -> bool {
    let depth = get_relative_path(error).matches('/').count();
    match error.kind() {
        ValidationErrorKind::Type { .. } => depth == 0,
        ValidationErrorKind::Enum { .. } => depth <= 1,
        ValidationErrorKind::Custom { keyword, .. } => keyword == keywords::ENUM && depth <= 1,
        _ => false,
    }
}

fn iter_patterns(subschema: &Subschema) -> impl Iterator<Item = String> {
    let key_patterns = subschema
        .iter_edges(Applicator::PatternProperties)
        .map(|edge| edge.name.clone());
    key_patterns.chain(subschema.parse_assertion("pattern"))
}

fn compile_regexes(
    graph: &Graph,
    cache: &RegexCache,
) -> Result<HashMap<String, Arc<MeteredRegex>>, SchemaError> {
    let mut regexes = HashMap::new();
    let mut memory_bytes = graph.memory_bytes;
    for pattern in graph.subschemas.iter().flat_map(iter_patterns) {
        let regex = cache.get_or_compile(&pattern)?;
        let regex_bytes = regex.memory_bytes;
        if regexes.insert(pattern, regex).is_none() {
            memory_bytes += regex_bytes;
        }
        if memory_bytes > MAX_MEMORY_BYTES {
            return Err(SchemaError::MemoryLimitExceeded);
        }
    }
    Ok(regexes)
}

fn estimate_own_passes(
    subschema: &Subschema,
    regexes: &HashMap<String, Arc<MeteredRegex>>,
) -> Option<usize> {
    if subschema
        .string_formats
        .get("format")
        .is_some_and(|format| format == "regex")
    {
        return None;
    }
    let required_bytes = subschema
        .assertions
        .get("required")
        .map_or(0, |names| names.get().len());
    let mut passes = 1 + required_bytes / ASSERTION_BYTES_PER_PASS;
    passes += subschema
        .assertions
        .get("multipleOf")
        .map_or(0, |divisor| divisor.get().len());
    for pattern in iter_patterns(subschema) {
        passes = passes.saturating_add(regexes.get(&pattern)?.estimate_steps_per_byte()?);
    }
    Some(passes)
}
