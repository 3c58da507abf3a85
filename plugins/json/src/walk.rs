//! Matches a set of paths against a document in one pass.

use crate::{
    path::{Path, PathError, Step, split_bracketed_key},
    scan::{Result, Scanner},
    text::{fold_case, unquote},
};
use std::{borrow::Cow, ops::Range};

/// A set of field paths.
#[derive(Clone, Debug, Default)]
pub struct Paths(Vec<Path>);

/// A field that a path matched.
struct FieldMatch<'a> {
    path_index: usize,
    /// The member and one adjacent comma: removing these bytes leaves valid JSON.
    removal_range: Range<usize>,
    value: &'a str,
}

impl Paths {
    pub fn parse<S: AsRef<str>>(
        paths: impl IntoIterator<Item = S>,
    ) -> std::result::Result<Self, PathError> {
        let paths = paths.into_iter().map(|path| path.as_ref().parse());
        Ok(Self(paths.collect::<std::result::Result<_, _>>()?))
    }

    /// Returns `json` without the matching fields. All other bytes are preserved.
    pub fn strip<'a>(&self, json: &'a str) -> Result<Cow<'a, str>> {
        let mut output = String::new();
        let mut copied_until = 0;
        self.visit_matches(json, &mut |field| {
            if copied_until == 0 {
                output.reserve(json.len());
            }
            output.push_str(&json[copied_until..field.removal_range.start]);
            copied_until = field.removal_range.end;
        })?;
        if copied_until == 0 {
            return Ok(Cow::Borrowed(json));
        }
        output.push_str(&json[copied_until..]);
        Ok(Cow::Owned(output))
    }

    /// The text of each matching field's value, in document order.
    pub fn select<'a>(&self, json: &'a str) -> Result<Vec<&'a str>> {
        let mut values = Vec::new();
        self.visit_matches(json, &mut |field| values.push(field.value))?;
        Ok(values)
    }

    /// The index of a path that matches some field. The whole document is always validated.
    pub fn find(&self, json: &str) -> Result<Option<usize>> {
        let mut path_index = None;
        self.visit_matches(json, &mut |field| path_index = Some(field.path_index))?;
        Ok(path_index)
    }

    fn visit_matches<'a>(
        &self,
        json: &'a str,
        on_match: &mut dyn FnMut(FieldMatch<'a>),
    ) -> Result<()> {
        let states = (0..self.0.len())
            .map(|path_index| MatchState {
                path_index,
                step_index: 0,
            })
            .collect();
        let mut matcher = Matcher {
            paths: &self.0,
            scanner: Scanner::new(json),
            states,
            on_match,
        };
        matcher.visit_value(0)?;
        matcher.scanner.expect_end()
    }
}

/// A partially matched path. The field order defines the sort order within a state set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MatchState {
    path_index: usize,
    /// The next step to match.
    step_index: usize,
}

struct Matcher<'a, 'm> {
    paths: &'m [Path],
    scanner: Scanner<'a>,
    /// A stack of sorted state sets: one set for each open object in which a path can still match.
    states: Vec<MatchState>,
    on_match: &'m mut dyn FnMut(FieldMatch<'a>),
}

impl Matcher<'_, '_> {
    /// Consumes one value, to which `states[set_start..]` apply.
    fn visit_value(&mut self, set_start: usize) -> Result<()> {
        let has_active_states = set_start < self.states.len();
        match self.scanner.peek_token() {
            b'{' if has_active_states => self.visit_object(set_start),
            b'[' if has_active_states => {
                let mut has_next = self.scanner.enter_container(b']')?;
                while has_next {
                    self.visit_value(set_start)?;
                    has_next = self.scanner.finish_item(b']')?;
                }
                Ok(())
            }
            _ => self.scanner.read_value().map(drop),
        }
    }

