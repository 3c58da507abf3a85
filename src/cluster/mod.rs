//! Lets several nodes share one PostgreSQL database.
//!
//! Endpoints are divided into shards, and a node sends only for the shards that it has a lease on.
//! `leases` keeps those, `takeover` starts the workers of a new shard, and `watcher` learns what
//! other nodes have committed. With SQLite, `single_node` holds every shard for as long as the
//! process runs.

mod leases;
mod single_node;
mod takeover;
mod watcher;

pub use leases::LeaseManager;
pub use single_node::run_single_node;
pub use watcher::{ChangeWatcher, run_notification_listener};

use std::time::Duration;
use takeover::ShardActivator;

const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const STORE_RETRY_DELAY: Duration = Duration::from_millis(300);
