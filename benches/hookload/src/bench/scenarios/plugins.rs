//! The time per message of a family plugin, and of the same code outside the sandbox.

use crate::{
    bench::{child_process::capture_stdout, fixture::Fixture},
    marker::Marker,
    payload::PayloadSet,
};
use anyhow::{Result, ensure};
use std::{
    path::{Path, PathBuf},
    process::Command,
};

/// `postern plugin test` runs its input files in name order, so the names must sort in this order.
const PAYLOAD_SIZES_KIB: [usize; 2] = [1, 64];
const NATIVE_CARGO_ARGS: &str = "run --quiet --release --manifest-path plugins/Cargo.toml \
    -p postern-plugin --example native --";

pub async fn measure_plugin_calls(fixture: &Fixture<'_>) -> Result<()> {
    let temp_directory = tempfile::tempdir()?;
    let repeat_count = fixture.scale_count(2000).to_string();
    let mut input_files = Vec::new();
    for size_kib in PAYLOAD_SIZES_KIB {
        input_files.push(write_input_file(temp_directory.path(), size_kib)?);
    }

    let mut plugins = vec![Path::new("standard")];
    plugins.extend(fixture.args.plugin_files.iter().map(PathBuf::as_path));
    for plugin in plugins {
        let mut command = Command::new(&fixture.args.postern_binary);
        command
            .args(["plugin", "test", "--repeat", &repeat_count])
            .arg(plugin)
            .args(&input_files);
        let stdout = capture_stdout(command).await?;
        let label = format!("`{}`", plugin.file_name().unwrap_or_default().display());
        print_medians(fixture, &label, &stdout)?;
    }

    let mut native_stdout = String::new();
    for input_file in &input_files {
        let mut command = Command::new("cargo");
        command
            .args(NATIVE_CARGO_ARGS.split(' '))
            .arg(input_file)
            .arg(&repeat_count);
        native_stdout += &capture_stdout(command).await?;
    }
    print_medians(fixture, "`standard`, run natively", &native_stdout)
}

fn write_input_file(directory: &Path, size_kib: usize) -> Result<PathBuf> {
    let mut contents =
        br#"{"type":"bench","withheld":["customer.email","items.title","note"],"payload":"#
            .to_vec();
    PayloadSet::generate_orders(size_kib << 10).write_payload(Marker::default(), &mut contents);
    contents.push(b'}');
    let path = directory.join(format!("{size_kib}.json"));
    std::fs::write(&path, contents)?;
    Ok(path)
}

/// `stdout` must contain one median for each of `PAYLOAD_SIZES_KIB`.
fn print_medians(fixture: &Fixture<'_>, label: &str, stdout: &str) -> Result<()> {
    let medians_us: Vec<_> = stdout.lines().filter_map(parse_median_us).collect();
    ensure!(
        medians_us.len() == PAYLOAD_SIZES_KIB.len(),
        "expected {} medians, found {} in: {stdout:.400}",
        PAYLOAD_SIZES_KIB.len(),
        medians_us.len()
    );
    let results: Vec<_> = std::iter::zip(medians_us, PAYLOAD_SIZES_KIB)
        .map(|(median_us, size_kib)| format!("{median_us:.1} µs at {size_kib} KiB"))
        .collect();
    fixture.print_row_for_store("none", label, results.join(", "));
    Ok(())
}

/// Parses a line such as `median 9.5 µs over …`.
fn parse_median_us(line: &str) -> Option<f64> {
    let (number, _) = line.trim().strip_prefix("median ")?.split_once(" µs")?;
    number.parse().ok()
}