    fn visit_object(&mut self, set_start: usize) -> Result<()> {
        let set_end = self.states.len();
        let mut has_next = self.scanner.enter_container(b'}')?;
        let mut has_retained_member = false;
        let mut previous_member_end = 0;
        while has_next {
            self.scanner.peek_token();
            let member_start = self.scanner.offset;
            let key_token = self.scanner.read_key()?;
            let matched = match self.enter_key(set_start..set_end, key_token) {
                Some(path_index) => Some((path_index, self.scanner.read_value()?)),
                None => {
                    self.visit_value(set_end)?;
                    None
                }
            };
            self.states.truncate(set_end);
            let member_end = self.scanner.offset;
            has_next = self.scanner.finish_item(b'}')?;
            if let Some((path_index, value)) = matched {
                let removal_range = if has_retained_member {
                    // Includes the preceding comma.
                    previous_member_end..member_end
                } else if has_next {
                    // Includes the following comma.
                    member_start..self.scanner.offset
                } else {
                    member_start..member_end
                };
                (self.on_match)(FieldMatch {
                    path_index,
                    removal_range,
                    value,
                });
            } else {
                has_retained_member = true;
            }
            previous_member_end = member_end;
        }
        Ok(())
    }

    /// Pushes the states that apply below `key_token`, or returns the index of a path that ends at
    /// the key or at one of its bracketed segments.
    fn enter_key(&mut self, active_set: Range<usize>, key_token: &str) -> Option<usize> {
        // One scan detects both escapes and brackets, so bracket support costs other keys nothing.
        let text = &key_token[1..key_token.len() - 1];
        if !text.bytes().any(|byte| matches!(byte, b'[' | b'\\')) {
            return self.advance_states(active_set, &fold_case(text), false);
        }
        let key = unquote(key_token).unwrap_or_default();
        let key = fold_case(&key);
        let literal_match = self.advance_states(active_set.clone(), &key, false);
        if literal_match.is_some() || !key.contains('[') {
            return literal_match;
        }
        self.advance_through_brackets(active_set, &key)
    }

    /// Interprets `key` as nested keys, and merges the resulting states into those that the literal
    /// key produced.
    #[cold]
    fn advance_through_brackets(
        &mut self,
        mut active_set: Range<usize>,
        key: &str,
    ) -> Option<usize> {
        let literal_start = active_set.end;
        let literal_end = self.states.len();
        for segment in split_bracketed_key(key) {
            let previous_end = self.states.len();
            let is_index = segment.bytes().all(|byte| byte.is_ascii_digit());
            if let Some(path_index) = self.advance_states(active_set, segment, is_index) {
                return Some(path_index);
            }
            // Only the latest set is kept, so memory does not grow with the number of segments.
            self.states.drain(literal_end..previous_end);
            active_set = literal_end..self.states.len();
        }
        // The standard library's sort would add 15 KB to each component.
        for state in self.states.split_off(literal_end) {
            if let Err(index) = self.states[literal_start..].binary_search(&state) {
                self.states.insert(literal_start + index, state);
            }
        }
        None
    }

    /// Pushes the successors of `states[active_set]` for `key`, or returns the index of a path that
    /// ends at `key`. If `is_index`, `key` may be an array index, which consumes no step.
    #[inline(always)]
    fn advance_states(
        &mut self,
        active_set: Range<usize>,
        key: &str,
        is_index: bool,
    ) -> Option<usize> {
        let set_start = self.states.len();
        for index in active_set {
            let mut state = self.states[index];
            if is_index {
                self.push_state(set_start, state);
            }
            let steps = self.paths[state.path_index].steps();
            if steps[state.step_index] == Step::AnyDepth {
                self.push_state(set_start, state);
                state.step_index += 1;
            }
            if steps[state.step_index].matches_folded(key) {
                state.step_index += 1;
                if state.step_index == steps.len() {
                    return Some(state.path_index);
                }
                self.push_state(set_start, state);
            }
        }
        None
    }

    /// States are pushed in ascending order, so a `state` not greater than the last is a duplicate.
    fn push_state(&mut self, set_start: usize, state: MatchState) {
        if self.states[set_start..]
            .last()
            .is_none_or(|last| *last < state)
        {
            self.states.push(state);
        }
    }
}
