//! Reads a catalogue from a JSON or YAML file, and reports its errors with line and column.

use super::{source_map::SourceMap, yaml};
use crate::{
    cli::input::read_input,
    error::Error,
    model::{
        catalogue::{Catalogue, Document, build_catalogue_error},
        counters::CatalogueVersion,
    },
};
use anyhow::{Context, Result, anyhow, ensure};
use serde::de::IgnoredAny;
use serde_json::Value;
use std::path::Path;

pub struct CatalogueFile {
    name: String,
    source_text: String,
    /// The body to send to the API.
    pub json: String,
}

impl CatalogueFile {
    pub fn from_path(path: &Path) -> Result<Self> {
        Self::from_text(path, read_input(path)?)
    }

    /// The extension of `path` selects JSON or YAML.
    pub fn from_text(path: &Path, source_text: String) -> Result<Self> {
        let name = path.display().to_string();
        let json = if has_yaml_extension(path) {
            yaml::convert_to_json(&source_text).with_context(|| name.clone())?
        } else {
            serde_json::from_str::<IgnoredAny>(&source_text).with_context(|| {
                format!("{name} is not JSON (a YAML file's name ends in .yaml)")
            })?;
            source_text.clone()
        };
        ensure!(
            json.trim_start().starts_with('{'),
            "{name} holds no catalogue: it needs `events` at its top level"
        );
        Ok(Self {
            json,
            name,
            source_text,
        })
    }

    /// Runs every check that needs no gateway.
    pub fn compile_catalogue(&self) -> Result<Catalogue> {
        compile_json(&self.json).map_err(|error| {
            let mut problem = error.members.clone();
            problem.insert("detail".into(), error.detail.clone().into());
            let lines = self.format_diagnostics(&problem.into());
            anyhow!(
                "{} is not a valid catalogue\n{}",
                self.name,
                lines.join("\n")
            )
        })
    }

    /// Returns a `file:line:column: message` line for each finding in a problem document.
    pub fn format_diagnostics(&self, problem: &Value) -> Vec<String> {
        // JSON is a subset of YAML, so one parser serves both.
        let source_map: SourceMap = yaml::parse_yaml(&self.source_text).unwrap_or_default();
        let mut lines = Vec::new();
        if let Some(findings) = problem["problems"].as_array() {
            for finding in findings {
                let path = finding["place"].as_str().unwrap_or_default();
                let message = finding["message"].as_str().unwrap_or_default();
                let location = self.format_location(&source_map, path);
                lines.push(format!("{location}: {path}: {message}"));
            }
        } else {
            let path = problem["field"].as_str().unwrap_or_default();
            let detail = problem["detail"].as_str().unwrap_or_default();
            let location = self.format_location(&source_map, path);
            lines.push(format!("{location}: {detail}"));
        }
        if let Some(omitted_count) = problem["omittedProblems"].as_u64() {
            lines.push(format!(
                "{}: {omitted_count} more problems are not listed",
                self.name
            ));
        }
        lines
    }

    fn format_location(&self, source_map: &SourceMap, path: &str) -> String {
        match source_map.find_location(&format!(".{path}")) {
            Some(location) => format!("{}:{}:{}", self.name, location.line(), location.column()),
            None => self.name.clone(),
        }
    }
}

fn has_yaml_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
}

fn compile_json(json: &str) -> Result<Catalogue, Error> {
    let document = Document::parse_json(json)?;
    Catalogue::new(document, CatalogueVersion::default(), Vec::new())
        .map_err(|findings| build_catalogue_error(&findings))
}
