//! `postern plugin test`: compares each fixture's output with its `NAME.expected.json`.

use super::{
    candidate::Candidate,
    fixture::Fixture,
    format::{indent_if_json, indent_json, print_diff, print_indented, print_logs},
    recent::DryRun,
    runner::{FixtureRun, format_failure, format_output, measure_median_duration, run_fixture},
};
use crate::{
    cli::client::ConnectionArgs,
    model::plugin::Digest,
    platform::files,
    sandbox::{MEMORY_LIMIT, Plugin, PluginFailureKind, Sandbox, Usage},
};
use anyhow::{Context, Result, ensure};
use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

const EXPECTED_OUTPUT_EXTENSION: &str = "expected.json";
const BYTES_PER_MIB: usize = 1 << 20;

#[derive(clap::Args)]
pub struct TestArgs {
    /// A plugin's folder, which is built first; a .wasm file; or a built-in plugin's name
    #[arg(default_value = ".")]
    plugin: PathBuf,
    /// Fixture files or folders [default: the plugin's fixtures/]
    fixtures: Vec<PathBuf>,
    /// Save each output as the fixture's NAME.expected.json
    #[arg(long)]
    update: bool,
    /// Also run each fixture N times, each on a fresh instance, and print the median cost
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroUsize>,
    /// Use this config in place of the fixtures' or the gateway's
    #[arg(long, value_name = "JSON")]
    config: Option<String>,
    /// Show what would change for a gateway's latest N messages. Nothing is stored or sent
    #[arg(long, value_name = "N", conflicts_with_all = ["fixtures", "update", "repeat"])]
    recent: Option<NonZeroUsize>,
    /// With --recent, only messages of this type [default for a family: its types in the catalogue]
    #[arg(long = "type", value_name = "TYPE", requires = "recent")]
    event_type: Option<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn test_plugin(args: TestArgs) -> Result<()> {
    if let Some(config) = &args.config {
        postern_json::validate(config).context("--config must be JSON")?;
    }
    let candidate = Candidate::resolve_target(&args.plugin)?;
    let sandbox = Sandbox::new(None)?;
    let digest = Digest::hash_bytes(&candidate.component);
    let plugin = sandbox
        .load_plugin(digest, std::future::ready(Ok(candidate.component)))
        .await?;

    if let Some(message_count) = args.recent {
        let client = args.connection.build_client()?;
        let dry_run = DryRun::new(client, &plugin, candidate.name, args.config).await?;
        return dry_run
            .test_messages(message_count.get(), args.event_type.as_deref())
            .await;
    }

    let fixture_paths = if args.fixtures.is_empty() {
        find_fixtures(&[candidate.default_fixture_directory])?
    } else {
        find_fixtures(&args.fixtures)?
    };
    let mut failed_count = 0;
    for path in &fixture_paths {
        let has_passed = test_fixture(&plugin, path, &args)?;
        if !has_passed {
            failed_count += 1;
        }
    }
    let fixture_count = fixture_paths.len();
    ensure!(
        failed_count == 0,
        "{failed_count} of {fixture_count} fixtures failed"
    );
    println!("{fixture_count} passed");
    Ok(())
}

/// Expands each directory in `search_paths` to its `.json` files, and omits expected-output files.
fn find_fixtures(search_paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut fixture_paths = Vec::new();
    for search_path in search_paths {
        ensure!(
            search_path.exists(),
            "{} does not exist: pass fixture files or a directory of them",
            search_path.display()
        );
        if !search_path.is_dir() {
            fixture_paths.push(search_path.clone());
            continue;
        }
        for entry in search_path.read_dir()? {
            let path = entry?.path();
            if path
                .extension()
                .is_some_and(|extension| extension == "json")
            {
                fixture_paths.push(path);
            }
        }
    }
    let expected_output_suffix = format!(".{EXPECTED_OUTPUT_EXTENSION}");
    fixture_paths.retain(|path| !path.to_string_lossy().ends_with(&expected_output_suffix));
    fixture_paths.sort();
    ensure!(
        !fixture_paths.is_empty(),
        "there are no fixtures: add a .json file with a message to {}",
        search_paths[0].display()
    );
    Ok(fixture_paths)
}

/// Runs one fixture, prints its report, and returns whether it passed.
fn test_fixture(plugin: &Plugin, path: &Path, args: &TestArgs) -> Result<bool> {
    let fixture = Fixture::from_path(path, plugin.world, args.config.as_deref())?;
    let FixtureRun { result, usage } = run_fixture(plugin, &fixture);
    let has_succeeded = result.is_ok();
    // `--update` saves an output or a rejection, but never a trap or an exceeded limit.
    let is_savable = match &result {
        Ok(_) => true,
        Err(failure) => failure.kind == PluginFailureKind::Rejected,
    };
    let actual = match result {
        Ok(output) => indent_if_json(&format_output(output)),
        Err(failure) => indent_if_json(&format_failure(&failure)),
    };

    let expected_path = path.with_extension(EXPECTED_OUTPUT_EXTENSION);
    if args.update && is_savable {
        std::fs::write(&expected_path, &actual)
            .with_context(|| format!("cannot write {}", expected_path.display()))?;
    }
    let expected = read_expected_output(&expected_path)?;
    let has_passed = match &expected {
        Some(expected) => *expected == actual,
        None => has_succeeded,
    };

    print_status_line(plugin, path, &usage, has_passed);
    if !has_passed && let Some(expected) = &expected {
        print_diff("expected", expected, "output", &actual);
    } else if has_succeeded && let Some(run_count) = args.repeat {
        let median = measure_median_duration(plugin, &fixture, run_count.get());
        let median_micros = median.as_secs_f64() * 1e6;
        println!("    median {median_micros:.1} µs over {run_count} fresh instances");
    } else {
        print_indented(&actual);
    }
    print_logs(&usage.logs);
    if expected.is_none() && is_savable {
        println!(
            "    no expected output yet: --update saves this output as {}",
            expected_path.display()
        );
    }
    Ok(has_passed)
}

fn read_expected_output(path: &Path) -> Result<Option<String>> {
    if !path.exists() {
        return Ok(None);
    }
    let text = files::read_text(path)?;
    let expected =
        indent_json(&text).with_context(|| format!("cannot parse {}", path.display()))?;
    Ok(Some(expected))
}

fn print_status_line(plugin: &Plugin, path: &Path, usage: &Usage, has_passed: bool) {
    println!(
        "{} {}: {:.2?} of {:?}, {:.1} of {} MiB",
        if has_passed { "ok  " } else { "FAIL" },
        path.display(),
        usage.time,
        plugin.get_time_limit(),
        usage.memory as f64 / BYTES_PER_MIB as f64,
        MEMORY_LIMIT / BYTES_PER_MIB
    );
}
