//! Regular expressions whose memory is accounted for, and whose matches are charged to the step
//! budget in advance.

use super::meter::{cancel_validation, charge_steps};
use crate::model::catalogue::findings::truncate_quote;
use fancy_regex::{Assertion, Expr, Regex, RegexBuilder};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

const MAX_PATTERN_BYTES: usize = 16 << 10;

/// The engine does not report a program's size or a match's backtrack count. Trying ascending
/// limits bounds both.
pub const SIZE_LIMITS: [usize; 5] = [8 << 10, 64 << 10, 512 << 10, 2 << 20, 10 << 20];
pub const BACKTRACK_LIMITS: [usize; 4] = [16, 256, 4_096, 65_536];

/// How many automaton states can read one byte in one step.
const STATES_PER_STEP: usize = 8;

pub struct MeteredRegex {
    /// One for each of `BACKTRACK_LIMITS`, or only one if the pattern never backtracks.
    engines: Vec<Regex>,
    complexity: MatchComplexity,
    /// How many automaton states can be active at once.
    width: usize,
    pub memory_bytes: usize,
}

impl MeteredRegex {
    /// Adds the memory that it takes to `total_bytes`, even if it is too large, since finding that
    /// out takes time.
    fn compile_pattern(pattern: &str, total_bytes: &AtomicUsize) -> Result<Self, String> {
        let describe =
            |problem: &str| format!("the pattern `{}` {problem}", truncate_quote(pattern));
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(describe(&format!(
                "exceeds the limit of {MAX_PATTERN_BYTES} bytes"
            )));
        }
        let describe_invalid = || describe("is not an ECMA-262 regular expression");
        let translated =
            jsonschema_regex::to_rust_regex(pattern).map_err(|()| describe_invalid())?;
        let tree = Expr::parse_tree(&translated).map_err(|_| describe_invalid())?;
        let complexity = MatchComplexity::from_expression(&tree.expr);
        let width = if is_anchored(&tree.expr) {
            complexity.anchored_width
        } else {
            complexity.state_count
        };

        let build = |size_limit: usize, backtrack_limit: usize| {
            let mut builder = RegexBuilder::new(&translated);
            builder
                .delegate_size_limit(size_limit)
                .delegate_dfa_size_limit(size_limit.clamp(64 << 10, 2 << 20));
            builder.backtrack_limit(backtrack_limit).build().ok()
        };
        let max_bytes = SIZE_LIMITS[SIZE_LIMITS.len() - 1];
        let engine_count = if complexity.backtracking_count == 0 {
            1
        } else {
            BACKTRACK_LIMITS.len()
        };
        // Each backtracking construct splits the pattern into parts, and the size limit applies to
        // each part.
        let program_count = engine_count * (1 + 2 * complexity.backtracking_count);
        let size_limits = SIZE_LIMITS
            .into_iter()
            .filter(|size_limit| size_limit * program_count <= max_bytes);
        for size_limit in size_limits {
            let engines = BACKTRACK_LIMITS[..engine_count]
                .iter()
                .map(|limit| build(size_limit, *limit));
            if let Some(engines) = engines.collect() {
                let memory_bytes = 2 * size_limit * program_count;
                total_bytes.fetch_add(memory_bytes, Relaxed);
                return Ok(Self {
                    engines,
                    complexity,
                    width,
                    memory_bytes,
                });
            }
        }
        total_bytes.fetch_add(max_bytes, Relaxed);
        Err(describe(&format!(
            "is invalid, or compiles to more than the limit of {max_bytes} bytes"
        )))
    }

    fn is_backtracking(&self) -> bool {
        self.complexity.backtracking_count > 0
    }

    /// `None` if the cost is not linear in the text's length.
    pub fn estimate_steps_per_byte(&self) -> Option<usize> {
        (!self.is_backtracking()).then_some(self.width.div_ceil(STATES_PER_STEP))
    }

    pub fn is_match(&self, text: &str) -> bool {
        let mut scan_steps = 1 + text.len().saturating_mul(self.width) / STATES_PER_STEP;
        if self.complexity.has_repeated_scan {
            scan_steps = scan_steps.saturating_mul(text.len());
        }
        let steps_per_backtrack = match (self.is_backtracking(), self.complexity.has_scan) {
            (false, _) => 0,
            (true, false) => 1 + self.complexity.state_count / STATES_PER_STEP,
            (true, true) => scan_steps,
        };
        for (engine, backtrack_limit) in self.engines.iter().zip(BACKTRACK_LIMITS) {
            charge_steps(
                steps_per_backtrack
                    .saturating_mul(backtrack_limit)
                    .saturating_add(scan_steps),
            );
            if let Ok(is_match) = engine.is_match(text) {
                return is_match;
            }
        }
        cancel_validation()
    }
}

fn is_anchored(expression: &Expr) -> bool {
    match expression {
        Expr::Assertion(Assertion::StartText) => true,
        Expr::Concat(parts) => parts.first().is_some_and(is_anchored),
        Expr::Alt(branches) => branches.iter().all(is_anchored),
        Expr::Group(inner) => is_anchored(inner),
        _ => false,
    }
}

