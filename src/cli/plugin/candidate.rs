//! Resolves the `PLUGIN` argument of `postern plugin test` and `push` to a component.

use super::{build::build_component, project::Project};
use crate::sandbox;
use anyhow::{Context, Result};
use bytes::Bytes;
use std::path::{Path, PathBuf};

/// The plugin to test or upload.
pub struct Candidate {
    pub name: String,
    pub component: Bytes,
    pub default_fixture_directory: PathBuf,
}

impl Candidate {
    /// `target` is a project directory to build, a `.wasm` file, or a built-in plugin's name.
    pub fn resolve_target(target: &Path) -> Result<Self> {
        if target.is_dir() {
            let project = Project::from_directory(target)?;
            let component = build_component(&project)?.into();
            return Ok(Self {
                name: project.name,
                component,
                default_fixture_directory: target.join("fixtures"),
            });
        }
        Ok(Self {
            name: target
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            component: read_component(target)?,
            default_fixture_directory: target.with_file_name("fixtures"),
        })
    }
}

fn read_component(target: &Path) -> Result<Bytes> {
    if let Some(component) = target.to_str().and_then(sandbox::get_built_in_component) {
        return Ok(component.into());
    }
    let component = std::fs::read(target).with_context(|| {
        format!(
            "cannot read {}: pass a plugin directory or a .wasm file",
            target.display()
        )
    })?;
    Ok(component.into())
}
