//! `sslmode` and `sslrootcert` against a PostgreSQL server with TLS.

use super::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::PathBuf,
};
use tempfile::NamedTempFile;

struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    file: NamedTempFile,
}

impl CertificateAuthority {
    fn new(name: &str) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, name);
        let issuer =
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, file }
    }

    fn get_path(&self) -> &str {
        self.file.path().to_str().unwrap()
    }

    /// Restarts `cluster` with a certificate for `host_name`.
    async fn install_certificate(&self, cluster: &PostgresCluster, host_name: &str) {
        let url = format!("{}?sslmode=disable", cluster.get_url());
        let data_directory = PathBuf::from(run_sql(&url, "SHOW data_directory").await.remove(0));
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host_name.into()])
            .unwrap()
            .signed_by(&key, &self.issuer)
            .unwrap();
        for (file_name, pem) in [
            ("server.crt", certificate.pem()),
            ("server.key", key.serialize_pem()),
        ] {
            let path = data_directory.join(file_name);
            fs::write(&path, pem).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
            chown(&path, Some(data_directory.metadata().unwrap().uid()), None).unwrap();
        }
        run_sql(&url, "ALTER SYSTEM SET ssl = on").await;
        cluster.stop_immediately();
        cluster.start_process();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sslrootcert_is_verified_and_is_the_only_trusted_ca() {
    let cluster = PostgresCluster::start_server();
    let server_ca = CertificateAuthority::new("server");
    let other_ca = CertificateAuthority::new("other");
    server_ca
        .install_certificate(&cluster, "another-host.test")
        .await;
    let server_path = server_ca.get_path();
    let other_path = other_ca.get_path();
    let get_database = |query: &str| Database::Postgres(format!("{}?{query}", cluster.get_url()));
    let system_roots = [("SSL_CERT_FILE", server_path)];

    for mode in ["require", "verify-ca"] {
        let database = get_database(&format!("sslmode={mode}&sslrootcert={other_path}"));
        assert_contains(
            &get_startup_error(database, &system_roots).await,
            "check `sslrootcert`",
        );
        Gateway::start_on_database(
            get_database(&format!("sslmode={mode}&sslrootcert={server_path}")),
            &[],
        )
        .await;
    }
    let variables = [("PGSSLMODE", "require"), ("PGSSLROOTCERT", other_path)];
    assert_contains(
        &get_startup_error(get_database(""), &variables).await,
        "check `sslrootcert`",
    );
    assert_contains(
        &get_startup_error(get_database("sslmode=verify-ca"), &system_roots).await,
        "`sslrootcert`",
    );
    let database = get_database(&format!("sslmode=verify-full&sslrootcert={server_path}"));
    assert_contains(
        &get_startup_error(database, &[]).await,
        "not valid for name",
    );

    server_ca.install_certificate(&cluster, "127.0.0.1").await;
    for query in [
        "sslmode=require",
        "sslmode=verify-full",
        "sslrootcert=system",
    ] {
        Gateway::start_on_database(get_database(query), &system_roots).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn later_connections_do_not_trust_the_system_cas_either() {
    let cluster = PostgresCluster::start_server();
    let private_ca = CertificateAuthority::new("private");
    let system_ca = CertificateAuthority::new("system");
    private_ca.install_certificate(&cluster, "127.0.0.1").await;
    let url = format!(
        "{}?sslmode=verify-full&sslrootcert={}",
        cluster.get_url(),
        private_ca.get_path()
    );
    let gateway = Gateway::start_on_database(
        Database::Postgres(url),
        &[("SSL_CERT_FILE", system_ca.get_path())],
    )
    .await;
    assert_delivers(&gateway).await;

    system_ca.install_certificate(&cluster, "127.0.0.1").await;
    wait_until("a refused handshake", async || {
        gateway.read_log().contains("UnknownIssuer").then_some(())
    })
    .await;
    gateway
        .send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_problem(503, "STORE_UNAVAILABLE");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sslmode_allow_uses_tls_if_the_server_requires_it() {
    let cluster = PostgresCluster::start_server();
    CertificateAuthority::new("server")
        .install_certificate(&cluster, "127.0.0.1")
        .await;
    let hba_path = run_sql(&cluster.get_url(), "SHOW hba_file").await.remove(0);
    fs::write(hba_path, "hostssl all all 127.0.0.1/32 trust\n").unwrap();
    cluster.stop_immediately();
    cluster.start_process();
    let gateway = Gateway::start_on_database(
        Database::Postgres(format!("{}?sslmode=allow", cluster.get_url())),
        &[],
    )
    .await;
    assert_delivers(&gateway).await;
}
