//! Builds a request body from flags, `--set` and `--file`.

use super::input::read_input;
use crate::model::json;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

// Sets the settings that have no flag of their own.
#[derive(clap::Args)]
pub struct SettingsArgs {
    /// Any setting, such as retry.preset=bounded or maxInFlight=8. A value that is not JSON is text; null resets
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<String>,
    /// A JSON file of settings, or - for standard input; flags win over it
    #[arg(long)]
    file: Option<PathBuf>,
}

impl SettingsArgs {
    /// Merges `--file`, `flags` and `--set`, in increasing order of precedence.
    pub fn build_body(&self, flags: &impl Serialize) -> Result<Value> {
        let mut body = match &self.file {
            Some(path) => read_settings_file(path)?,
            None => json!({}),
        };
        json_patch::merge(&mut body, &serialize_flags(flags));
        for assignment in &self.set {
            apply_assignment(&mut body, assignment)?;
        }
        Ok(body)
    }
}

/// Serializes `flags` as a JSON object, omitting the unset ones: nulls and empty arrays.
pub fn serialize_flags(flags: &impl Serialize) -> Value {
    let mut object = json::to_value(flags);
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| match value {
            Value::Null => false,
            Value::Array(items) => !items.is_empty(),
            _ => true,
        });
    }
    object
}

fn read_settings_file(path: &Path) -> Result<Value> {
    let text = read_input(path)?;
    let settings =
        json::parse_settings(text.as_bytes()).with_context(|| path.display().to_string())?;
    check_numbers_are_exact(&text).with_context(|| path.display().to_string())?;
    Ok(Value::Object(settings))
}

/// Applies one `--set PATH=VALUE` to `body`.
fn apply_assignment(body: &mut Value, assignment: &str) -> Result<()> {
    let (path, value) = assignment
        .split_once('=')
        .context("--set takes PATH=VALUE, such as maxInFlight=8")?;
    let mut target = body;
    for name in path.split('.') {
        ensure!(
            target.is_object() || target.is_null(),
            "--set {path}: the parent of `{name}` is not an object"
        );
        target = &mut target[name];
    }
    check_numbers_are_exact(value).with_context(|| format!("--set {path}"))?;
    *target = value.parse().unwrap_or_else(|_| value.into());
    Ok(())
}

/// Settings pass through `Value`, which rounds a number that does not fit in 64 bits.
fn check_numbers_are_exact(text: &str) -> Result<()> {
    let Ok(value) = text.parse::<Value>() else {
        return Ok(());
    };
    let original = postern_json::canonical(text).ok();
    let round_tripped = postern_json::canonical(&value.to_string()).ok();
    ensure!(
        original == round_tripped,
        "a number does not fit in 64 bits and would be rounded: pass it as a string, or use the API"
    );
    Ok(())
}
