//! A temporary certificate authority for the HTTPS sink.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use std::{path::Path, sync::Arc};
use tokio_rustls::TlsAcceptor;

/// The environment variable that gives Postern and the relay a file of certificates to trust.
pub const EXTRA_CA_FILE_VARIABLE: &str = "POSTERN_EXTRA_CA_FILE";

/// Creates a certificate authority, writes its certificate to `ca_file`, and returns an acceptor
/// with a certificate for 127.0.0.1 signed by it.
#[allow(
    deprecated,
    reason = "the builder uses the provider that `main` installs"
)]
pub fn create_tls_acceptor(ca_file: &Path) -> Result<TlsAcceptor> {
    let mut ca_params = CertificateParams::default();
    ca_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca_params
        .distinguished_name
        .push(DnType::CommonName, "hookload");
    let issuer = CertifiedIssuer::self_signed(ca_params, KeyPair::generate()?)?;
    std::fs::write(ca_file, issuer.pem())?;

    let key_pair = KeyPair::generate()?;
    let certificate =
        CertificateParams::new(["127.0.0.1".into()])?.signed_by(&key_pair, &issuer)?;
    let private_key = PrivatePkcs8KeyDer::from(key_pair.serialize_der());
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], private_key.into())?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
