//! Client certificates for mutual TLS.

use crate::{crypto::get_tls_provider, model::endpoint::ClientCertificate};
use reqwest::Identity;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

/// Reads a certificate chain and its key, and checks that they belong together.
pub fn parse_client_identity(certificate: &ClientCertificate) -> Result<Identity, &'static str> {
    let key_pem = certificate.key_pem.expose_secret();
    let chain = CertificateDer::pem_slice_iter(certificate.cert_pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok();
    let chain = chain
        .filter(|chain| !chain.is_empty())
        .ok_or("`certPem` holds no certificate in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
        .map_err(|_| "`keyPem` holds no unencrypted private key in PEM")?;
    let certified_key = rustls::sign::CertifiedKey::from_der(chain, key, &get_tls_provider());
    certified_key.map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            "`keyPem` is not the key of the first certificate in `certPem`"
        }
        rustls::Error::InvalidCertificate(_) => {
            "the first certificate in `certPem` is not a well-formed X.509 v3 certificate; \
             `openssl x509 -req` issues v1 unless it gets an extension, such as \
             `extendedKeyUsage=clientAuth` in `-extfile`"
        }
        _ => {
            "`keyPem` is not a supported key: use RSA of 2048 to 4096 bits, ECDSA on P-256 or \
             P-384, or Ed25519"
        }
    })?;
    Identity::from_pem([&*certificate.cert_pem, key_pem].join("\n").as_bytes())
        .map_err(|_| "the PEM text cannot be read")
}
