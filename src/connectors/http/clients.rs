//! HTTP clients that connect only to the addresses that the egress policy allows.

use super::{
    connection_reuse::observe_connection,
    failure::{FailureKind, SendFailure, describe_root_cause},
    host_resolver::HostResolver,
    parse_client_identity,
};
use crate::{
    config::Config,
    model::{
        endpoint::{ClientCertificate, Endpoint},
        plugin::Digest,
    },
    platform::{descriptors, files},
    policy::egress::{EgressPolicy, EgressRefusal, EgressScope},
};
use anyhow::Context;
use quick_cache::sync::Cache;
use reqwest::{Certificate, Client, ClientBuilder, Proxy, dns};
use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};
use tower::util::MapFutureLayer;
use url::Url;

const USER_AGENT: &str = concat!("Postern/", env!("CARGO_PKG_VERSION"));
const MAX_CLIENTS: usize = 1024;
/// Shorter than most servers keep a connection, so that few requests meet one being closed.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_RESPONSE_HEADERS: usize = 256;

pub struct ClientCache {
    hosts: Arc<HostResolver>,
    egress: Arc<EgressPolicy>,
    proxy: Option<Url>,
    extra_cas: Vec<Certificate>,
    clients: Cache<ClientKey, Client>,
}

/// What two requests must have in common to share a client, and so a connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClientKey {
    /// A pooled connection is not checked against the egress policy again.
    scope: EgressScope,
    certificate: Option<Digest>,
    timeout_seconds: u32,
    pooling: Pooling,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pooling {
    Enabled,
    /// Each request opens a connection and closes it.
    Disabled,
}

/// Gives the client only the addresses that may be reached, so the one that is checked is the one
/// that is dialled.
#[derive(Clone)]
struct FilteringResolver {
    hosts: Arc<HostResolver>,
    egress: Arc<EgressPolicy>,
    scope: EgressScope,
}

/// For the egress proxy's own name, which the operator chose.
struct ProxyResolver(Arc<HostResolver>);

#[derive(Default)]
struct Resolution {
    allowed_addresses: Vec<SocketAddr>,
    /// Why another address of the name is not allowed.
    refusal: Option<EgressRefusal>,
}

impl FilteringResolver {
    async fn resolve_name(self, name: String) -> io::Result<Resolution> {
        let addresses = self.hosts.resolve_host(&name).await;
        // Other connections were opened during the lookup, which also reports a lack of descriptors
        // as an unknown name.
        descriptors::check_available().map_err(io::Error::other)?;
        let mut resolution = Resolution::default();
        for address in addresses? {
            match self.egress.check_address(address.ip(), self.scope) {
                Ok(()) => resolution.allowed_addresses.push(address),
                Err(refusal) => resolution.refusal = Some(refusal),
            }
        }
        Ok(resolution)
    }
}

impl dns::Resolve for FilteringResolver {
    fn resolve(&self, name: dns::Name) -> dns::Resolving {
        let lookup = self.clone().resolve_name(name.as_str().into());
        Box::pin(async move {
            let Resolution {
                allowed_addresses,
                refusal,
            } = lookup.await?;
            match refusal {
                Some(refusal) if allowed_addresses.is_empty() => Err(refusal.into()),
                _ => Ok(Box::new(allowed_addresses.into_iter()) as dns::Addrs),
            }
        })
    }
}

impl dns::Resolve for ProxyResolver {
    fn resolve(&self, name: dns::Name) -> dns::Resolving {
        let hosts = self.0.clone();
        Box::pin(async move {
            let addresses = hosts.resolve_host(name.as_str()).await?;
            Ok(Box::new(addresses.into_iter()) as dns::Addrs)
        })
    }
}

fn read_ca_file(path: &Path) -> anyhow::Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(files::read_text(path)?.as_bytes()).ok();
    certificates
        .filter(|certificates| !certificates.is_empty())
        .with_context(|| {
            format!(
                "POSTERN_EXTRA_CA_FILE: {} holds no certificate in PEM",
                path.display()
            )
        })
}

