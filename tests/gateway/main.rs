//! Integration tests: the `postern` binary against real databases, real components and loopback
//! receivers.
//!
//! `POSTERN_TEST_DATABASE` selects the store: SQLite if unset, `postgres` for a cluster started
//! from the installed binaries, or a `postgres://` URL. Tests that need other tools run only with
//! `--ignored`.

mod harness;

mod access;
mod api;
mod audit;
mod catalogue;
mod chains;
mod cli;
mod cluster;
mod consent;
mod console;
mod delivery;
mod egress;
mod encryption;
mod erasure;
mod evidence;
mod format_1;
mod limits;
mod models;
mod operating;
mod ordering_and_limits;
mod platform;
mod plugins;
mod preconditions;
mod recovery;
mod search;
mod snapshots;
mod sources;
mod statistics;
