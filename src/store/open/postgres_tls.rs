//! Gives `sslmode` and the certificate parameters libpq's meaning, which differs from sqlx's.
//! The reference is <https://www.postgresql.org/docs/current/libpq-ssl.html>.

use super::postgres_parameters::Parameters;
use anyhow::{Context, Result, bail, ensure};
use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
use std::{env, ffi::OsString, path::PathBuf};

/// The first connection, and the options that every later one must be cloned from.
pub(super) struct FirstConnection {
    pub connection: PgConnection,
    pub options: PgConnectOptions,
}

enum TrustedRoots {
    Unspecified,
    System,
    Pem(Vec<u8>),
}

pub(super) async fn connect_with_tls(
    options: PgConnectOptions,
    parameters: &Parameters,
) -> Result<FirstConnection> {
    // libpq never uses TLS on a Unix socket.
    if options.get_socket().is_some()
        || (parameters.get_value("host").is_none() && options.get_host().starts_with('/'))
    {
        return connect_in_mode(options, PgSslMode::Disable, &TrustedRoots::Unspecified).await;
    }
    let default_mode = if parameters.get_value("sslrootcert") == Some("system") {
        "verify-full"
    } else {
        "prefer"
    };
    let mode: PgSslMode = parameters
        .get_value("sslmode")
        .unwrap_or(default_mode)
        .parse()?;
    if matches!(mode, PgSslMode::Disable) {
        return connect_in_mode(options, mode, &TrustedRoots::Unspecified).await;
    }
    let roots = read_trusted_roots(parameters, mode)?;
    let options = add_client_certificate(options, parameters)?;
    // With a root certificate, libpq verifies the chain in every mode that uses TLS.
    let tls_mode = if matches!(roots, TrustedRoots::Pem(_)) {
        PgSslMode::VerifyCa
    } else {
        PgSslMode::Require
    };
    let (first_mode, fallback_mode) = match (mode, &roots) {
        (PgSslMode::Allow, _) => (PgSslMode::Disable, Some(tls_mode)),
        (PgSslMode::Prefer, TrustedRoots::Pem(_)) => (tls_mode, Some(PgSslMode::Disable)),
        (PgSslMode::Require, _) => (tls_mode, None),
        _ => (mode, None),
    };
    let first_result = connect_in_mode(options.clone(), first_mode, &roots).await;
    if let (Err(error), Some(fallback_mode)) = (&first_result, fallback_mode)
        && let Ok(connection) = connect_in_mode(options, fallback_mode, &roots).await
    {
        let uses_tls = !matches!(fallback_mode, PgSslMode::Disable);
        tracing::warn!(
            cause = format!("{error:#}"),
            uses_tls,
            "connected to PostgreSQL with the `sslmode` fallback"
        );
        return Ok(connection);
    }
    first_result
}

async fn connect_in_mode(
    options: PgConnectOptions,
    mode: PgSslMode,
    roots: &TrustedRoots,
) -> Result<FirstConnection> {
    // An empty PEM replaces the path that sqlx takes from `PGSSLROOTCERT`.
    let pem = if let TrustedRoots::Pem(pem) = roots {
        pem.clone()
    } else {
        Vec::new()
    };
    let options = options.ssl_mode(mode).ssl_root_cert_from_pem(pem);
    let _system_roots_guard =
        matches!(roots, TrustedRoots::Pem(_)).then(SystemRootsGuard::hide_system_roots);
    match options.connect().await {
        Ok(connection) => Ok(FirstConnection {
            connection,
            options,
        }),
        // sqlx repeats an error's source in its message.
        Err(error) => bail!("{error}{}", get_certificate_advice(&error.to_string())),
    }
}

/// rustls refuses some certificates that OpenSSL accepts.
fn get_certificate_advice(message: &str) -> &'static str {
    if message.contains("UnknownIssuer") || message.contains("BadSignature") {
        "; the server's certificate is not signed by a trusted CA: check `sslrootcert`"
    } else if message.contains("CaUsedAsEndEntity") {
        "; the server's certificate is a CA certificate: reissue it with \
         `basicConstraints=CA:FALSE`"
    } else if message.contains("UnsupportedCertVersion") {
        "; a certificate is X.509 v1: reissue it as v3, with a `subjectAltName`"
    } else {
        ""
    }
}

