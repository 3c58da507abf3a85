//! The `NOTIFY` messages between nodes.

use super::{
    Store,
    error::{Result, StoreError},
};
use crate::model::id::TenantId;
use sqlx::{
    Executor,
    postgres::{PgListener, PgNotification, PgPoolOptions},
};
use std::{collections::BTreeSet, time::Duration};
use tokio::time::timeout;

pub(super) const CHANNEL: &str = "postern";
/// Every other payload is a tenant's id.
pub(super) const SHARDS_RELEASED: &str = "shards";
/// A connection that only listens sends nothing, so it would never detect a server that vanished
/// without a reset.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(4);

/// After an error, drop it and call [`Store::listen_for_notifications`] again.
pub struct NotificationListener {
    listener: PgListener,
}

/// Hints only: polling also finds everything that they announce.
#[derive(Default)]
pub struct Notifications {
    pub tenants_with_wakeups: BTreeSet<TenantId>,
    pub has_released_shards: bool,
}

impl Store {
    /// Tells every node that `tenants` have new rows in `wakeups`.
    pub async fn announce_wakeups(&self, tenants: &BTreeSet<TenantId>) -> Result<()> {
        // A script takes one round trip, also behind a pooler.
        let statements = tenants
            .iter()
            .map(|tenant| format!("NOTIFY {CHANNEL}, '{}';", tenant.0));
        let script = sqlx::AssertSqlSafe(String::from_iter(statements));
        self.acquire_reader()
            .await?
            .connection
            .execute_script(script)
            .await
    }

    /// Never returns behind a transaction pooler, where `LISTEN` would stay on a shared server
    /// connection and deliver to other clients. Polling finds the wake-ups there.
    pub async fn listen_for_notifications(&self) -> Result<NotificationListener> {
        let Some(options) = self.get_listener_options() else {
            return std::future::pending().await;
        };
        // A pool of its own: a dropped `PgListener` keeps its pool slot until the server responds
        // to `UNLISTEN`.
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None);
        let pool = pool
            .acquire_timeout(RESPONSE_TIMEOUT)
            .connect_lazy_with(options);
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        wait_for_response(listener.listen(CHANNEL)).await?;
        Ok(NotificationListener { listener })
    }
}

impl NotificationListener {
    /// Waits for a notification, and returns it with all that are buffered.
    pub async fn receive_notifications(&mut self) -> Result<Notifications> {
        let mut notifications = Notifications::default();
        let mut next = Some(self.receive_notification().await?);
        while let Some(notification) = next {
            notifications.has_released_shards |= notification.payload() == SHARDS_RELEASED;
            notifications
                .tenants_with_wakeups
                .extend(notification.payload().parse().ok().map(TenantId));
            next = self.listener.next_buffered();
        }
        Ok(notifications)
    }

    async fn receive_notification(&mut self) -> Result<PgNotification> {
        loop {
            if let Ok(received) = timeout(HEARTBEAT_INTERVAL, self.listener.try_recv()).await {
                return received?.ok_or_else(|| {
                    StoreError::Unavailable("the LISTEN connection was closed".into())
                });
            }
            wait_for_response(self.listener.execute("SELECT 1")).await?;
        }
    }
}

async fn wait_for_response<T>(request: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let Ok(response) = timeout(RESPONSE_TIMEOUT, request).await else {
        let timeout_ms = RESPONSE_TIMEOUT.as_millis();
        return Err(StoreError::Unavailable(format!(
            "the LISTEN connection did not respond within {timeout_ms} ms"
        )));
    };
    Ok(response?)
}
