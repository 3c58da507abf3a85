//! Builds a project into a component with its language's toolchain.

use super::{
    project::{Language, Project},
    scaffold::restore_support_files,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cargo_metadata::Message;
use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};
use wit_component::ComponentEncoder;

const RUST_TARGET: &str = "wasm32-unknown-unknown";
const BUNDLE_CONFIG: &str = include_str!("bundle-config.mjs");
/// Holds the generated types, for editors and type checkers.
const BINDINGS_DIRECTORY: &str = "bindings";

/// Returns the shell command that installs the tools for `language`, run in the project directory.
pub fn get_setup_command(language: Language) -> &'static str {
    match language {
        Language::Rust => "rustup target add wasm32-unknown-unknown",
        Language::Python => {
            "python3 -m venv .venv && .venv/bin/pip install 'componentize-py==0.25.*'"
        }
        Language::Javascript => "npm install",
    }
}

/// Writes `NAME.wasm` in the project directory and returns its contents.
pub fn build_component(project: &Project) -> Result<Vec<u8>> {
    // A Rust project declares the SDK's path in `Cargo.toml`, and it may be outside the project.
    if project.language != Language::Rust {
        restore_support_files(project)?;
    }
    let file_name = format!("{}.wasm", project.name);
    let output_path = project.directory.join(&file_name);
    // The `./` prevents a name that starts with `-` from being parsed as a flag.
    let output_argument = format!("./{file_name}");
    match project.language {
        Language::Rust => {
            let component = build_rust(project)?;
            fs::write(&output_path, component)
                .with_context(|| format!("cannot write {file_name}"))?;
        }
        Language::Python => build_python(project, &output_argument)?,
        Language::Javascript => build_javascript(project, &output_argument)?,
    }
    let component =
        fs::read(&output_path).with_context(|| format!("the build did not write {file_name}"))?;
    println!("built {file_name} ({} KiB)", component.len().div_ceil(1024));
    Ok(component)
}

fn build_python(project: &Project, output_path: &str) -> Result<()> {
    let world = project.world.to_string();
    let run_subcommand = |subcommand: &[&str]| {
        let mut arguments = vec!["--quiet", "--wit-path", "wit", "--world", &world];
        arguments.extend(subcommand);
        run_tool(project, "componentize-py", &arguments)
    };
    // `componentize-py` does not overwrite existing bindings.
    if !project.directory.join(BINDINGS_DIRECTORY).exists() {
        run_subcommand(&["bindings", BINDINGS_DIRECTORY])?;
    }
    run_subcommand(&["componentize", "app", "--output", output_path])?;
    Ok(())
}

fn build_javascript(project: &Project, output_path: &str) -> Result<()> {
    let world = project.world.to_string();
    if !project.directory.join(BINDINGS_DIRECTORY).exists() {
        let mut arguments = vec!["guest-types", "wit", "--world-name", &world];
        arguments.extend(["--out-dir", BINDINGS_DIRECTORY]);
        run_tool(project, "jco", &arguments)?;
    }

    // Not part of the scaffold, so that projects created by older versions also get it.
    let config_directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let config_path = config_directory.path().join("bundle-config.mjs");
    fs::write(&config_path, BUNDLE_CONFIG)
        .with_context(|| format!("cannot write {}", config_path.display()))?;
    let config_argument = config_path.to_string_lossy();

    let mut arguments = vec!["componentize", "plugin.js", "--wit", "wit"];
    arguments.extend(["--world-name", &world, "--out", output_path]);
    arguments.extend(["--bundle", "--bundle-config", &config_argument]);
    arguments.extend(["--disable", "http", "fetch-event"]);
    run_tool(project, "jco", &arguments)?;
    Ok(())
}

fn build_rust(project: &Project) -> Result<Vec<u8>> {
    let arguments = ["--print", "target-libdir", "--target", RUST_TARGET];
    let library_directory = run_tool(project, "rustc", &arguments)?;
    ensure!(
        Path::new(library_directory.trim()).is_dir(),
        "Rust has no {RUST_TARGET} target: run `{}`",
        get_setup_command(Language::Rust)
    );

    let mut arguments = vec!["build", "--release", "--lib", "--target", RUST_TARGET];
    arguments.extend(["--message-format", "json-render-diagnostics"]);
    let cargo_output = run_tool(project, "cargo", &arguments)?;
    let module = fs::read(find_module_path(&cargo_output)?)?;
    ComponentEncoder::default()
        .validate(true)
        .module(&module)
        .and_then(|mut encoder| encoder.encode())
        .context("cannot encode the module as a component")
}

/// Returns the `.wasm` file of the last artifact that has one. The path must come from Cargo,
/// because the user can configure the target directory.
fn find_module_path(cargo_output: &str) -> Result<PathBuf> {
    let mut module_path = None;
    for message in Message::parse_stream(cargo_output.as_bytes()) {
        if let Message::CompilerArtifact(artifact) = message?
            && let Some(path) = artifact
                .filenames
                .iter()
                .find(|path| path.extension() == Some("wasm"))
        {
            module_path = Some(path.into());
        }
    }
    module_path.context(r#"cargo built no module: set crate-type = ["cdylib"] under [lib]"#)
}

/// Runs `tool` in the project directory and returns its standard output.
fn run_tool(project: &Project, tool: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(find_executable(project, tool));
    command
        .args(arguments)
        .current_dir(&project.directory)
        .stderr(Stdio::inherit());
    let virtual_environment = project.directory.join(".venv");
    if virtual_environment.is_dir() {
        // Lets the plugin import the packages that are installed there.
        command.env("VIRTUAL_ENV", virtual_environment);
    }

    let output = match command.output() {
        Ok(output) => output,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{tool} is not installed: {}", describe_setup(project))
        }
        Err(error) => return Err(anyhow!(error).context(format!("cannot run {tool}"))),
    };
    ensure!(
        output.status.success(),
        "{tool} failed ({}); its messages are above",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Prefers the project's own installation of `tool` to the one on `PATH`.
fn find_executable(project: &Project, tool: &str) -> PathBuf {
    for bin_directory in [".venv/bin", "node_modules/.bin"] {
        let path = project.directory.join(bin_directory).join(tool);
        if path.exists() {
            return path;
        }
    }
    tool.into()
}

fn describe_setup(project: &Project) -> String {
    let prerequisite = match project.language {
        Language::Rust => "get Rust from https://rustup.rs, then ",
        Language::Python | Language::Javascript => "",
    };
    let command = get_setup_command(project.language);
    let directory = project.directory.display();
    format!("{prerequisite}run `{command}` in {directory}")
}
