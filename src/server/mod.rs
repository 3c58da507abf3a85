//! Assembles the gateway, runs it, and stops it in order.

mod components;
mod services;
#[cfg(test)]
mod store_failure_tests;
#[cfg(test)]
mod stored_json_tests;
mod tasks;
#[cfg(test)]
mod without_http_tests;

use crate::{
    auth::ADMIN_KEY_FILE,
    config::{Config, DatabaseLocation},
    connectors::http::HttpDestination,
    http::{self, listener},
    maintenance,
    model::{catalogue::STANDARD_FAMILY, id::TenantId},
    platform::descriptors,
    sandbox,
    telemetry::{self, LogError},
};
use anyhow::{Context, Result, bail};
use components::Components;
use metrics_exporter_prometheus::PrometheusHandle;
use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};
use tasks::BackgroundTasks;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// The longest attempt, and time to record it.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(40);
const FINAL_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Server {
    components: Components,
    listener: TcpListener,
    destination: Arc<HttpDestination>,
    metrics: PrometheusHandle,
}

impl Server {
    pub async fn from_config(mut config: Config, metrics: PrometheusHandle) -> Result<Self> {
        telemetry::register_counters();
        LazyLock::force(&descriptors::LIMIT);
        let listener = listener::bind_listener(config.listen).with_context(|| {
            format!(
                "cannot listen on {}; POSTERN_LISTEN sets another address",
                config.listen
            )
        })?;
        config.listen = listener.local_addr()?;
        let components = Components::from_config(config).await?;
        let destination = HttpDestination::new(
            &components.config,
            components.clock.clone(),
            components.egress.clone(),
        )?;
        // So that the first publish does not wait for it, and a machine that cannot run plugins
        // fails now.
        let standard = sandbox::iter_built_ins()
            .find(|plugin| plugin.name == STANDARD_FAMILY)
            .context("no standard family")?;
        components.shaper.load_plugin(TenantId(0), standard).await?;
        Ok(Self {
            components,
            listener,
            destination: Arc::new(destination),
            metrics,
        })
    }

    /// With the port that was bound.
    pub fn get_config(&self) -> &Config {
        &self.components.config
    }

    pub fn print_banner(&self) {
        let config = self.get_config();
        let store = match &config.database {
            DatabaseLocation::Sqlite(path) => format!("SQLite ({})", path.display()),
            DatabaseLocation::Postgres(_) => "PostgreSQL".into(),
        };
        println!(
            "Postern is listening on http://{} with {store}.",
            config.listen
        );
        match config.admin_key {
            Some(_) => println!("The admin key is the one in POSTERN_ADMIN_KEY."),
            None => println!(
                "The admin key is in {}.",
                config.data_dir.join(ADMIN_KEY_FILE).display()
            ),
        }
    }

    /// After `stop` no attempt starts. Requests are served until the attempts in flight are
    /// recorded, since some providers never retry a refused connection.
    pub async fn run_until(self, stop: CancellationToken) -> Result<()> {
        let Self {
            components,
            listener,
            destination,
            metrics,
        } = self;
        let BackgroundTasks {
            mut long_running,
            shard_owner,
        } = components.spawn_tasks(destination, stop.clone());
        long_running.spawn(maintenance::run_metrics_upkeep(metrics.clone()));

        let shutdown = CancellationToken::new();
        let _shut_down_on_return = shutdown.clone().drop_guard();
        let router = http::build_router(components.build_app(metrics, stop.clone(), shutdown));
        let drained = CancellationToken::new();
        let http_server = tokio::spawn(listener::serve_connections(
            listener,
            router,
            components.config.clone(),
            drained.clone(),
        ));

        let orderly_stop = async {
            shard_owner.await?;
            drained.cancel();
            http_server.await
        };
        let drain_timeout = async {
            stop.cancelled().await;
            sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            result = orderly_stop => result?,
            () = drain_timeout => {
                tracing::warn!(
                    "stopped before every attempt was recorded; those will be made again"
                );
            }
            _ = long_running.join_next() => {
                bail!("a background task died; restart the gateway, which loses nothing");
            }
        }
        close_store(&components, long_running).await;
        Ok(())
    }
}

async fn close_store(components: &Components, mut tasks: JoinSet<()>) {
    // Before the tasks end: a pooled connection works only while the runtime that opened it does.
    if let Ok(result) = timeout(FINAL_WRITE_TIMEOUT, components.refusals.save_refusals()).await {
        result.log_error("save_refusals", None);
    }
    tasks.shutdown().await;
    if let Ok(result) = timeout(
        FINAL_WRITE_TIMEOUT * 2,
        components.store.checkpoint_erasures(),
    )
    .await
    {
        result.log_error("checkpoint_erasures", None);
    }
    _ = timeout(FINAL_WRITE_TIMEOUT, components.store.close_pools()).await;
}

/// The token is cancelled on SIGTERM or Ctrl-C.
pub fn listen_for_stop_signal() -> std::io::Result<CancellationToken> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        drop(guard);
    });
    Ok(stop)
}
