//! Loopback TCP and TLS servers.

use crate::harness::Receiver;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use std::sync::Arc;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

type Server = AbortOnDropHandle<()>;

async fn start_tcp_server<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> (String, Server) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let accept = async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(serve(stream));
        }
    };
    (url, AbortOnDropHandle::new(tokio::spawn(accept)))
}

/// Reads one request, or the part that arrived before the connection closed.
pub async fn read_request(stream: &mut TcpStream) -> String {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n")
        && let Ok(byte) = stream.read_u8().await
    {
        request.push(byte.into());
    }
    let length = request
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    _ = stream
        .take(length.unwrap_or(0))
        .read_to_string(&mut request)
        .await;
    request
}

/// Starts a server that reads each connection's first request and passes the stream to `handler`.
pub async fn start_raw_server<F: Future<Output = ()> + Send>(
    handler: impl Fn(TcpStream, String) -> F + Clone + Send + 'static,
) -> (String, Server) {
    start_tcp_server(move |mut stream| {
        let handler = handler.clone();
        async move {
            let request = read_request(&mut stream).await;
            handler(stream, request).await;
        }
    })
    .await
}

/// Starts a forward proxy to loopback that records the method of each request.
pub async fn start_proxy() -> (String, Arc<Mutex<Vec<String>>>, Server) {
    let methods = Arc::new(Mutex::new(Vec::new()));
    let recorded_methods = methods.clone();
    let (url, server) = start_raw_server(move |mut client, request| {
        let mut words = request.split(' ');
        let method = words.next().unwrap().to_owned();
        let target = words.next().unwrap();
        let port: u16 = target
            .trim_end_matches('/')
            .rsplit(':')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        recorded_methods.lock().push(method.clone());
        async move {
            let mut upstream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            if method == "CONNECT" {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await
            } else {
                upstream.write_all(request.as_bytes()).await
            }
            .unwrap();
            _ = copy_bidirectional(&mut client, &mut upstream).await;
        }
    })
    .await;
    (url, methods, server)
}

/// A certificate authority that no system trusts.
pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub file: NamedTempFile,
}

impl CertificateAuthority {
    pub fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters
            .distinguished_name
            .push(DnType::CommonName, "Test authority");
        let issuer =
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, file }
    }

    /// Issues a certificate for 127.0.0.1, and returns it and its key in PEM.
    pub fn issue_certificate(&self) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (
            CertificateParams::new(["127.0.0.1".into()])
                .unwrap()
                .signed_by(&key, &self.issuer)
                .unwrap()
                .pem(),
            key.serialize_pem(),
        )
    }

    /// The authority's own certificate and key, in PEM.
    pub fn get_own_pem(&self) -> (String, String) {
        (self.issuer.pem(), self.issuer.key().serialize_pem())
    }

    /// Starts a TLS terminator in front of `receiver`.
    pub async fn start_tls_server(
        &self,
        receiver: &Receiver,
        requires_client_certificate: bool,
    ) -> (String, Server) {
        self.start_tls_server_with_certificate(
            receiver,
            requires_client_certificate,
            self.issue_certificate(),
        )
        .await
    }

    #[allow(
        deprecated,
        reason = "these builders take the provider that the gateway uses"
    )]
    pub async fn start_tls_server_with_certificate(
        &self,
        receiver: &Receiver,
        requires_client_certificate: bool,
        (cert, key): (String, String),
    ) -> (String, Server) {
        postern::install_tls_provider();
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let client_verifier = if requires_client_certificate {
            WebPkiClientVerifier::builder(roots.into()).build().unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let cert = CertificateDer::from_pem_slice(cert.as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let config = ServerConfig::builder()
            .with_client_cert_verifier(client_verifier)
            .with_single_cert(vec![cert], key)
            .unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let upstream_address = receiver.url[7..].trim_end_matches('/').to_owned();
        let (url, server) = start_tcp_server(move |stream| {
            let handshake = acceptor.accept(stream);
            let upstream_address = upstream_address.clone();
            async move {
                if let Ok(mut tls) = handshake.await {
                    _ = copy_bidirectional(
                        &mut tls,
                        &mut TcpStream::connect(upstream_address).await.unwrap(),
                    )
                    .await;
                }
            }
        })
        .await;
        (url.replace("http:", "https:"), server)
    }
}
