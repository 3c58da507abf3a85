//! The server's settings. Each is a flag, an environment variable and a key of a TOML file, in that
//! order.

mod database_url;

pub use database_url::DatabaseLocation;

use crate::{
    model::{secret::SecretText, time::duration_from_seconds},
    platform::files,
};
use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};
use tracing::level_filters::LevelFilter;
use url::Url;

const SECONDS_PER_DAY: f64 = 86_400.0;

macro_rules! define_settings {
    ($($(#[$attribute:meta])* $name:ident: $type:ty,)+) => {
        /// No `Debug`: it holds keys.
        #[derive(Clone, Default, clap::Args, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Settings {
            /// A TOML file with these settings, named like the flags but with `_`
            #[arg(long, env = "POSTERN_CONFIG", value_name = "FILE")]
            #[serde(skip)]
            pub config: Option<PathBuf>,
            $($(#[$attribute])* pub $name: Option<$type>,)+
        }

        impl Settings {
            fn merge_fallback(self, other: Self) -> Self {
                Self { config: None, $($name: self.$name.or(other.$name)),+ }
            }
        }
    };
}

define_settings! {
    /// Where to listen [default: 127.0.0.1:8420]
    #[arg(long, env = "POSTERN_LISTEN", value_name = "ADDRESS")]
    listen: String,
    /// How many client connections may be open at once [default: 8192]
    #[arg(long, env = "POSTERN_MAX_CONNECTIONS", value_name = "COUNT")]
    max_connections: usize,
    /// How long an idle keep-alive connection stays open [default: 920]
    #[arg(long, env = "POSTERN_IDLE_TIMEOUT_SECONDS", value_name = "SECONDS")]
    idle_timeout_seconds: f64,
    /// For the SQLite file, generated keys and compiled plugins [default: ./postern-data]
    #[arg(long, env = "POSTERN_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// postgres://… to share the work among nodes [default: SQLite in the data folder]
    #[arg(long, env = "POSTERN_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: String,
    /// At least 24 characters [default: generated]
    #[arg(long, env = "POSTERN_ADMIN_KEY", hide_env_values = true, value_name = "KEY")]
    admin_key: String,
    /// 32 bytes in base64 that encrypt every stored secret [default: generated, with SQLite]
    #[arg(long, env = "POSTERN_SECRET_KEY", hide_env_values = true, value_name = "KEY")]
    secret_key: String,
    /// A second key that only decrypts, for rotating the secret key
    #[arg(long, env = "POSTERN_OTHER_SECRET_KEY", hide_env_values = true, value_name = "KEY")]
    other_secret_key: String,
    /// Comma-separated CIDR ranges that may be reached although they are not public
    #[arg(long, env = "POSTERN_ALLOW_DESTINATIONS", value_name = "RANGES")]
    #[serde(default, deserialize_with = "deserialize_text_or_list")]
    allow_destinations: String,
    /// Used in source URLs and links [default: from the listen address]
    #[arg(long, env = "POSTERN_PUBLIC_URL", value_name = "URL")]
    public_url: String,
    /// An HTTP proxy for all deliveries and token requests
    #[arg(long, env = "POSTERN_EGRESS_PROXY", hide_env_values = true, value_name = "URL")]
    egress_proxy: String,
    /// A PEM file of CA certificates to trust besides the system's
    #[arg(long, env = "POSTERN_EXTRA_CA_FILE", value_name = "FILE")]
    extra_ca_file: PathBuf,
    /// How often retention runs [default: 60]
    #[arg(long, env = "POSTERN_CLEANUP_INTERVAL_SECONDS", value_name = "SECONDS")]
    cleanup_interval_seconds: f64,
    /// How long an endpoint fails before postern.endpoint.failing is raised [default: 900]
    #[arg(long, env = "POSTERN_FAILING_ALERT_SECONDS", value_name = "SECONDS")]
    failing_alert_seconds: f64,
    /// How long a silent node keeps its work [default: 10]
    #[arg(long, env = "POSTERN_LEASE_SECONDS", value_name = "SECONDS")]
    lease_seconds: f64,
    /// A tracing filter [default: info]
    #[arg(long, env = "POSTERN_LOG", value_name = "FILTER")]
    log: String,
    /// [default: text]
    #[arg(long, env = "POSTERN_LOG_FORMAT", ignore_case = true, value_name = "FORMAT")]
    log_format: LogFormat,
    /// An OTLP/HTTP collector for traces, such as http://localhost:4318
    #[arg(long, env = "POSTERN_OTLP_ENDPOINT", hide_env_values = true, value_name = "URL")]
    otlp_endpoint: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

fn deserialize_text_or_list<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum TextOrList {
        Text(String),
        List(Vec<String>),
    }
    Ok(Some(match TextOrList::deserialize(deserializer)? {
        TextOrList::Text(text) => text,
        TextOrList::List(list) => list.join(","),
    }))
}

/// Settings that were checked, with their defaults.
#[derive(Clone)]
pub struct Config {
    pub listen: SocketAddr,
    pub max_connections: usize,
    pub idle_timeout: Duration,
    pub data_dir: PathBuf,
    pub database: DatabaseLocation,
    pub admin_key: Option<SecretText>,
    pub secret_key: Option<SecretText>,
    pub other_secret_key: Option<SecretText>,
    pub allow_destinations: Vec<IpNet>,
    public_url: Option<Url>,
    pub egress_proxy: Option<Url>,
    pub extra_ca_file: Option<PathBuf>,
    pub cleanup_interval: Duration,
    pub failing_alert_delay: Duration,
    pub lease_duration: Duration,
    pub log: String,
    pub log_format: LogFormat,
    pub otlp_endpoint: Option<Url>,
}

fn trim_to_option(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty())
}

pub(crate) fn parse_web_url(name: &str, text: Option<String>) -> Result<Option<Url>> {
    let parse = |text: String| {
        Url::parse(&text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
    };
    trim_to_option(text)
        .map(|text| {
            parse(text).with_context(|| format!("{name} must be an http:// or https:// URL"))
        })
        .transpose()
}

fn check_duration(name: &str, value: f64, range: RangeInclusive<f64>) -> Result<Duration> {
    ensure!(
        range.contains(&value),
        "{name} must be from {} to {}, and is {value}",
        range.start(),
        range.end()
    );
    Ok(duration_from_seconds(value))
}

fn check_max_connections(count: usize) -> Result<usize> {
    ensure!(
        (16..=1_000_000).contains(&count),
        "POSTERN_MAX_CONNECTIONS must be from 16 to 1000000, and is {count}"
    );
    Ok(count)
}

/// Paths are appended to it, and the result is shown to every tenant.
fn parse_public_url(text: Option<String>) -> Result<Option<Url>> {
    let Some(url) = parse_web_url("POSTERN_PUBLIC_URL", text)? else {
        return Ok(None);
    };
    ensure!(
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none(),
        "POSTERN_PUBLIC_URL must have no credentials, query or fragment"
    );
    Ok(Some(url))
}

/// `tracing` reads an unknown word such as `warning` as a module's name, which would disable every
/// log line.
fn check_log_filter(filter: String) -> Result<String> {
    let is_meaningful = |directive: &str| {
        directive.contains('=')
            || directive.starts_with("postern")
            || directive.parse::<LevelFilter>().is_ok()
    };
    ensure!(
        filter
            .split(',')
            .map(str::trim)
            .filter(|directive| !directive.is_empty())
            .any(is_meaningful),
        "POSTERN_LOG must have a level: `off`, `error`, `warn`, `info`, `debug` or `trace`"
    );
    Ok(filter)
}

fn check_admin_key(key: &str) -> Result<()> {
    ensure!(
        (24..=4096).contains(&key.len()),
        "POSTERN_ADMIN_KEY must have at least 24 characters and at most 4096"
    );
    ensure!(
        key.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
        "POSTERN_ADMIN_KEY must be printable ASCII"
    );
    Ok(())
}

fn parse_listen_address(text: Option<String>) -> Result<SocketAddr> {
    let text = trim_to_option(text).unwrap_or_else(|| "127.0.0.1:8420".into());
    let address = text
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    address.context("POSTERN_LISTEN must be an address and a port, such as 127.0.0.1:8420")
}

fn parse_address_ranges(text: &str) -> Result<Vec<IpNet>> {
    let parse_range = |range: &str| {
        let parsed = range
            .parse()
            .or_else(|_| range.parse::<IpAddr>().map(IpNet::from));
        parsed.with_context(|| {
            format!("POSTERN_ALLOW_DESTINATIONS: `{range}` is not a CIDR range such as 127.0.0.0/8")
        })
    };
    text.split(',')
        .map(str::trim)
        .filter(|range| !range.is_empty())
        .map(parse_range)
        .collect()
}

fn read_settings_file(path: &std::path::Path) -> Result<Settings> {
    let text = files::read_text(path)?;
    // The parser's own report quotes the line, which may hold a key.
    toml::from_str(&text).map_err(|error| {
        let line = text[..error.span().unwrap_or_default().start]
            .matches('\n')
            .count()
            + 1;
        anyhow::anyhow!("{}, line {line}: {}", path.display(), error.message())
    })
}

impl Settings {
    /// Reads the file, applies the defaults and validates the result.
    pub fn resolve_config(self) -> Result<Config> {
        let file_settings = self.config.as_deref().map(read_settings_file).transpose()?;
        let settings = self.merge_fallback(file_settings.unwrap_or_default());

        let data_dir = settings.data_dir.unwrap_or_else(|| "postern-data".into());
        ensure!(
            !data_dir.as_os_str().is_empty(),
            "POSTERN_DATA_DIR must not be empty"
        );
        let database = match trim_to_option(settings.database_url) {
            Some(url) => DatabaseLocation::parse_url(&url).context("POSTERN_DATABASE_URL")?,
            None => DatabaseLocation::Sqlite(data_dir.join("postern.db")),
        };
        let admin_key = trim_to_option(settings.admin_key);
        admin_key.as_deref().map(check_admin_key).transpose()?;
        Ok(Config {
            listen: parse_listen_address(settings.listen)?,
            max_connections: check_max_connections(settings.max_connections.unwrap_or(8192))?,
            idle_timeout: check_duration(
                "POSTERN_IDLE_TIMEOUT_SECONDS",
                settings.idle_timeout_seconds.unwrap_or(920.0),
                0.1..=SECONDS_PER_DAY,
            )?,
            database,
            data_dir,
            admin_key: admin_key.map(Into::into),
            secret_key: trim_to_option(settings.secret_key).map(Into::into),
            other_secret_key: trim_to_option(settings.other_secret_key).map(Into::into),
            allow_destinations: parse_address_ranges(
                &settings.allow_destinations.unwrap_or_default(),
            )?,
            public_url: parse_public_url(settings.public_url)?,
            egress_proxy: parse_web_url("POSTERN_EGRESS_PROXY", settings.egress_proxy)?,
            extra_ca_file: settings.extra_ca_file,
            cleanup_interval: check_duration(
                "POSTERN_CLEANUP_INTERVAL_SECONDS",
                settings.cleanup_interval_seconds.unwrap_or(60.0),
                0.01..=7.0 * SECONDS_PER_DAY,
            )?,
            failing_alert_delay: check_duration(
                "POSTERN_FAILING_ALERT_SECONDS",
                settings.failing_alert_seconds.unwrap_or(900.0),
                0.01..=30.0 * SECONDS_PER_DAY,
            )?,
            lease_duration: check_duration(
                "POSTERN_LEASE_SECONDS",
                settings.lease_seconds.unwrap_or(10.0),
                1.0..=3600.0,
            )?,
            log: check_log_filter(trim_to_option(settings.log).unwrap_or_else(|| "info".into()))?,
            log_format: settings.log_format.unwrap_or_default(),
            otlp_endpoint: parse_web_url("POSTERN_OTLP_ENDPOINT", settings.otlp_endpoint)?,
        })
    }
}

impl Config {
    /// Without a slash at the end.
    pub fn get_public_url(&self) -> String {
        match &self.public_url {
            Some(url) => url.as_str().trim_end_matches('/').into(),
            None if self.listen.ip().is_unspecified() => {
                format!("http://localhost:{}", self.listen.port())
            }
            None => format!("http://{}", self.listen),
        }
    }
}
