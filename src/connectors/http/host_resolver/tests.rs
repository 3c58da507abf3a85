//! Every lookup goes to [`MockDns`], and every request to a loopback server of the test.

use super::*;
use crate::{
    config::Settings,
    connectors::{Destination, OutboundEvent, http::HttpDestination},
    crypto::install_tls_provider,
    model::{
        counters::ConfigVersion,
        endpoint::{Endpoint, EndpointRecord, generate_secret},
        id::{AttemptId, EndpointId, EventId},
        outcome::DeliveryOutcome,
        time::Time,
    },
    platform::clock::Clock,
    policy::{egress::EgressPolicy, envelope::OutboundContent},
};
use serde_json::{Value, json};
use std::sync::OnceLock;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const NOISY_TENANT: TenantId = TenantId(1);
const OTHER_TENANT: TenantId = TenantId(2);

/// Names that start with `silent` block until it is dropped, and then fail. Others are loopback.
struct MockDns {
    resolver: Arc<HostResolver>,
    queried_hosts: Arc<Mutex<Vec<String>>>,
    release: Arc<OnceLock<()>>,
}

impl MockDns {
    fn new() -> Self {
        let queried_hosts = Arc::<Mutex<Vec<String>>>::default();
        let release = Arc::<OnceLock<()>>::default();
        let shared = (queried_hosts.clone(), release.clone());
        let resolver = HostResolver::new(move |host| {
            let (queried_hosts, release) = &shared;
            queried_hosts.lock().push(host.into());
            if host.starts_with("silent") {
                release.wait();
                return Err(io::Error::new(io::ErrorKind::TimedOut, "no response"));
            }
            Ok(vec![([127, 0, 0, 1], 0).into()])
        });
        Self {
            resolver,
            queried_hosts,
            release,
        }
    }

    /// Starts a lookup if it gets a permit, and abandons it as a timeout does.
    fn abandon_lookup(&self, tenant: TenantId, host: &str) {
        let lookup = run_for_tenant(tenant, self.resolver.resolve_host(host));
        assert!(tokio::task::unconstrained(lookup).now_or_never().is_none());
    }

    fn count_running_lookups(&self) -> usize {
        self.resolver.running_lookups.lock().len()
    }

    async fn assert_resolves(&self, tenant: TenantId, host: &str) {
        let lookup = run_for_tenant(tenant, self.resolver.resolve_host(host));
        assert_eq!(lookup.await.unwrap().len(), 1);
    }
}

impl Drop for MockDns {
    fn drop(&mut self) {
        _ = self.release.set(());
    }
}

#[tokio::test]
async fn callers_share_one_lookup_and_its_error_which_is_not_cached() {
    let dns = MockDns::new();
    for _ in 0..1000 {
        dns.abandon_lookup(NOISY_TENANT, "silent.test");
    }
    dns.assert_resolves(NOISY_TENANT, "healthy.test").await;
    let mut last_caller = Box::pin(dns.resolver.resolve_host("silent.test"));
    assert!((&mut last_caller).now_or_never().is_none());
    dns.release.set(()).unwrap();
    assert_eq!(last_caller.await.unwrap_err().to_string(), "no response");
    assert_eq!(dns.queried_hosts.lock().len(), 2);

    dns.resolver.resolve_host("silent.test").await.unwrap_err();
    assert_eq!(dns.queried_hosts.lock().len(), 3);
    assert_eq!(dns.count_running_lookups(), 0);
}

#[tokio::test]
async fn silent_hosts_delay_neither_another_tenant_nor_a_host_that_has_resolved() {
    let dns = MockDns::new();
    dns.assert_resolves(NOISY_TENANT, "known.test").await;
    for index in 0..2000 {
        dns.abandon_lookup(NOISY_TENANT, &format!("silent-{index}.test"));
    }
    assert_eq!(dns.count_running_lookups(), MAX_LOOKUPS_PER_TENANT);
    let resolver = dns.resolver.clone();
    let mut queued = Box::pin(run_for_tenant(
        NOISY_TENANT,
        resolver.resolve_host("new.test"),
    ));
    assert!((&mut queued).now_or_never().is_none());

    dns.assert_resolves(OTHER_TENANT, "new.test").await;
    dns.assert_resolves(NOISY_TENANT, "known.test").await;
    drop(dns);
    queued.await.unwrap();
}

