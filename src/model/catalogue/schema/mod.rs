//! Payload schemas, with bounded time, memory and stack.
//!
//! A schema's text ([`source`]) is read into a [`graph`], on which the limits are checked
//! ([`cost`]). From there it is written for the `jsonschema` crate ([`lowering`]) or for the
//! manifest ([`draft7`]). The crate reads a payload ([`tape`]) only through [`instance`], which
//! charges every access to a step budget ([`meter`]).

mod contradictions;
mod cost;
mod decimal;
mod draft7;
mod graph;
mod instance;
mod keywords;
mod lowering;
mod meter;
mod reader;
mod regex;
mod relax;
mod source;
mod stack;
mod tape;
mod unevaluated;
mod validator;

pub use draft7::sanitize_key;
pub use graph::to_raw;
pub use regex::RegexCache;
pub use source::parse_rounded;
pub use tape::Tape;

use crate::error::{Error, ErrorCode, Result};
use graph::Graph;
use serde_json::value::RawValue;
use source::Source;
use std::{
    io,
    sync::{Arc, OnceLock},
};
use validator::Validator;

/// For one schema, both as a tree and compiled. It is an estimate, so that it is the same on every
/// platform.
const MAX_MEMORY_BYTES: usize = 64 << 20;

/// Compilation recurses through nested subschemas, references and patterns. Only the touched pages
/// are resident.
const COMPILER_STACK_BYTES: usize = 64 << 20;

/// Why a schema cannot be compiled.
#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error(
        "the schema needs more than the limit of {} MiB of memory: make it smaller",
        MAX_MEMORY_BYTES >> 20
    )]
    MemoryLimitExceeded,
    #[error("{0}")]
    Invalid(String),
}

impl From<String> for SchemaError {
    fn from(reason: String) -> Self {
        Self::Invalid(reason)
    }
}

/// Runs `work`, which may call [`check_schema`] and [`write_manifest_schema`], on a stack that is
/// deep enough for them.
pub fn run_compiler<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    stack::run_with_stack(COMPILER_STACK_BYTES, work)
}

fn read_schema(text: &str) -> Result<Graph, SchemaError> {
    let source = Source::parse_json(text)?;
    source.check_against_meta_schema()?;
    reader::read_graph(&source)
}

/// Compiles a schema that is being saved. `total_bytes` grows by its memory, without that of
/// `regexes`.
pub fn check_schema(
    text: &str,
    regexes: &Arc<RegexCache>,
    total_bytes: &mut usize,
) -> Result<(), SchemaError> {
    let result = read_schema(text);
    if matches!(result, Err(SchemaError::MemoryLimitExceeded)) {
        // Counting oversized schemas bounds the total time spent on reading them.
        *total_bytes += MAX_MEMORY_BYTES;
    }
    let graph = result?;
    *total_bytes += graph.memory_bytes;
    Validator::compile_graph(&graph, regexes)?;
    match contradictions::find_contradiction(&graph) {
        Some(reason) => Err(SchemaError::Invalid(reason)),
        None => Ok(()),
    }
}

/// The schema in draft 7, with `personal_paths` optional. `base` is the reference to its position
/// in the manifest.
pub fn write_manifest_schema(
    text: &str,
    personal_paths: &[&str],
    base: &str,
    remaining_steps: &mut usize,
) -> Result<Box<RawValue>, SchemaError> {
    let mut graph = read_schema(text)?;
    cost::check_limits(&graph)?;
    relax::make_fields_optional(&mut graph, personal_paths, remaining_steps);
    Ok(draft7::write_draft7(graph, base, remaining_steps))
}

/// A schema that is compiled when it is first used, so that no schema can keep a stored catalogue
/// from loading.
pub struct LazySchema {
    text: Arc<RawValue>,
    regexes: Arc<RegexCache>,
    validator: OnceLock<Result<Validator, SchemaError>>,
}

impl LazySchema {
    pub fn new(text: Arc<RawValue>, regexes: Arc<RegexCache>) -> Self {
        Self {
            text,
            regexes,
            validator: OnceLock::new(),
        }
    }

    pub fn estimate_cost(&self, payload_bytes: usize) -> usize {
        match self.validator.get() {
            Some(Ok(validator)) => validator.estimate_cost(payload_bytes),
            Some(Err(_)) => 0,
            None => super::UNBOUNDED_COST,
        }
    }

    pub fn validate_payload(&self, payload: &[u8]) -> Result<()> {
        if self.validator.get().is_none() {
            let compile =
                || Validator::compile_graph(&read_schema(self.text.get())?, &self.regexes);
            let initialize = || {
                self.validator.get_or_init(compile);
            };
            run_compiler(initialize).map_err(|_| Error::new_overloaded())?;
        }
        match self.validator.wait() {
            Ok(validator) => validator.validate_payload(payload),
            Err(reason) => {
                let detail = format!(
                    "the stored schema of this type cannot be used ({reason}): replace it with \
                     PUT /api/v2/catalogue"
                );
                Err(Error::new(ErrorCode::CatalogueInvalid, detail))
            }
        }
    }
}
