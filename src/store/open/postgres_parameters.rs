//! Reads a PostgreSQL URL and the `PG*` variables as libpq does. sqlx ignores the parameters that
//! it does not know, and logs their values, so it is given only those that pass the checks here. No
//! error quotes a value. The reference is
//! <https://www.postgresql.org/docs/current/libpq-connect.html#LIBPQ-PARAMKEYWORDS>.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU16};

/// Each variable supplies its parameter if the URL does not. sqlx reads `PGPASSFILE` and
/// `PGOPTIONS` itself.
const VARIABLES: &[(&str, &str)] = &[
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGAPPNAME", "application_name"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGSERVICE", "service"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGSSLMODE", "sslmode"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLSNI", "sslsni"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
];

/// Checked parameters, by libpq's names.
#[derive(Default)]
pub(super) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn parse_url(url: &str, get_variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut parameters = Self::default();
        for (name, value) in split_url(url)? {
            let name = get_canonical_name(&name);
            if !value.is_empty() {
                check_parameter(name, &value).with_context(|| describe_parameter(name))?;
                parameters.set_value(name, value);
            }
        }
        for (variable, name) in VARIABLES {
            if let Some(value) = get_variable(variable).filter(|value| !value.is_empty())
                && parameters.get_value(name).is_none()
            {
                check_parameter(name, &value)
                    .with_context(|| format!("the environment variable {variable}"))?;
                parameters.set_value(name, value);
            }
        }
        Ok(parameters)
    }

    fn set_value(&mut self, name: &str, value: String) {
        // Older spellings of `sslmode=require`.
        if matches!((name, &*value), ("ssl", "true") | ("requiressl", "1")) {
            self.0
                .entry("sslmode".into())
                .or_insert_with(|| "require".into());
        }
        self.0.insert(name.into(), value);
    }

    pub fn get_value(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// A URL with the parameters that sqlx interprets as libpq does. `postgres_tls` applies the TLS
    /// parameters.
    pub fn build_sqlx_url(&self) -> url::Url {
        let mut url = url::Url::parse("postgres://").expect("a valid URL");
        let mut query = url.query_pairs_mut();
        query.extend_pairs(self.0.iter().filter(|(name, _)| {
            let names = [
                "hostaddr",
                "port",
                "dbname",
                "user",
                "password",
                "options",
                "statement-cache-capacity",
            ];
            names.contains(&name.as_str()) || name.starts_with("options[")
        }));
        // Without a host, sqlx would prefer a local socket to `hostaddr`.
        if let Some(host) = self.get_value("host").or(self.get_value("hostaddr")) {
            query.append_pair("host", host);
        }
        if let Some(name) = self
            .get_value("application_name")
            .or(self.get_value("fallback_application_name"))
        {
            query.append_pair("application_name", name);
        }
        drop(query);
        url
    }
}

/// Returns names and values in order; a later one overrides an earlier one. Unlike in a form, `+`
/// is not a space.
fn split_url(url: &str) -> Result<Vec<(String, String)>> {
    let (_, rest) = url
        .split_once("://")
        .context("a PostgreSQL URL starts with postgres://")?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') && !address.contains(',') => (host, port),
        _ => (address, ""),
    };
    let host = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .unwrap_or(host);
    let mut pairs = vec![
        ("host", host),
        ("port", port),
        ("user", user),
        ("password", password),
        ("dbname", database),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let error =
            "a URL parameter has no `=`: percent-encode any `?`, `&` or `/` in the password";
        pairs.push(pair.split_once('=').context(error)?);
    }
    let decode = |text| {
        percent_decode_str(text)
            .decode_utf8()
            .map(String::from)
            .context("the URL is not UTF-8")
    };
    pairs
        .into_iter()
        .map(|(name, value)| Ok((decode(name)?, decode(value)?)))
        .collect()
}

/// Maps sqlx's own spellings to libpq's.
fn get_canonical_name(name: &str) -> &str {
    match name {
        "ssl-mode" => "sslmode",
        "ssl-root-cert" | "ssl-ca" => "sslrootcert",
        "ssl-cert" => "sslcert",
        "ssl-key" => "sslkey",
        _ => name,
    }
}

fn describe_parameter(name: &str) -> String {
    // Any other text may be the rest of a password with an unencoded `?`.
    if name
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "_-".contains(character))
    {
        format!("the database URL parameter `{name}`")
    } else {
        "a database URL parameter with an invalid name (percent-encode the password)".into()
    }
}

