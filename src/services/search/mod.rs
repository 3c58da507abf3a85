//! Evaluates the list filters that have no SQL index, using the search index.
//!
//! The index gives candidates, to which a query adds the rows of the messages that are newer than
//! the index or have changed since. Every candidate is then read and checked against the filter, so
//! the indexer's lag affects only how long a query takes.

mod candidates;
mod endpoint_lists;
mod index_view;
mod messages;

pub use endpoint_lists::{find_attempts, find_events};
pub use messages::MessageQuery;
