//! Parses the URL of the database.

use crate::model::secret::SecretText;
use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use std::path::{Path, PathBuf};

const IN_MEMORY_ERROR: &str =
    "an in-memory SQLite database cannot store messages durably: use sqlite:PATH";

#[derive(Clone)]
pub enum DatabaseLocation {
    Sqlite(PathBuf),
    /// The URL, which may hold a password.
    Postgres(SecretText),
}

impl DatabaseLocation {
    pub fn parse_url(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url.into())),
            Some(("sqlite", path)) => parse_sqlite_path(path).map(Self::Sqlite),
            _ => bail!("a database URL starts with postgres:// or sqlite:"),
        }
    }
}

/// `text` is what follows `sqlite:`.
fn parse_sqlite_path(text: &str) -> Result<PathBuf> {
    let text = text.strip_prefix("//").unwrap_or(text);
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    ensure!(
        path != ":memory:" && path != "file::memory:",
        IN_MEMORY_ERROR
    );
    // Version 0.1.0 used the whole text as the file name, and its data must not be replaced by an
    // empty database.
    if Path::new(text).is_file() {
        return Ok(text.into());
    }
    let path = percent_decode_str(path)
        .decode_utf8()
        .context("the SQLite path is not UTF-8")?;
    ensure!(
        !path.starts_with("file:"),
        "SQLite `file:` URIs are not supported: use sqlite:PATH"
    );
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        match (&*name, &*value) {
            ("mode", "rwc") | ("cache", "private") => {}
            ("mode", "rw") => ensure!(
                Path::new(&*path).is_file(),
                "`mode` is `rw`, but {path} does not exist"
            ),
            ("mode", "memory") => bail!(IN_MEMORY_ERROR),
            ("mode", _) => bail!("the SQLite parameter `mode` must be `rwc` or `rw`"),
            _ => bail!("the SQLite parameter `{name}` is not supported: remove it"),
        }
    }
    ensure!(
        !path.is_empty(),
        "the SQLite path is empty: use sqlite:PATH"
    );
    Ok(path.into_owned().into())
}