#[tokio::test]
async fn hosts_that_were_slow_do_not_delay_a_new_host_of_their_tenant() {
    let dns = MockDns::new();
    for index in 0..2000 {
        let host = format!("silent-{index}.test");
        dns.resolver.speeds.insert(host.clone(), LookupSpeed::Slow);
        dns.abandon_lookup(NOISY_TENANT, &host);
    }
    assert_eq!(dns.count_running_lookups(), MAX_SLOW_LOOKUPS_PER_TENANT);
    dns.assert_resolves(NOISY_TENANT, "new.test").await;
}

#[tokio::test]
async fn a_host_is_classified_by_the_duration_of_its_lookup() {
    let resolver = HostResolver::new(|_| {
        std::thread::sleep(SLOW_LOOKUP_DURATION);
        Ok(Vec::new())
    });
    resolver.resolve_host("slow.test").await.unwrap();
    assert_eq!(resolver.speeds.get("slow.test"), Some(LookupSpeed::Slow));
}

fn create_destination(dns: &MockDns, proxy: Option<String>) -> Arc<HttpDestination> {
    install_tls_provider();
    let mut config = Settings::default().resolve_config().unwrap();
    config.egress_proxy = proxy.map(|url| url.parse().unwrap());
    let egress = Arc::new(EgressPolicy {
        allowed_ranges: vec!["127.0.0.0/8".parse().unwrap()],
    });
    let clock = Arc::new(Clock::start_at(Time::EPOCH, None));
    Arc::new(HttpDestination::with_resolver(&config, clock, egress, dns.resolver.clone()).unwrap())
}

async fn send_event(
    destination: Arc<HttpDestination>,
    tenant_id: TenantId,
    settings: Value,
) -> DeliveryOutcome {
    let settings = serde_json::from_value(settings).unwrap();
    let record = EndpointRecord::new(settings, generate_secret(), Time::EPOCH);
    let id = EndpointId::new(Time::EPOCH);
    let tenant = json!({"slug": "t", "privateDestinations": "tenant"});
    let event = OutboundEvent {
        tenant_id,
        tenant: &serde_json::from_value(tenant).unwrap(),
        endpoint: &Endpoint::new(id, ConfigVersion(1), record).unwrap(),
        event_id: EventId::MIN,
        attempt_id: AttemptId::MIN,
        content: OutboundContent {
            body: "{}".into(),
            content_type: "application/json".into(),
            headers: Vec::new(),
        },
    };
    destination.send_event(event).await
}

/// The server is the receiver, the token server and the proxy.
async fn check_delivery_beside_silent_hosts(uses_proxy: bool) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let router = axum::Router::new().fallback(async || r#"{"access_token": "token"}"#);
    tokio::spawn(async { axum::serve(listener, router).await });
    let build_url = |host: &str| format!("http://{host}.test:{port}/");
    let build_settings = |host: &str, token_host: &str| {
        let oauth2 =
            json!({"tokenUrl": build_url(token_host), "clientId": "c", "clientSecret": "s"});
        json!({"url": build_url(host), "auth": {"oauth2": oauth2}})
    };
    let dns = MockDns::new();
    let destination = create_destination(&dns, uses_proxy.then(|| build_url("proxy")));
    for host in ["proxy.test", "noisy.test"] {
        dns.resolver.speeds.insert(host.into(), LookupSpeed::Fast);
    }

    let mut attempts = JoinSet::new();
    for index in 0..MAX_LOOKUPS + 100 {
        let silent_host = format!("silent-{index}");
        let settings = if index % 2 == 0 {
            json!({"url": build_url(&silent_host)})
        } else {
            build_settings("noisy", &silent_host)
        };
        attempts.spawn(send_event(destination.clone(), NOISY_TENANT, settings));
    }
    let quota_exhausted = async {
        while dns.count_running_lookups() < MAX_LOOKUPS_PER_TENANT {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(WAIT_TIMEOUT, quota_exhausted).await.unwrap();
    let outcome = send_event(
        destination,
        OTHER_TENANT,
        build_settings("healthy", "token"),
    )
    .await;
    assert!(outcome.is_success(), "{:?}", outcome.snippet);
    let queried_hosts = dns.queried_hosts.lock();
    let silent_hosts = queried_hosts
        .iter()
        .filter(|host| host.starts_with("silent"));
    assert!(silent_hosts.count() <= MAX_LOOKUPS_PER_TENANT);
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_receivers_and_token_servers_delay_no_delivery_of_another_tenant() {
    check_delivery_beside_silent_hosts(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_egress_check_behind_a_proxy_delays_no_delivery_of_another_tenant() {
    check_delivery_beside_silent_hosts(true).await;
}
