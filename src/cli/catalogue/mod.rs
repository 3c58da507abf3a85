//! `postern catalogue`.

mod exact_json;
mod file;
mod source_map;
mod yaml;

pub use file::CatalogueFile;

use super::{
    client::{ApiError, Client},
    exit::CatalogueDiffers,
    output::{print_diagnostic, print_lines},
    remote::Remote,
};
use crate::model::{
    catalogue::{Catalogue, build_catalogue_error},
    counters::CatalogueVersion,
    json,
};
use anyhow::{Context, Result, bail};
use http::{Method, header};
use serde_json::json;
use similar::TextDiff;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find every problem in a JSON or YAML file. Needs no gateway, and so does not look for plugins
    Check { file: PathBuf },
    /// Show what applying a file would change
    Diff {
        file: PathBuf,
        /// Exits with 7 if there is a difference
        #[arg(long)]
        exit_code: bool,
    },
    /// Replace the gateway's catalogue with a file
    Apply {
        file: PathBuf,
        /// Fails if the catalogue has changed since `get` or `diff --json` showed this ETag
        #[arg(long, value_name = "ETAG")]
        if_match: Option<String>,
    },
    /// Print the gateway's catalogue as JSON
    Get,
}

pub async fn run_command(command: Command, remote: &Remote) -> Result<()> {
    match command {
        Command::Check { file } => check_file(remote, &file),
        Command::Diff { file, exit_code } => diff_file(remote, &file, exit_code).await,
        Command::Apply { file, if_match } => apply_file(remote, &file, if_match.as_deref()).await,
        Command::Get => print_catalogue(remote).await,
    }
}

fn check_file(remote: &Remote, path: &Path) -> Result<()> {
    let catalogue = CatalogueFile::from_path(path)?.compile_catalogue()?;
    let summary = json!({
        "valid": true,
        "types": catalogue.document.events.len(),
        "personalFields": catalogue.list_personal_fields().len(),
    });
    remote.print_result(&summary.to_string())
}

async fn diff_file(remote: &Remote, path: &Path, fails_on_difference: bool) -> Result<()> {
    let file = CatalogueFile::from_path(path)?;
    let catalogue = file.compile_catalogue()?;
    let client = remote.connection.build_client()?;
    let comparison = compare_with_gateway(&client, &file, &catalogue).await?;
    comparison.print_warnings();

    if !comparison.has_changes() {
        return comparison.print_report(remote, "No change.");
    }
    comparison.print_report(remote, &comparison.diff)?;
    if fails_on_difference {
        bail!(CatalogueDiffers);
    }
    Ok(())
}

async fn apply_file(remote: &Remote, path: &Path, expected_etag: Option<&str>) -> Result<()> {
    let file = CatalogueFile::from_path(path)?;
    let catalogue = file.compile_catalogue()?;
    let client = remote.connection.build_client()?;
    let comparison = compare_with_gateway(&client, &file, &catalogue).await?;
    comparison.print_warnings();

    let request = client
        .build_request(Method::PUT, &["catalogue"])
        .header(header::IF_MATCH, expected_etag.unwrap_or(&comparison.etag))
        .body(file.json.clone());
    if let Err(error) = client.send_request(request).await {
        if let Some(ApiError {
            status: 422,
            problem,
        }) = error.downcast_ref()
        {
            for line in file.format_diagnostics(problem) {
                print_diagnostic(line);
            }
        }
        return Err(error);
    }

    let type_count = catalogue.document.events.len();
    let field_count = catalogue.list_personal_fields().len();
    let summary = format!("Applied. Types: {type_count}. Personal fields: {field_count}.");
    comparison.print_report(remote, &summary)
}

async fn print_catalogue(remote: &Remote) -> Result<()> {
    let stored = fetch_catalogue(&remote.connection.build_client()?).await?;
    print_diagnostic(format_args!("ETag: {}", stored.etag));
    if remote.json {
        return remote.print_result(&stored.json);
    }
    // `print_lines` would escape tabs and carriage returns, which is invalid between JSON tokens.
    let text = stored
        .json
        .replace('\t', "  ")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    print_lines(&text)?;
    Ok(())
}

struct StoredCatalogue {
    json: String,
    etag: String,
}

async fn fetch_catalogue(client: &Client) -> Result<StoredCatalogue> {
    let request = client.build_request(Method::GET, &["catalogue"]);
    let response = client.send_request(request).await?;
    let json = response.to_json_text()?;
    let etag = response
        .etag
        .context("the response has no ETag header: does a proxy remove it?")?;
    Ok(StoredCatalogue { json, etag })
}

/// The changes that applying a file would make.
struct Comparison {
    /// A unified diff; empty if nothing would change.
    diff: String,
    /// The fields that thin endpoints would start to receive.
    no_longer_personal: Vec<String>,
    /// The `ETag` of the catalogue that the file was compared with.
    etag: String,
}

impl Comparison {
    fn has_changes(&self) -> bool {
        !self.diff.is_empty()
    }

    fn print_warnings(&self) {
        for field in &self.no_longer_personal {
            print_diagnostic(format_args!(
                "warning: `{field}` stops being personal: thin endpoints will receive it unless \
                 another path covers it"
            ));
        }
    }

    /// Prints the comparison with `--json`, and otherwise `plain_text`.
    fn print_report(&self, remote: &Remote, plain_text: &str) -> Result<()> {
        if !remote.json {
            print_lines(plain_text)?;
            return Ok(());
        }
        let report = json!({
            "changed": self.has_changes(),
            "diff": self.diff,
            "noLongerPersonal": self.no_longer_personal,
            "etag": self.etag,
        });
        remote.print_result(&report.to_string())
    }
}

async fn compare_with_gateway(
    client: &Client,
    file: &CatalogueFile,
    new_catalogue: &Catalogue,
) -> Result<Comparison> {
    let stored = fetch_catalogue(client).await?;
    // Both sides are reformatted, so that whitespace and key order are not differences.
    let old_text = exact_json::format_sorted(&stored.json)? + "\n";
    let new_text = exact_json::format_sorted(&file.json)? + "\n";
    let diff = TextDiff::from_lines(&old_text, &new_text)
        .unified_diff()
        .header("gateway", "file")
        .to_string();

    // `from_stored`, because the gateway may have saved its catalogue under other limits.
    let old_catalogue = Catalogue::from_stored(
        json::parse_object(&stored.json)?,
        CatalogueVersion::default(),
        Vec::new(),
    )
    .map_err(|findings| build_catalogue_error(&findings))?;
    let mut no_longer_personal = Vec::new();
    for personal_field in old_catalogue.list_personal_fields() {
        // Uses the resolved rules, because a path that moves to a wider pattern is still withheld.
        let rules = new_catalogue.get_rules(&personal_field.pattern);
        if !rules.thin.paths.contains(&personal_field.path) {
            no_longer_personal.push(personal_field.get_name());
        }
    }
    Ok(Comparison {
        diff,
        no_longer_personal,
        etag: stored.etag,
    })
}
