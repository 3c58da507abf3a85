//! A plugin's source directory and its manifest.

use crate::{
    model::{check_slug, plugin::World},
    platform::files,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const MANIFEST_FILE: &str = "plugin.toml";

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "js")]
    Javascript,
}

/// Serialized as [`MANIFEST_FILE`].
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    pub name: String,
    pub language: Language,
    pub world: World,
    #[serde(skip)]
    pub directory: PathBuf,
}

impl Project {
    pub fn from_directory(directory: &Path) -> Result<Self> {
        let manifest_path = directory.join(MANIFEST_FILE);
        ensure!(
            manifest_path.is_file(),
            "{} does not exist: pass a plugin directory, or create one with `postern plugin new`",
            manifest_path.display()
        );
        let manifest = files::read_text(&manifest_path)?;
        let describe_error = || format!("{} is not valid", manifest_path.display());
        let mut project: Self = toml::from_str(&manifest).with_context(describe_error)?;
        check_slug("name", &project.name).with_context(describe_error)?;
        project.directory = std::path::absolute(directory)?;
        Ok(project)
    }
}
