//! The only code that knows SQL. Each query is written once and runs on SQLite and on PostgreSQL.
//!
//! Queries are methods of [`ReadConnection`], and statements that write or lock are methods of
//! [`WriteTransaction`]. Each file in `queries` has those of one subject.

mod codec;
mod connection;
mod error;
mod inactivity;
mod migrate;
mod notifications;
mod open;
mod queries;
mod sql;
mod transaction;

pub use error::StoreError;
pub use open::{GROUP_WRITER_COUNT, Store, TableSize, log_progress};
pub use queries::*;
pub use transaction::{ReadConnection, WriteConnection, WriteTransaction};