fn check_parameter(name: &str, value: &str) -> Result<()> {
    let require_one_of = |supported: &[&str]| {
        let is_supported = supported
            .iter()
            .any(|candidate| candidate.eq_ignore_ascii_case(value));
        ensure!(
            is_supported,
            "its value is not supported: remove it, or use one of: {}",
            supported.join(", ")
        );
        Ok(())
    };
    match name {
        "host" | "hostaddr" | "port" if value.contains(',') => {
            bail!(
                "multiple hosts are not supported: use one DNS name or proxy that follows the \
                 primary"
            )
        }
        "hostaddr" => ensure!(value.parse::<IpAddr>().is_ok(), "it must be an IP address"),
        "port" => ensure!(
            value.parse::<NonZeroU16>().is_ok(),
            "it must be from 1 to 65535; percent-encode any `/` or `?` in the password"
        ),
        "connect_timeout" => ensure!(
            value.parse::<i32>().is_ok(),
            "it must be a whole number of seconds"
        ),
        "statement-cache-capacity" => {
            ensure!(value.parse::<u16>().is_ok(), "it must be from 0 to 65535")
        }
        "host"
        | "dbname"
        | "user"
        | "password"
        | "options"
        | "application_name"
        | "fallback_application_name" => {}
        "sslrootcert" | "sslcert" | "sslkey" => {}
        _ if name.starts_with("options[") && name.ends_with(']') => {}
        "sslmode" => require_one_of(&[
            "disable",
            "allow",
            "prefer",
            "require",
            "verify-ca",
            "verify-full",
        ])?,
        "pool_mode" => require_one_of(&["session", "transaction"])?,
        "ssl" => ensure!(value == "true", "its value is not supported: use `sslmode`"),
        "requiressl" => require_one_of(&["0", "1"])?,
        // These are accepted only with values that describe what the driver does anyway.
        "channel_binding" | "gssencmode" => require_one_of(&["disable", "prefer"])?,
        "target_session_attrs" => require_one_of(&["any", "read-write", "primary"])?,
        "client_encoding" => require_one_of(&["UTF8", "UTF-8"])?,
        "ssl_min_protocol_version" => require_one_of(&["TLSv1", "TLSv1.1", "TLSv1.2"])?,
        "ssl_max_protocol_version" => require_one_of(&["TLSv1.3"])?,
        "sslnegotiation" => require_one_of(&["postgres"])?,
        "sslcertmode" => require_one_of(&["allow"])?,
        "sslsni" => require_one_of(&["1"])?,
        "load_balance_hosts" => require_one_of(&["disable"])?,
        "sslcompression" | "keepalives" | "tcp_user_timeout" => require_one_of(&["0"])?,
        "sslpassword" => {
            bail!("it is not supported: decrypt `sslkey` with `openssl pkey`, and remove it")
        }
        "passfile" => bail!("it is not supported: set PGPASSFILE instead"),
        _ => bail!("it is not supported: remove it"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_split_as_libpq_splits_them() {
        for (url, name, expected) in [
            ("postgres://u:p%40ss@db:5433/app", "password", "p@ss"),
            ("postgres://u:p@ss@db:5433/app", "host", "db"),
            ("postgres://db/app?password=a+b", "password", "a+b"),
            ("postgres://[::1]:5433/app", "host", "::1"),
            ("postgres://[::1]/app", "host", "::1"),
            (
                "postgres://u@/app?host=/run/postgresql",
                "host",
                "/run/postgresql",
            ),
            (
                "postgres://%2Frun%2Fpostgresql/app",
                "host",
                "/run/postgresql",
            ),
            ("postgres://db:1/app?port=2", "port", "2"),
            ("postgres://db?ssl=true", "sslmode", "require"),
            ("postgres://db?ssl-ca=ca.pem", "sslrootcert", "ca.pem"),
        ] {
            assert_eq!(
                Parameters::parse_url(url, |_| None)
                    .unwrap()
                    .get_value(name),
                Some(expected),
                "{url}"
            );
        }
    }

    #[test]
    fn a_variable_applies_only_if_the_url_omits_its_parameter() {
        let get_variable = |name: &str| (name == "PGSSLMODE").then(|| "verify-full".to_owned());
        for (url, expected) in [
            ("postgres://db", "verify-full"),
            ("postgres://db?sslmode=disable", "disable"),
        ] {
            assert_eq!(
                Parameters::parse_url(url, get_variable)
                    .unwrap()
                    .get_value("sslmode"),
                Some(expected)
            );
        }
    }
}
