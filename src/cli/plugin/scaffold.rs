//! Creates a plugin project from `templates/`. A project has its own copy of the SDK, so that it
//! depends on no Postern package.
//!
//! | Template | Path in the project |
//! | --- | --- |
//! | `LANGUAGE/WORLD.EXTENSION` | The main source file |
//! | Any other file in `LANGUAGE/` | The same name, in the root |
//! | `vendor/**` | The same path, for Rust only |
//! | `fixtures/WORLD.*` | `fixtures/example.*` |
//! | `gitignore` | `.gitignore` |

use super::{
    build::get_setup_command,
    project::{Language, MANIFEST_FILE, Project},
};
use crate::model::{check_slug, plugin::World};
use anyhow::{Context, Result, ensure};
use include_dir::{Dir, File, include_dir};
use std::{
    fs,
    path::{Path, PathBuf},
};

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/cli/plugin/templates");
const WIT: &str = include_str!("../../../wit/postern.wit");
const WORLDS: [World; 3] = [World::Family, World::Transform, World::Source];

struct LanguageLayout {
    template_directory: &'static str,
    extension: &'static str,
    /// The file that the plugin's author edits.
    main_path: &'static str,
}

fn get_layout(language: Language) -> LanguageLayout {
    match language {
        Language::Rust => LanguageLayout {
            template_directory: "rust",
            extension: "rs",
            main_path: "src/lib.rs",
        },
        Language::Python => LanguageLayout {
            template_directory: "python",
            extension: "py",
            main_path: "app.py",
        },
        Language::Javascript => LanguageLayout {
            template_directory: "javascript",
            extension: "js",
            main_path: "plugin.js",
        },
    }
}

impl LanguageLayout {
    fn get_main_template_path(&self, world: World) -> PathBuf {
        Path::new(self.template_directory).join(format!("{world}.{}", self.extension))
    }

    fn is_main_template(&self, path: &Path) -> bool {
        WORLDS
            .iter()
            .any(|world| path == self.get_main_template_path(*world))
    }
}

struct ScaffoldFile {
    /// Relative to the project directory.
    path: PathBuf,
    text: &'static str,
}

impl ScaffoldFile {
    fn new(path: impl Into<PathBuf>, text: &'static str) -> Self {
        Self {
            path: path.into(),
            text,
        }
    }

    /// Removes the extension `.in` from `path`. Cargo manifests have it in `templates/`, because
    /// `cargo package` omits a directory that contains a `Cargo.toml`.
    fn from_template(path: &Path, template: &'static File) -> Self {
        let mut path = path.to_owned();
        if path.extension().is_some_and(|extension| extension == "in") {
            path.set_extension("");
        }
        Self::new(path, get_template_text(template.path()))
    }

    fn write_to_project(&self, project: &Project) -> Result<()> {
        // Each crate gets its own name: equal names would collide in a shared target directory.
        let text = self.text.replace("{{name}}", &project.name);
        write_file(&project.directory.join(&self.path), &text)
    }
}

fn get_template_text(path: impl AsRef<Path>) -> &'static str {
    let path = path.as_ref();
    TEMPLATES
        .get_file(path)
        .and_then(File::contents_utf8)
        .unwrap_or_else(|| panic!("template {} is missing or not UTF-8", path.display()))
}

fn get_template_directory(path: &str) -> &'static Dir<'static> {
    TEMPLATES
        .get_dir(path)
        .unwrap_or_else(|| panic!("template directory {path} is missing"))
}

/// Skips hidden files, such as `.DS_Store`, which `include_dir!` embeds if the checkout has them.
fn list_templates(directory: &'static Dir) -> impl Iterator<Item = &'static File<'static>> {
    directory.files().filter(|file| {
        let name = file.path().file_name().unwrap_or_default();
        !name.to_string_lossy().starts_with('.')
    })
}

fn add_directory_recursively(directory: &'static Dir, files: &mut Vec<ScaffoldFile>) {
    for template in list_templates(directory) {
        files.push(ScaffoldFile::from_template(template.path(), template));
    }
    for subdirectory in directory.dirs() {
        add_directory_recursively(subdirectory, files);
    }
}

