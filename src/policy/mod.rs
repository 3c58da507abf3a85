//! Decisions. Nothing here does I/O or reads a clock: the time and the jitter are arguments.

pub mod consent;
pub mod egress;
pub mod envelope;
pub mod erasure;
pub mod event_state;
pub mod health;
pub mod ordering;
pub mod retry;
pub mod routing;
pub mod throttle;
pub mod token_bucket;
