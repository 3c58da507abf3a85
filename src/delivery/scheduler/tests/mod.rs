//! The scheduler's tests need no database, runtime or clock.

mod failing_groups;
mod model_store;
mod property;
mod scenarios;
mod simulation;
