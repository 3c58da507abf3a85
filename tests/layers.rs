//! Holds the layers that `docs/architecture.md` describes.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// A module may import only those before it.
const LAYERS: [&str; 22] = [
    "error",
    "model",
    "policy",
    "platform",
    "config",
    "telemetry",
    "crypto",
    "store",
    "sandbox",
    "config_cache",
    "auth",
    "shaping",
    "write",
    "ingest",
    "connectors",
    "delivery",
    "cluster",
    "maintenance",
    "services",
    "http",
    "server",
    "cli",
];

/// Each name, with the only directories whose code may use it.
const CONFINED_NAMES: [(&str, &[&str]); 7] = [
    ("sqlx", &["store"]),
    ("wasmtime", &["sandbox"]),
    ("axum", &["http", "cli"]),
    ("reqwest", &["connectors", "cli"]),
    ("clap", &["config", "cli"]),
    ("StatusCode", &["http", "connectors", "cli"]),
    ("Problem", &["http"]),
];

/// These do no I/O and read no clock.
const PURE_DIRECTORIES: [&str; 4] = ["error", "model", "policy", "delivery/scheduler"];
const IMPURE_NAMES: [&str; 6] = ["async", "Instant", "SystemTime", "Clock", "File", "Store"];

struct SourceFile {
    /// Relative to `src`.
    path: PathBuf,
    /// Without comments and tests.
    code: String,
}

impl SourceFile {
    fn uses_name(&self, name: &str) -> bool {
        self.code
            .split(|character: char| !is_identifier_character(character))
            .any(|word| word == name)
    }
}

fn is_identifier_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn get_source_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn read_sources(directory: &str) -> Vec<SourceFile> {
    let root = get_source_root();
    let mut pending_paths = vec![root.join(directory)];
    let mut sources = Vec::new();
    while let Some(path) = pending_paths.pop() {
        let stem = path.file_stem().unwrap().to_string_lossy();
        if stem.ends_with("tests") || stem == "templates" {
            continue;
        }
        if path.is_dir() {
            pending_paths.extend(
                fs::read_dir(&path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")))
                .join("\n");
            sources.push(SourceFile {
                path: path.strip_prefix(&root).unwrap().into(),
                code,
            });
        }
    }
    assert!(!sources.is_empty(), "src/{directory} has no source files");
    sources
}

/// The first segment of each path that starts with `crate::`, including those in a `crate::{…}`
/// list.
fn list_imported_modules(code: &str) -> BTreeSet<&str> {
    let mut modules = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        let read_segment = |offset: usize| {
            rest[offset..]
                .trim_start()
                .split(|character| !is_identifier_character(character))
                .next()
        };
        if !rest.starts_with('{') {
            modules.extend(read_segment(0));
            continue;
        }
        let mut depth = 0;
        for (offset, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => modules.extend(read_segment(offset + 1)),
                _ => {}
            }
        }
    }
    modules.remove("");
    modules
}

#[test]
fn the_import_parser_reads_single_paths_and_nested_lists() {
    let code = "use crate::{\n    auth::{Key, cli},\n    store,\n};\nfn f() { crate::model::g() }";
    assert_eq!(
        list_imported_modules(code),
        BTreeSet::from(["auth", "model", "store"])
    );
}

#[test]
fn every_module_has_a_layer() {
    let entries = fs::read_dir(get_source_root())
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let modules: BTreeSet<_> = entries
        .filter(|name| !matches!(&**name, "lib.rs" | "main.rs" | "allocator.rs"))
        .collect();
    assert_eq!(modules, BTreeSet::from(LAYERS.map(String::from)));
}

#[test]
fn a_module_imports_only_lower_layers() {
    for (index, layer) in LAYERS.iter().enumerate() {
        for source in read_sources(layer) {
            for module in list_imported_modules(&source.code) {
                assert!(
                    LAYERS[..=index].contains(&module),
                    "{} imports `{module}`, which is above `{layer}`",
                    source.path.display()
                );
            }
            // It would hide an import from the check above.
            let escape = "super::"
                .repeat(source.path.iter().count() - usize::from(source.path.ends_with("mod.rs")));
            assert!(
                !source.code.contains(&escape),
                "{} leaves its layer with `{escape}`",
                source.path.display()
            );
        }
    }
}

#[test]
fn each_library_stays_in_its_modules() {
    for (name, allowed_layers) in CONFINED_NAMES {
        for source in LAYERS
            .iter()
            .filter(|layer| !allowed_layers.contains(layer))
            .flat_map(|layer| read_sources(layer))
        {
            assert!(
                !source.uses_name(name),
                "{} uses `{name}`, which belongs in {allowed_layers:?}",
                source.path.display()
            );
        }
    }
}

#[test]
fn the_pure_modules_do_no_io() {
    for source in PURE_DIRECTORIES.into_iter().flat_map(read_sources) {
        for name in IMPURE_NAMES {
            assert!(
                !source.uses_name(name),
                "{} must be pure, and uses `{name}`",
                source.path.display()
            );
        }
    }
}