fn read_trusted_roots(parameters: &Parameters, mode: PgSslMode) -> Result<TrustedRoots> {
    if parameters.get_value("sslrootcert") == Some("system") {
        ensure!(
            matches!(mode, PgSslMode::VerifyFull),
            "`sslrootcert=system` requires `sslmode=verify-full`"
        );
        return Ok(TrustedRoots::System);
    }
    let Some(pem) = read_pem(parameters, "sslrootcert", "root.crt")? else {
        // Anyone can get a certificate from a public CA, so the system's roots need the host name
        // check.
        ensure!(
            !matches!(mode, PgSslMode::VerifyCa),
            "`sslmode=verify-ca` requires `sslrootcert`"
        );
        return Ok(TrustedRoots::Unspecified);
    };
    if let Some(path) = find_default_file("root.crl") {
        bail!(
            "certificate revocation lists (`sslcrl`) are not supported, and {} exists",
            path.display()
        );
    }
    Ok(TrustedRoots::Pem(pem))
}

fn add_client_certificate(
    options: PgConnectOptions,
    parameters: &Parameters,
) -> Result<PgConnectOptions> {
    let Some(certificate) = read_pem(parameters, "sslcert", "postgresql.crt")? else {
        ensure!(
            parameters.get_value("sslkey").is_none(),
            "`sslkey` requires `sslcert`"
        );
        return Ok(options);
    };
    let key =
        read_pem(parameters, "sslkey", "postgresql.key")?.context("`sslcert` requires `sslkey`")?;
    ensure!(
        !String::from_utf8_lossy(&key)
            .lines()
            .any(|line| line.contains("ENCRYPTED") && line.contains('-')),
        "`sslkey` is encrypted: decrypt it with `openssl pkey`"
    );
    Ok(options
        .ssl_client_cert_from_pem(certificate)
        .ssl_client_key_from_pem(key))
}

/// Unlike libpq, this fails if the parameter names a missing file, so that a typo cannot disable
/// verification.
fn read_pem(
    parameters: &Parameters,
    name: &str,
    default_file_name: &str,
) -> Result<Option<Vec<u8>>> {
    let path = match parameters.get_value(name) {
        // sqlx accepts the PEM text itself in the `PGSSL*` variables.
        Some(value) if value.trim_start().starts_with("-----BEGIN") => {
            return Ok(Some(value.into()));
        }
        Some(value) => Some(PathBuf::from(value)),
        None => find_default_file(default_file_name),
    };
    let Some(path) = path else { return Ok(None) };
    let pem = std::fs::read(path).with_context(|| format!("cannot read the `{name}` file"))?;
    ensure!(
        memchr::memmem::find(&pem, b"-----BEGIN").is_some(),
        "the `{name}` file is not in PEM format"
    );
    Ok(Some(pem))
}

fn find_default_file(file_name: &str) -> Option<PathBuf> {
    let directory = if cfg!(windows) {
        PathBuf::from(env::var_os("APPDATA")?).join("postgresql")
    } else {
        env::home_dir()?.join(".postgresql")
    };
    Some(directory.join(file_name)).filter(|path| path.is_file())
}

/// Hides the system's CA certificates from sqlx, which would trust them in addition to
/// `sslrootcert`.
///
/// sqlx has no option for that. It loads them through `SSL_CERT_FILE` and `SSL_CERT_DIR` during the
/// first handshake, and caches the result for every clone of the `PgConnectOptions`. Dropping the
/// guard restores both variables.
struct SystemRootsGuard {
    cert_file: Option<OsString>,
    cert_directory: Option<OsString>,
}

impl SystemRootsGuard {
    fn hide_system_roots() -> Self {
        let guard = Self {
            cert_file: env::var_os("SSL_CERT_FILE"),
            cert_directory: env::var_os("SSL_CERT_DIR"),
        };
        set_variable(
            "SSL_CERT_FILE",
            Some(if cfg!(windows) { "NUL" } else { "/dev/null" }.into()),
        );
        set_variable("SSL_CERT_DIR", None);
        guard
    }
}

impl Drop for SystemRootsGuard {
    fn drop(&mut self) {
        set_variable("SSL_CERT_FILE", self.cert_file.take());
        set_variable("SSL_CERT_DIR", self.cert_directory.take());
    }
}

fn set_variable(name: &str, value: Option<OsString>) {
    // SAFETY: Rust code reads the environment under a lock, so only C code such as `getaddrinfo`
    // can race with this. The store connects during start-up, before any task that resolves names
    // or builds a TLS client is running.
    unsafe {
        match value {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}
