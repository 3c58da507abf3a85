//! Commands that access the database directly. They accept the server's settings.

use crate::{
    config::{Config, DatabaseLocation, Settings},
    crypto::{Keyring, SECRET_KEY_FILE},
    store::{Store, TableSize},
    telemetry,
};
use anyhow::{Context, Result, bail, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use std::path::{Path, PathBuf};
use tracing_subscriber::{filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the SQLite database to a file, while the server runs or not
    Backup {
        /// A file that does not exist yet
        file: PathBuf,
        #[command(flatten, next_help_heading = "The server's settings")]
        settings: Box<Settings>,
    },
    /// Copy a stopped server's SQLite database into an empty PostgreSQL database
    MigrateStore {
        /// The target, postgres://…
        #[arg(
            long,
            env = "POSTERN_TARGET_DATABASE_URL",
            hide_env_values = true,
            value_name = "URL"
        )]
        #[arg(required_unless_present = "undo")]
        to: Option<String>,
        /// Copy nothing, and allow serving from a SQLite database that was copied; it sends its backlog again
        #[arg(long)]
        undo: bool,
        #[command(flatten, next_help_heading = "The server's settings")]
        settings: Box<Settings>,
    },
    /// Re-encrypt with POSTERN_SECRET_KEY all that POSTERN_OTHER_SECRET_KEY encrypted
    ///
    /// Every running node must have the new key first.
    RotateSecretKey(Box<Settings>),
}

pub async fn run_command(command: Command) -> Result<()> {
    init_logging();
    match command {
        Command::Backup { file, settings } => {
            back_up_database(&resolve_config(*settings)?, &file).await
        }
        Command::MigrateStore { to, undo, settings } => {
            let config = resolve_config(*settings)?;
            if undo {
                undo_migration(&config).await
            } else {
                migrate_database(&config, &to.unwrap_or_default()).await
            }
        }
        Command::RotateSecretKey(settings) => rotate_secret_key(&resolve_config(*settings)?).await,
    }
}

/// The database drivers report some causes only in the log, so warnings go to standard error.
fn init_logging() {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(tracing::Level::WARN)
        .without_time()
        .with_target(false)
        .with_ansi(false)
        .finish()
        .with(filter_fn(telemetry::is_loggable))
        .init();
}

/// Fails if the settings name a SQLite file that does not exist.
fn resolve_config(settings: Settings) -> Result<Config> {
    let config = settings.resolve_config()?;
    if let DatabaseLocation::Sqlite(path) = &config.database {
        ensure!(
            path.is_file(),
            "there is no database at {}: set --data-dir to the server's data directory",
            path.display()
        );
    }
    Ok(config)
}

fn describe_secret_key_location(config: &Config) -> String {
    let key_path = config.data_dir.join(SECRET_KEY_FILE);
    if config.secret_key.is_none() && key_path.exists() {
        key_path.display().to_string()
    } else {
        "the server's POSTERN_SECRET_KEY".into()
    }
}

async fn back_up_database(config: &Config, output_path: &Path) -> Result<()> {
    ensure!(
        matches!(config.database, DatabaseLocation::Sqlite(_)),
        "`postern backup` supports only SQLite: use pg_dump for PostgreSQL"
    );
    let store = Store::connect_unlocked(&config.database).await?;
    let result = store.write_backup(output_path).await;
    store.close_pools().await;
    let byte_count = result?;

    println!(
        "Wrote {} ({}).",
        output_path.display(),
        HumanBytes(byte_count)
    );
    println!(
        "Restoring it needs the secret key, which is not in it. Keep a copy of {}.",
        describe_secret_key_location(config)
    );
    Ok(())
}

async fn lock_source_database(config: &Config) -> Result<Store> {
    ensure!(
        matches!(config.database, DatabaseLocation::Sqlite(_)),
        "the source must be SQLite: unset POSTERN_DATABASE_URL and pass the PostgreSQL URL in --to"
    );
    Store::connect_exclusively(&config.database)
        .await
        .context("cannot lock the source database")
}

async fn undo_migration(config: &Config) -> Result<()> {
    let source = lock_source_database(config).await?;
    ensure!(
        source.is_transferred().await?,
        "`postern migrate-store` has not copied this database: nothing to undo"
    );
    source.set_transferred(false).await?;
    source.close_pools().await;
    println!(
        "`postern serve` accepts the SQLite database again. \
         It has nothing that PostgreSQL stored after the copy."
    );
    Ok(())
}

async fn migrate_database(config: &Config, target_url: &str) -> Result<()> {
    let Ok(target_location @ DatabaseLocation::Postgres(_)) =
        DatabaseLocation::parse_url(target_url.trim())
    else {
        bail!("--to must be a postgres:// URL")
    };
    let source = lock_source_database(config).await?;
    let target = Store::connect_unlocked(&target_location)
        .await
        .context("--to")?;
    source.migrate_schema().await?;
    let row_counts = source.count_table_rows().await?;
    let total_rows: usize = row_counts.iter().map(|table| table.row_count).sum();

    let progress = CopyProgress::new(total_rows as u64)?;
    let on_progress = |table: &str, row_count| progress.record_rows(table, row_count);
    let result = source.copy_to(&target, &row_counts, on_progress).await;
    progress.bar.finish_and_clear();
    source.close_pools().await;
    result?;
    target.close_pools().await;

    for TableSize { name, row_count } in &row_counts {
        if *row_count > 0 {
            println!("{row_count:>12} {name}");
        }
    }
    println!("Copied {total_rows} rows; every table has the same count in both databases.");
    println!(
        "Start the nodes with POSTERN_DATABASE_URL, and with the secret key from {}.",
        describe_secret_key_location(config)
    );
    println!(
        "`postern serve` now refuses the SQLite file, which would send its backlog a second time."
    );
    Ok(())
}

/// Shows a progress bar on a terminal, and otherwise prints a line at every 10% of the rows.
struct CopyProgress {
    bar: ProgressBar,
    total_rows: u64,
}

impl CopyProgress {
    fn new(total_rows: u64) -> Result<Self> {
        let template = "{msg:14} {wide_bar} {human_pos}/{human_len} rows, {eta} left";
        let bar = ProgressBar::new(total_rows).with_style(ProgressStyle::with_template(template)?);
        Ok(Self { bar, total_rows })
    }

    fn record_rows(&self, table: &str, row_count: u64) {
        let previous_decile = self.get_decile();
        self.bar.set_message(table.to_owned());
        self.bar.inc(row_count);
        if self.bar.is_hidden() && self.get_decile() > previous_decile {
            let copied_rows = self.bar.position();
            eprintln!("Copied {copied_rows} of {} rows.", self.total_rows);
        }
    }

    fn get_decile(&self) -> u64 {
        self.bar.position() * 10 / self.total_rows.max(1)
    }
}

async fn rotate_secret_key(config: &Config) -> Result<()> {
    ensure!(
        config.other_secret_key.is_some(),
        "set POSTERN_SECRET_KEY to the new key and POSTERN_OTHER_SECRET_KEY to the old one"
    );
    let keyring = Keyring::new(config)?;
    let store = Store::connect_unlocked(&config.database).await?;
    let result = store.reencrypt_secrets(&keyring).await;
    store.close_pools().await;
    let record_count = result?;
    println!(
        "Re-encrypted {record_count} records. \
         Only older backups still need POSTERN_OTHER_SECRET_KEY."
    );
    Ok(())
}
