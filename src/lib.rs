//! Postern, a webhook gateway. `docs/architecture.md` describes the modules and the order in which
//! they may import each other. This library is not a stable interface.

mod auth;
pub mod cli;
mod cluster;
pub mod config;
mod config_cache;
mod connectors;
mod crypto;
mod delivery;
pub mod error;
mod http;
mod ingest;
mod maintenance;
pub mod model;
mod platform;
mod policy;
pub mod sandbox;
mod server;
mod services;
mod shaping;
mod store;
mod telemetry;
mod write;

pub use crypto::install_tls_provider;
pub use platform::threads::build_multi_thread_runtime;