impl ClientCache {
    pub fn new(
        config: &Config,
        egress: Arc<EgressPolicy>,
        hosts: Arc<HostResolver>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            hosts,
            egress,
            proxy: config.egress_proxy.clone(),
            extra_cas: config
                .extra_ca_file
                .as_deref()
                .map(read_ca_file)
                .transpose()?
                .unwrap_or_default(),
            clients: Cache::new(MAX_CLIENTS),
        })
    }

    fn create_resolver(&self, scope: EgressScope) -> FilteringResolver {
        FilteringResolver {
            hosts: self.hosts.clone(),
            egress: self.egress.clone(),
            scope,
        }
    }

    pub fn has_proxy(&self) -> bool {
        self.proxy.is_some()
    }

    fn configure_client(
        &self,
        key: ClientKey,
        certificate: Option<&ClientCertificate>,
    ) -> reqwest::Result<ClientBuilder> {
        let builder = Client::builder()
            .user_agent(USER_AGENT)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .referer(false)
            .no_proxy()
            .connector_layer(MapFutureLayer::new(observe_connection))
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .pool_max_idle_per_host(if key.pooling == Pooling::Enabled {
                usize::MAX
            } else {
                0
            })
            // It is divided among the host's addresses, so one that drops packets leaves time for
            // the next.
            .connect_timeout(Duration::from_secs(key.timeout_seconds.into()))
            // A malformed header must not turn a 2xx into a failure, which would deliver the event
            // again.
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .http1_max_headers(MAX_RESPONSE_HEADERS);
        let builder = match &self.proxy {
            Some(proxy) => builder
                .proxy(Proxy::all(proxy.clone())?)
                .dns_resolver(ProxyResolver(self.hosts.clone())),
            None => builder.dns_resolver(self.create_resolver(key.scope)),
        };
        // Plain HTTP needs no trust store, and a machine may have none.
        let uses_tls = key.scope.is_https
            || self
                .proxy
                .as_ref()
                .is_some_and(|proxy| proxy.scheme() == "https");
        let builder = if uses_tls {
            builder.tls_certs_merge(self.extra_cas.clone())
        } else {
            builder.tls_certs_only([])
        };
        Ok(match certificate.map(parse_client_identity) {
            Some(Ok(identity)) => builder.identity(identity),
            _ => builder,
        })
    }

    fn get_or_build(
        &self,
        key: ClientKey,
        certificate: Option<&ClientCertificate>,
    ) -> Result<Client, SendFailure> {
        if let Some(client) = self.clients.get(&key) {
            return Ok(client);
        }
        // Loading the trust store opens files.
        descriptors::check_available()
            .map_err(|error| SendFailure::new(FailureKind::DescriptorsExhausted, error))?;
        let client =
            tokio::task::block_in_place(|| self.configure_client(key, certificate)?.build())
                .map_err(|error| {
                    SendFailure::new(
                        FailureKind::TlsHandshakeFailed,
                        describe_root_cause(&error.without_url()),
                    )
                })?;
        self.clients.get_or_insert_with(&key, || Ok(client))
    }

    /// The client with which `endpoint` may reach `url`. With `allows_private`, the operator's
    /// ranges are open to it.
    pub async fn get_client(
        &self,
        endpoint: &Endpoint,
        url: &Url,
        allows_private: bool,
        pooling: Pooling,
    ) -> Result<Client, SendFailure> {
        let scope = self.egress.check_url(url, allows_private)?;
        // A proxy picks the address itself, so every address of the name must be allowed.
        if self.has_proxy()
            && let Some(name) = url.domain()
        {
            let resolution = self.create_resolver(scope).resolve_name(name.into()).await;
            if let Some(refusal) = resolution
                .map_err(|error| SendFailure::from_lookup_error(&error))?
                .refusal
            {
                return Err(refusal.into());
            }
        }
        let certificate = endpoint.get_client_certificate();
        let digest = certificate.map(|pair| {
            Digest::hash_bytes([&*pair.cert_pem, pair.key_pem.expose_secret()].concat())
        });
        let key = ClientKey {
            scope,
            certificate: digest,
            timeout_seconds: endpoint.get_timeout_seconds(),
            pooling,
        };
        self.get_or_build(key, certificate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Settings, crypto::install_tls_provider};

    /// Every name resolves to loopback.
    fn create_client_cache() -> ClientCache {
        let hosts = HostResolver::new(|_| Ok(vec![([127, 0, 0, 1], 0).into()]));
        let config = Settings::default().resolve_config().unwrap();
        ClientCache::new(&config, Arc::default(), hosts).unwrap()
    }

    /// `check_url` would refuse `localhost` by its text, so this bypasses it to reach the resolver.
    #[tokio::test(flavor = "multi_thread")]
    async fn a_name_that_resolves_to_loopback_is_never_dialled() {
        install_tls_provider();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let clients = create_client_cache();
        let key = ClientKey {
            scope: EgressScope {
                is_https: false,
                allows_private: true,
            },
            certificate: None,
            timeout_seconds: 20,
            pooling: Pooling::Enabled,
        };
        let client = clients.get_or_build(key, None).unwrap();
        let error = client
            .post(format!(
                "http://localhost:{}/",
                listener.local_addr().unwrap().port()
            ))
            .send()
            .await
            .unwrap_err();
        assert_eq!(SendFailure::from(error).kind, FailureKind::TargetRefused);
        assert_eq!(
            listener.accept().unwrap_err().kind(),
            io::ErrorKind::WouldBlock
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn an_address_that_drops_packets_leaves_time_for_the_next() {
        use tokio::net::{TcpListener, TcpSocket, TcpStream};
        install_tls_provider();
        // A listener whose accept queue is full drops each further SYN.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (full, working) = (
            socket.listen(1).unwrap(),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let addresses = [full.local_addr().unwrap(), working.local_addr().unwrap()];
        let mut queued_streams = Vec::new();
        for _ in 0..4 {
            queued_streams.push(
                tokio::time::timeout(Duration::from_millis(100), TcpStream::connect(addresses[0]))
                    .await,
            );
        }
        assert!(queued_streams[3].is_err(), "the accept queue is not full");
        tokio::spawn(async {
            axum::serve(working, axum::Router::new().fallback(async || "second")).await
        });

        let clients = create_client_cache();
        let scope = EgressScope {
            is_https: false,
            allows_private: true,
        };
        let key = ClientKey {
            scope,
            certificate: None,
            timeout_seconds: 6,
            pooling: Pooling::Enabled,
        };
        let client = clients
            .configure_client(key, None)
            .unwrap()
            .resolve_to_addrs("receiver.test", &addresses);
        let request = client
            .build()
            .unwrap()
            .post("http://receiver.test/")
            .timeout(Duration::from_secs(6));
        assert_eq!(
            request.send().await.unwrap().text().await.unwrap(),
            "second"
        );
    }
}
