//! Skips an event unless its payload satisfies every condition in `where` and at least one in
//! `any`, as in
//! `{"where": [{"path": "order.total", "atLeast": 100}, {"path": "test", "notIn": [true]}]}`.

mod condition;
mod decimal;
mod predicate;
mod regex_syntax;

use condition::Condition;
use postern_plugin::{
    Result, json,
    transform::{Event, Outcome, Transform},
};

const CONFIG_USAGE: &str = concat!(
    r#"the config must be {"where": [{"path": "a.b", "equals": 1}, …]}, "#,
    "with `where` (all must hold), `any` (one must hold) or both"
);

#[derive(Default)]
pub struct Filter {
    required: Vec<Condition>,
    /// Empty if the config has no `any`.
    alternatives: Vec<Condition>,
}

impl Filter {
    fn from_config(config: &str) -> Result<Self> {
        let mut filter = Self::default();
        let members = json::members(config).ok_or(CONFIG_USAGE)?;
        if members.is_empty() {
            return Err(CONFIG_USAGE.into());
        }
        for (key, list) in members {
            let list = json::elements(list).ok_or(CONFIG_USAGE)?;
            let conditions = match &*key {
                "where" => &mut filter.required,
                "any" if list.is_empty() => {
                    return Err("`any` is empty, so no event can meet it".into());
                }
                "any" => &mut filter.alternatives,
                _ => return Err(CONFIG_USAGE.into()),
            };
            for (index, text) in list.into_iter().enumerate() {
                conditions.push(Condition::from_json(format!("{key}[{index}]"), text)?);
            }
        }
        Ok(filter)
    }

    fn is_satisfied_by(&self, payload: &str) -> Result<bool> {
        for condition in &self.required {
            if !condition.is_satisfied_by(payload)? {
                return Ok(false);
            }
        }
        for condition in &self.alternatives {
            if condition.is_satisfied_by(payload)? {
                return Ok(true);
            }
        }
        Ok(self.alternatives.is_empty())
    }
}

impl Transform for Filter {
    /// `apply` omits these checks: a stored pattern that resembles a regular expression may be a
    /// working glob.
    fn check_config(config: &str) -> Result<()> {
        let filter = Self::from_config(config)?;
        for condition in filter.required.iter().chain(&filter.alternatives) {
            condition.check_satisfiable()?;
        }
        Ok(())
    }

    fn apply(event: &Event) -> Result<Outcome> {
        // Always keep a correction: it may lack the fields that the superseded event matched on.
        if event.supersedes.is_some()
            || Self::from_config(&event.config)?.is_satisfied_by(&event.payload)?
        {
            Ok(Outcome::Keep)
        } else {
            Ok(Outcome::Skip)
        }
    }
}

postern_plugin::export_transform!(Filter);
