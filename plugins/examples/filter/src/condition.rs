//! A field path with the predicates that its values must satisfy.

use crate::{
    predicate::{PREDICATE_USAGE, Predicate},
    regex_syntax,
};
use postern_plugin::{Result, json};

pub struct Condition {
    /// The condition's location in the config, such as `where[0]`.
    label: String,
    path: json::Paths,
    /// True if the path ends in `[]`, so the predicates also apply to an array's elements.
    includes_elements: bool,
    predicates: Vec<Predicate>,
}

impl Condition {
    pub fn from_json(label: String, text: &str) -> Result<Self> {
        let path = json::member(text, "path")
            .and_then(json::unquote)
            .ok_or_else(|| format!("{label} needs a `path`"))?;
        let includes_elements = path.ends_with("[]");
        let path = json::Paths::parse([path]).map_err(|error| format!("{label}.path: {error}"))?;
        let mut predicates = Vec::new();
        for (name, operand) in json::members(text).unwrap_or_default() {
            if name == "path" {
                continue;
            }
            let predicate = Predicate::from_member(&name, operand)
                .ok_or_else(|| format!("{label}.{name}: {PREDICATE_USAGE}"))?;
            predicates.push(predicate);
        }
        if predicates.is_empty() {
            return Err(format!("{label} has no test: {PREDICATE_USAGE}").into());
        }
        Ok(Self {
            label,
            path,
            includes_elements,
            predicates,
        })
    }

    /// Rejects a condition that would skip every event.
    pub fn check_satisfiable(&self) -> Result<()> {
        let label = &self.label;
        for predicate in &self.predicates {
            match predicate {
                Predicate::In(list) if list.is_empty() => {
                    return Err(format!("{label}.in is empty, so no value can meet it").into());
                }
                Predicate::Matches(pattern) if regex_syntax::is_regex(pattern) => {
                    let fix = regex_syntax::describe_fix(pattern);
                    return Err(format!("{label}.matches: {fix}").into());
                }
                _ if self
                    .predicates
                    .iter()
                    .any(|other| predicate.conflicts_with(other)) =>
                {
                    let fix = "to accept either, put them in separate conditions under `any`";
                    return Err(
                        format!("{label} has tests that contradict each other: {fix}").into(),
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn is_satisfied_by(&self, payload: &str) -> Result<bool> {
        let mut tokens = self.path.select(payload)?;
        if self.includes_elements {
            let elements: Vec<_> = tokens
                .iter()
                .filter_map(|token| json::elements(token))
                .flatten()
                .collect();
            tokens.extend(elements);
        }
        Ok(self
            .predicates
            .iter()
            .all(|predicate| predicate.is_satisfied_by(&tokens)))
    }
}