/// Lists the files that only `postern plugin new` writes, because the author then owns them.
fn list_starter_files(language: Language, world: World) -> Vec<ScaffoldFile> {
    let layout = get_layout(language);
    let main_text = get_template_text(layout.get_main_template_path(world));
    let fixture = get_template_text(format!("fixtures/{world}.json"));
    let expected_output = get_template_text(format!("fixtures/{world}.expected.json"));
    vec![
        ScaffoldFile::new(layout.main_path, main_text),
        ScaffoldFile::new(".gitignore", get_template_text("gitignore")),
        ScaffoldFile::new("fixtures/example.json", fixture),
        ScaffoldFile::new("fixtures/example.expected.json", expected_output),
    ]
}

/// Lists the WIT, the SDK and the tool configuration, which do not depend on the world.
fn list_support_files(language: Language) -> Vec<ScaffoldFile> {
    let layout = get_layout(language);
    let mut files = vec![ScaffoldFile::new("wit/postern.wit", WIT)];
    for template in list_templates(get_template_directory(layout.template_directory)) {
        if !layout.is_main_template(template.path()) {
            let name = template.path().file_name().unwrap_or_default();
            files.push(ScaffoldFile::from_template(Path::new(name), template));
        }
    }
    if language == Language::Rust {
        add_directory_recursively(get_template_directory("vendor"), &mut files);
        for (path, text) in postern_json::SOURCE_FILES {
            files.push(ScaffoldFile::new(Path::new("vendor/json").join(path), text));
        }
    }
    files
}

fn write_file(path: &Path, text: &str) -> Result<()> {
    let describe_error = || format!("cannot write {}", path.display());
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).with_context(describe_error)?;
    }
    fs::write(path, text).with_context(describe_error)
}

/// Writes each support file that `project` lacks, so that a repository need not contain them.
pub fn restore_support_files(project: &Project) -> Result<()> {
    for file in list_support_files(project.language) {
        if !project.directory.join(&file.path).exists() {
            file.write_to_project(project)?;
        }
    }
    Ok(())
}

pub fn create_project(directory: &Path, language: Language, world: World) -> Result<()> {
    let absolute_path = std::path::absolute(directory)?;
    let name = absolute_path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    check_slug("the directory name", &name)?;
    ensure!(
        crate::sandbox::get_built_in_component(&name).is_none(),
        "`{name}` is a built-in plugin: choose another name"
    );
    let has_entries = directory
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some());
    ensure!(
        !has_entries,
        "{} is not empty: choose another name",
        directory.display()
    );

    let project = Project {
        name,
        language,
        world,
        directory: directory.into(),
    };
    for file in list_starter_files(language, world) {
        file.write_to_project(&project)?;
    }
    write_file(&directory.join(MANIFEST_FILE), &toml::to_string(&project)?)?;
    restore_support_files(&project)?;

    println!(
        "created a {world} in {}: its rules are in {}. In that directory, run",
        directory.display(),
        get_layout(language).main_path
    );
    println!("  {}", get_setup_command(language));
    println!("  postern plugin test");
    println!("  postern plugin push");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_language_and_world_has_its_templates() {
        for (language, expected_path) in [
            (Language::Rust, "vendor/sdk/Cargo.toml"),
            (Language::Python, "postern.py"),
            (Language::Javascript, "postern.js"),
        ] {
            for world in WORLDS {
                let directory = tempfile::tempdir().unwrap();
                let root = directory.path().join("example");
                create_project(&root, language, world).unwrap();

                let layout = get_layout(language);
                assert!(root.join(layout.main_path).is_file());
                assert!(root.join(expected_path).is_file());
                assert!(!root.join(format!("{world}.{}", layout.extension)).exists());
                let has_cargo_manifest = root.join("Cargo.toml").is_file();
                assert_eq!(has_cargo_manifest, language == Language::Rust);
            }
        }
    }
}
