//! Opens the store, and creates the components that services and background tasks share.

use crate::{
    auth::{AdminKey, Authenticator, Identity},
    config::Config,
    config_cache::TenantCache,
    crypto::{Keyring, attestation::AttestationSigner},
    delivery::WorkerRegistry,
    ingest::{IngestService, PublishRateLimiter, RefusalCounter},
    maintenance::{BackgroundThrottle, ErasureRunner, backfill_statistics, jobs::JobRunner},
    model::{
        counters::Position,
        json,
        tenant::{DEFAULT_SLUG, TenantSettings},
    },
    platform::{clock::Clock, files},
    policy::egress::EgressPolicy,
    sandbox::Sandbox,
    shaping::Shaper,
    store::{Store, WriteTransaction, log_progress},
    write::{CommitQueue, TransactionManager},
};
use anyhow::{Context, Result};
use std::{sync::Arc, time::Duration};

/// No receipt window is longer than half of this.
const RECEIPT_WINDOW_HORIZON: Duration = Duration::from_secs(120);

/// Only `server` sees this. Every other part is given the components that it uses.
pub struct Components {
    pub config: Config,
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub keyring: Arc<Keyring>,
    pub signer: Arc<AttestationSigner>,
    pub egress: Arc<EgressPolicy>,
    pub sandbox: Arc<Sandbox>,
    pub tenants: Arc<TenantCache>,
    pub admin_key: Arc<AdminKey>,
    pub authenticator: Arc<Authenticator>,
    pub shaper: Arc<Shaper>,
    pub registry: Arc<WorkerRegistry>,
    pub transactions: Arc<TransactionManager>,
    pub commit_queue: Arc<CommitQueue>,
    pub ingest: Arc<IngestService>,
    pub refusals: Arc<RefusalCounter>,
    pub jobs: Arc<JobRunner>,
    pub erasure_runner: Arc<ErasureRunner>,
}

impl Components {
    pub async fn from_config(config: Config) -> Result<Self> {
        files::create_private_directory(&config.data_dir)
            .with_context(|| format!("cannot create {}", config.data_dir.display()))?;
        let keyring = Arc::new(Keyring::new(&config)?);
        let store = Arc::new(Store::open_for_server(&config.database, keyring.clone()).await?);
        let (clock, identity) = initialize_store(&store, &keyring, &config).await?;
        let backfill = backfill_statistics(&store, &keyring, &clock);
        log_progress("counting the stored events and attempts", backfill).await?;
        let clock = Arc::new(clock);

        let sandbox = Sandbox::new(Some(config.data_dir.join("plugin-cache")))?;
        let tenants = Arc::new(TenantCache::new(store.clone(), keyring.clone()));
        let admin_key = Arc::new(AdminKey::new(
            store.clone(),
            keyring.clone(),
            &identity,
            &config,
        )?);
        let shaper = Arc::new(Shaper::new(store.clone(), sandbox.clone()));
        let registry = Arc::new(WorkerRegistry::default());
        let commit_queue = Arc::new(CommitQueue::new(store.is_shared()));
        let transactions = Arc::new(TransactionManager::new(
            store.clone(),
            clock.clone(),
            keyring.clone(),
            tenants.clone(),
            registry.clone(),
            config.failing_alert_delay,
        ));
        Ok(Self {
            signer: Arc::new(AttestationSigner::new(&identity.signing_key)),
            egress: Arc::new(EgressPolicy {
                allowed_ranges: config.allow_destinations.clone(),
            }),
            authenticator: Arc::new(Authenticator::new(
                store.clone(),
                clock.clone(),
                tenants.clone(),
                admin_key.clone(),
            )),
            ingest: Arc::new(IngestService {
                store: store.clone(),
                tenants: tenants.clone(),
                shaper: shaper.clone(),
                queue: commit_queue.clone(),
                rate_limiter: Arc::new(PublishRateLimiter::new(clock.clone())),
            }),
            refusals: Arc::new(RefusalCounter::new(store.clone(), clock.clone())),
            jobs: Arc::new(JobRunner {
                store: store.clone(),
                clock: clock.clone(),
                transactions: transactions.clone(),
                throttle: BackgroundThrottle(commit_queue.clone()),
            }),
            erasure_runner: Arc::new(ErasureRunner {
                store: store.clone(),
                tenants: tenants.clone(),
                shaper: shaper.clone(),
                transactions: transactions.clone(),
                throttle: BackgroundThrottle(commit_queue.clone()),
            }),
            config,
            store,
            clock,
            keyring,
            sandbox,
            tenants,
            admin_key,
            shaper,
            registry,
            transactions,
            commit_queue,
        })
    }
}

async fn initialize_store(
    store: &Store,
    keyring: &Keyring,
    config: &Config,
) -> Result<(Clock, Identity)> {
    let mut transaction = store.begin_write().await?.with_long_timeout();
    let clock = if store.is_shared() {
        let database_time = transaction.get_database_time().await?;
        let steady_time = transaction.get_steady_time(database_time).await?;
        Clock::start_at(steady_time.unwrap_or(database_time), Some(database_time))
    } else {
        Clock::default()
    };
    // The clock may have stepped back since the last run.
    let now = clock.read_steady_time();
    for counters in transaction
        .list_counters_after(Position::from_time(now))
        .await?
    {
        clock.observe_position(counters.position);
    }
    transaction
        .end_future_receipt_windows(now + RECEIPT_WINDOW_HORIZON, now)
        .await?;

    let identity =
        Identity::load_or_create(&mut transaction, keyring, config.admin_key.is_some()).await?;
    transaction.upgrade_tenants().await?;
    create_default_tenant(&mut transaction, &clock).await?;
    transaction.commit_transaction().await?;
    Ok((clock, identity))
}

async fn create_default_tenant(transaction: &mut WriteTransaction, clock: &Clock) -> Result<()> {
    if transaction
        .find_tenant_by_slug(DEFAULT_SLUG)
        .await?
        .is_none()
    {
        let settings =
            json::from_value::<TenantSettings>(serde_json::json!({"slug": DEFAULT_SLUG}))?
                .into_validated()?;
        let id = transaction.allocate_tenant_id().await?;
        transaction
            .insert_tenant(id, &settings, clock.read_steady_time())
            .await?;
    }
    Ok(())
}
