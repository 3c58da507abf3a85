//! Every operation besides publishing, as typed commands and results. A method takes a principal
//! whose type proves its permission, so any interface that calls it is as safe as the API.
//!
//! The names and doc comments of the `ToSchema` types are part of the published OpenAPI document.

pub mod attempts;
pub mod audit;
pub mod catalogue;
pub mod chains;
pub mod custody;
pub mod endpoints;
pub mod erasures;
pub mod events;
pub mod keys;
pub mod messages;
pub mod node_status;
pub mod overview;
pub mod paging;
pub mod plugins;
pub mod receipts;
pub mod replay;
pub mod response_budget;
pub mod search;
pub mod sessions;
pub mod sources;
mod statistics;
pub mod tenants;
