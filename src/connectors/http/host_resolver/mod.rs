//! Resolves host names so that an unresponsive DNS server delays only requests to its own hosts.
//!
//! The system's resolver blocks a thread and cannot be cancelled, so a lookup outlives its callers'
//! timeouts. Each host therefore has one lookup at most, which its callers share. It runs outside
//! the runtime's blocking pool, and holds a permit of its tenant until it ends.

use crate::{
    model::id::TenantId,
    platform::quota::{Quota, QuotaPermit},
};
use futures_util::future::{FutureExt, Shared};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::oneshot;

const MAX_LOOKUPS: usize = 512;
const MAX_LOOKUPS_PER_TENANT: usize = 128;
const MAX_SLOW_LOOKUPS: usize = 256;
const MAX_SLOW_LOOKUPS_PER_TENANT: usize = 32;
/// Below the 5 s after which resolvers usually give up on one server.
const SLOW_LOOKUP_DURATION: Duration = Duration::from_secs(2);
const MAX_CLASSIFIED_HOSTS: usize = 50_000;

tokio::task_local! {
    /// Tenants share HTTP clients, which pass their resolver nothing but the name.
    static REQUESTING_TENANT: TenantId;
}

/// For a lookup outside [`run_for_tenant`].
const UNKNOWN_TENANT: TenantId = TenantId(-1);

type LookupFunction = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;
type SharedLookup = Shared<oneshot::Receiver<Result<Vec<SocketAddr>, Arc<io::Error>>>>;

/// The duration of a host's latest lookup, whatever its result.
#[derive(Clone, Copy, Debug, PartialEq)]
enum LookupSpeed {
    Fast,
    Slow,
}

pub struct HostResolver {
    lookup_function: Box<LookupFunction>,
    running_lookups: Mutex<HashMap<String, SharedLookup>>,
    speeds: Cache<String, LookupSpeed>,
    /// Separate quotas keep a tenant's unresponsive hosts from delaying its other hosts.
    fast_hosts: Quota,
    new_hosts: Quota,
    slow_hosts: Quota,
}

/// Counts the lookups that `request` starts against the quotas of `tenant`.
pub fn run_for_tenant<F: Future>(tenant: TenantId, request: F) -> impl Future<Output = F::Output> {
    REQUESTING_TENANT.scope(tenant, request)
}

pub fn query_system_resolver(host: &str) -> io::Result<Vec<SocketAddr>> {
    Ok((host, 0).to_socket_addrs()?.collect())
}

/// Keeps the error number, by which a lack of descriptors is recognised.
fn copy_error(error: &io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}

impl HostResolver {
    /// `lookup_function` may block. It returns addresses with port 0.
    pub fn new(
        lookup_function: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            lookup_function: Box::new(lookup_function),
            running_lookups: Mutex::default(),
            speeds: Cache::new(MAX_CLASSIFIED_HOSTS),
            fast_hosts: Quota::new(MAX_LOOKUPS, MAX_LOOKUPS_PER_TENANT),
            new_hosts: Quota::new(MAX_LOOKUPS, MAX_LOOKUPS_PER_TENANT),
            slow_hosts: Quota::new(MAX_SLOW_LOOKUPS, MAX_SLOW_LOOKUPS_PER_TENANT),
        })
    }

    pub async fn resolve_host(self: &Arc<Self>, host: &str) -> io::Result<Vec<SocketAddr>> {
        // Only a running lookup is shared, so that no caller waits for another tenant's permit.
        let running = self.running_lookups.lock().get(host).cloned();
        let lookup = match running {
            Some(lookup) => lookup,
            None => self.join_or_start_lookup(host, self.acquire_permit(host).await?)?,
        };
        let result = lookup.await.map_err(io::Error::other)?;
        result.map_err(|error| copy_error(&error))
    }

    async fn acquire_permit(&self, host: &str) -> io::Result<QuotaPermit> {
        let quota = match self.speeds.get(host) {
            Some(LookupSpeed::Fast) => &self.fast_hosts,
            Some(LookupSpeed::Slow) => &self.slow_hosts,
            None => &self.new_hosts,
        };
        let tenant = REQUESTING_TENANT.try_with(|tenant| *tenant);
        let permit = quota.acquire_permit(tenant.unwrap_or(UNKNOWN_TENANT), 1);
        permit.await.map_err(|_| {
            io::Error::other("the lookup was not started: too many other DNS lookups are pending")
        })
    }

    fn join_or_start_lookup(
        self: &Arc<Self>,
        host: &str,
        permit: QuotaPermit,
    ) -> io::Result<SharedLookup> {
        let mut running_lookups = self.running_lookups.lock();
        if let Some(lookup) = running_lookups.get(host) {
            return Ok(lookup.clone());
        }
        let (sender, receiver) = oneshot::channel();
        let (resolver, name) = (self.clone(), host.to_owned());
        let run_lookup = move || {
            let result = resolver.run_lookup(name);
            drop(permit);
            _ = sender.send(result.map_err(Arc::new));
        };
        std::thread::Builder::new()
            .name("dns-lookup".into())
            .spawn(run_lookup)?;
        let lookup = receiver.shared();
        running_lookups.insert(host.into(), lookup.clone());
        Ok(lookup)
    }

    fn run_lookup(&self, host: String) -> io::Result<Vec<SocketAddr>> {
        let started_at = Instant::now();
        let result = (self.lookup_function)(&host);
        let speed = if started_at.elapsed() < SLOW_LOOKUP_DURATION {
            LookupSpeed::Fast
        } else {
            LookupSpeed::Slow
        };
        self.speeds.insert(host.clone(), speed);
        self.running_lookups.lock().remove(&host);
        result
    }
}

#[cfg(test)]
mod tests;
