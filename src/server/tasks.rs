//! Starts the background tasks.

use super::{Components, services::with_clones};
use crate::{
    cluster::{self, ChangeWatcher, LeaseManager},
    connectors::Destination,
    delivery::{self, EventPreparer, WorkerDependencies},
    maintenance::{
        self, BackgroundThrottle, EncryptionTask, RetentionTask, SearchIndexer, StatisticsTask,
        TimerTask,
    },
    platform::threads::{
        build_multi_thread_runtime, build_single_thread_runtime, run_on_dedicated_runtime,
    },
    write::run_group_committers,
};
use std::sync::Arc;
use tokio::{
    sync::{Notify, Semaphore, mpsc},
    task::{JoinHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;

const MAX_PENDING_HINTS: usize = 16;

/// The read connections that workers leave to requests and `/readyz`.
const RESERVED_READER_COUNT: usize = 2;

pub struct BackgroundTasks {
    /// None of them ends, unless it panics.
    pub long_running: JoinSet<()>,
    /// Ends after `stop`, once every attempt in flight is recorded or its shard has been revoked.
    pub shard_owner: JoinHandle<()>,
}

impl Components {
    pub(super) fn spawn_tasks(
        &self,
        destination: Arc<dyn Destination>,
        stop: CancellationToken,
    ) -> BackgroundTasks {
        let mut long_running = JoinSet::new();
        self.spawn_pipeline(&mut long_running, destination);
        self.spawn_maintenance(&mut long_running);
        let shard_owner = if self.store.is_shared() {
            long_running.spawn(self.transactions.clone().run_wakeup_announcer());
            self.spawn_cluster_member(&mut long_running, stop)
        } else {
            tokio::spawn(cluster::run_single_node(
                self.store.clone(),
                self.registry.clone(),
                stop,
            ))
        };
        BackgroundTasks {
            long_running,
            shard_owner,
        }
    }

    /// The group commit and the workers.
    fn spawn_pipeline(&self, tasks: &mut JoinSet<()>, destination: Arc<dyn Destination>) {
        let Self {
            store,
            clock,
            tenants,
            shaper,
            registry,
            transactions,
            commit_queue,
            ..
        } = self;
        let committers = run_group_committers(commit_queue.clone(), transactions.clone());
        tasks.spawn(run_on_dedicated_runtime(
            build_single_thread_runtime,
            committers,
        ));
        tasks.spawn(transactions.clone().run_in_doubt_resolver());

        let preparer = with_clones!(EventPreparer {
            clock,
            shaper,
            transactions
        });
        let dependencies = with_clones!(WorkerDependencies {
            store, clock, tenants, transactions, commit_queue, registry, destination;
            memory_budget: Arc::default(), preparer: preparer,
            read_permits: Semaphore::new(store.get_reader_count() - RESERVED_READER_COUNT)
        });
        let workers = delivery::run_workers(Arc::new(dependencies));
        tasks.spawn(run_on_dedicated_runtime(
            || build_multi_thread_runtime("delivery"),
            workers,
        ));
    }

    fn spawn_maintenance(&self, tasks: &mut JoinSet<()>) {
        let Self {
            store,
            clock,
            tenants,
            registry,
            transactions,
            config,
            ..
        } = self;
        let throttle = BackgroundThrottle(self.commit_queue.clone());
        tasks.spawn(
            with_clones!(TimerTask {
                store,
                clock,
                transactions,
                registry,
                throttle
            })
            .run_timers(),
        );
        let retention = with_clones!(RetentionTask {
            store, clock, tenants, transactions, registry, throttle;
            interval: config.cleanup_interval, lease_duration: config.lease_duration
        });
        tasks.spawn(retention.run_retention());
        let encryption = with_clones!(EncryptionTask {
            store,
            transactions,
            registry,
            throttle
        });
        tasks.spawn(encryption.run_encryption());
        let statistics = with_clones!(StatisticsTask {
            store, clock, transactions, registry, throttle;
            cleanup_interval: config.cleanup_interval
        });
        tasks.spawn(statistics.run_statistics());
        let indexer = with_clones!(SearchIndexer {
            store, clock, registry, throttle; sweep_interval: config.cleanup_interval
        });
        tasks.spawn(run_on_dedicated_runtime(
            build_single_thread_runtime,
            indexer.run_indexer(),
        ));
        tasks.spawn(self.jobs.clone().run_stored_jobs(registry.clone()));
        tasks.spawn(
            self.erasure_runner
                .clone()
                .run_stored_erasures(registry.clone()),
        );
        tasks.spawn(maintenance::run_refusal_saver(self.refusals.clone()));
        tasks.spawn(maintenance::run_erasure_checkpoints(
            store.clone(),
            throttle,
        ));
        let clock = clock.clone();
        tasks.spawn(async move { clock.run_synchronization().await });
    }

    fn spawn_cluster_member(
        &self,
        tasks: &mut JoinSet<()>,
        stop: CancellationToken,
    ) -> JoinHandle<()> {
        let Self {
            store,
            clock,
            tenants,
            admin_key,
            registry,
            ..
        } = self;
        let (hint_sender, hint_receiver) = mpsc::channel(MAX_PENDING_HINTS);
        let shards_released = Arc::new(Notify::new());
        let watcher = ChangeWatcher::new(
            store.clone(),
            clock.clone(),
            tenants.clone(),
            admin_key.clone(),
            registry.clone(),
        );
        tasks.spawn(watcher.watch_changes(hint_receiver));
        tasks.spawn(cluster::run_notification_listener(
            store.clone(),
            hint_sender,
            shards_released.clone(),
        ));
        let rate_limiter = self.ingest.rate_limiter.clone();
        let leases = LeaseManager::new(
            store.clone(),
            clock.clone(),
            registry.clone(),
            rate_limiter,
            self.config.lease_duration,
        );
        tokio::spawn(leases.run_heartbeats(shards_released, stop))
    }
}