/// What decides the worst-case cost of matching an expression.
#[derive(Clone, Copy, Default)]
struct MatchComplexity {
    /// With counted repetitions expanded.
    state_count: usize,
    /// How many states can be active at once if a match starts at one offset only.
    anchored_width: usize,
    has_variable_length: bool,
    /// Lookarounds, backreferences and whatever else an automaton cannot match.
    backtracking_count: usize,
    /// Whether the backtracking engine may read much of the text between two backtracks.
    has_scan: bool,
    /// Whether a lookaround or a backreference may do so.
    has_lookaround_scan: bool,
    /// Whether that is inside a repetition, and so may happen once for each byte.
    has_repeated_scan: bool,
}

impl MatchComplexity {
    fn from_expression(expression: &Expr) -> Self {
        let mut complexity = Self::default();
        for child in expression.children_iter() {
            complexity.append_child(
                Self::from_expression(child),
                matches!(expression, Expr::Alt(_)),
            );
        }
        match expression {
            Expr::Empty
            | Expr::Concat(_)
            | Expr::Group(_)
            | Expr::Assertion(Assertion::StartText | Assertion::EndText) => {}
            Expr::Any { .. } | Expr::Delegate { .. } | Expr::Literal { .. } => {
                complexity.state_count = if let Expr::Literal { val, .. } = expression {
                    val.len()
                } else {
                    1
                };
                complexity.anchored_width = 1;
            }
            Expr::Alt(_) => complexity.has_variable_length = true,
            Expr::Repeat { lo, hi, .. } => complexity.apply_repetition(*lo, *hi),
            _ => {
                complexity.backtracking_count += 1;
                complexity.has_lookaround_scan |=
                    complexity.has_variable_length || matches!(expression, Expr::Backref { .. });
                complexity.has_variable_length = true;
            }
        }
        // The backtracking engine hands such a part to an automaton, whose work it does not count.
        complexity.has_scan |= complexity.has_lookaround_scan
            || (complexity.has_variable_length && complexity.backtracking_count == 0);
        complexity
    }

    fn append_child(&mut self, next: Self, is_alternative: bool) {
        self.state_count = self.state_count.saturating_add(next.state_count);
        self.anchored_width = if is_alternative {
            self.anchored_width.saturating_add(next.anchored_width)
        } else if self.has_variable_length {
            // `next` can start at many offsets.
            self.anchored_width.saturating_add(next.state_count)
        } else {
            self.anchored_width.max(next.anchored_width)
        };
        self.has_variable_length |= next.has_variable_length;
        self.backtracking_count += next.backtracking_count;
        self.has_scan |= next.has_scan;
        self.has_lookaround_scan |= next.has_lookaround_scan;
        self.has_repeated_scan |= next.has_repeated_scan;
    }

    fn apply_repetition(&mut self, min_count: usize, max_count: usize) {
        let copy_count = if max_count == usize::MAX {
            min_count.max(1)
        } else {
            max_count
        };
        self.state_count = self.state_count.saturating_mul(copy_count);
        if self.has_variable_length {
            self.anchored_width = self.state_count;
        }
        self.has_variable_length |= min_count != max_count;
        self.has_repeated_scan |= self.has_lookaround_scan && max_count > 1;
    }
}

/// Compiles each distinct pattern of a catalogue once.
#[derive(Default)]
pub struct RegexCache {
    regexes: Mutex<HashMap<String, Arc<MeteredRegex>>>,
    memory_bytes: AtomicUsize,
    /// The library's own copies, for `patternProperties`.
    pub key_patterns: jsonschema::PatternCache,
}

impl RegexCache {
    pub fn get_memory_bytes(&self) -> usize {
        self.memory_bytes.load(Relaxed)
    }

    pub fn get_or_compile(&self, pattern: &str) -> Result<Arc<MeteredRegex>, String> {
        if let Some(regex) = self.regexes.lock().get(pattern) {
            return Ok(regex.clone());
        }
        let regex = Arc::new(MeteredRegex::compile_pattern(pattern, &self.memory_bytes)?);
        self.regexes.lock().insert(pattern.into(), regex.clone());
        Ok(regex)
    }
}

/// A schema's `patternProperties`. The library matches those itself, so every key that it reads is
/// charged for them.
#[derive(Default)]
pub struct KeyRegexes {
    /// The largest total width of one subschema's linear-time patterns.
    max_width: usize,
    backtracking: Vec<Arc<MeteredRegex>>,
}

impl KeyRegexes {
    pub fn add_subschema(&mut self, regexes: &[Arc<MeteredRegex>]) {
        let mut width = 0_usize;
        for regex in regexes {
            if !regex.is_backtracking() {
                width = width.saturating_add(regex.width.max(1));
            } else if !self
                .backtracking
                .iter()
                .any(|known| Arc::ptr_eq(known, regex))
            {
                self.backtracking.push(regex.clone());
            }
        }
        self.max_width = self.max_width.max(width);
    }

    pub fn charge_key(&self, key: &str) {
        charge_steps(self.max_width.saturating_mul(key.len() + 1) / STATES_PER_STEP);
        // The cost of a backtracking match is known only by running it. The library's own match
        // then costs the same.
        for regex in &self.backtracking {
            regex.is_match(key);
        }
    }
}
