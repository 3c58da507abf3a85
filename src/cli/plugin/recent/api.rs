//! Reads the catalogue, endpoints, messages and events that a dry run needs.

use crate::{
    cli::client::{Client, MAX_PAGE_SIZE},
    model::{catalogue::Catalogue, counters::CatalogueVersion, message::Lifecycle},
};
use anyhow::{Result, anyhow};
use http::Method;
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;

/// Bounds the search for a family whose messages are rare.
const MAX_EXCLUDED_ROWS: usize = 50_000;

/// A message without its payload, which is read as text so that its numbers are not rounded.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredMessage {
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub version: u32,
    pub lifecycle: Lifecycle,
    pub source_id: Option<String>,
    pub created_at: String,
    #[serde(rename = "erased")]
    pub is_erased: bool,
    #[serde(default)]
    pub events: Vec<Value>,
}

/// Returns the member `key` of `object`, or an empty string if it is missing or not a string.
pub fn get_string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

pub async fn fetch_text(client: &Client, path: &[&str], query: &[(&str, &str)]) -> Result<String> {
    let request = client.build_request(Method::GET, path).query(query);
    let response = client.send_request(request).await?;
    Ok(String::from_utf8(response.body.into())?)
}

pub async fn fetch_catalogue(client: &Client) -> Result<Catalogue> {
    let document = serde_json::from_str(&fetch_text(client, &["catalogue"], &[]).await?)?;
    Catalogue::from_stored(document, CatalogueVersion::default(), Vec::new()).map_err(|_| {
        anyhow!("this version cannot read the gateway's catalogue: use the gateway's version")
    })
}

/// Returns the thin endpoints by id.
pub async fn fetch_thin_endpoints(client: &Client) -> Result<HashMap<String, Value>> {
    let mut endpoints = HashMap::new();
    for endpoint in list_matching_rows(client, "webhooks", &[], usize::MAX, |_| true).await? {
        if endpoint["defaultPayloadShape"] != "fat" {
            endpoints.insert(get_string(&endpoint, "id").to_owned(), endpoint);
        }
    }
    Ok(endpoints)
}

/// Returns the newest `max_count` rows of `collection` for which `is_included` returns true.
pub async fn list_matching_rows(
    client: &Client,
    collection: &str,
    filters: &[(&str, &str)],
    max_count: usize,
    is_included: impl Fn(&Value) -> bool,
) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    let mut cursor: Option<String> = None;
    let mut excluded_count = 0;
    loop {
        // Once a row has been excluded, the number of rows still to read is unknown.
        let page_size = if excluded_count == 0 {
            MAX_PAGE_SIZE.min(max_count - rows.len())
        } else {
            MAX_PAGE_SIZE
        };
        let limit = page_size.to_string();
        let mut query = filters.to_vec();
        query.push(("limit", &limit));
        if let Some(cursor) = &cursor {
            query.push(("cursor", cursor));
        }

        let page: Value = serde_json::from_str(&fetch_text(client, &[collection], &query).await?)?;
        for row in page["data"].as_array().into_iter().flatten() {
            if !is_included(row) {
                excluded_count += 1;
            } else if rows.len() < max_count {
                rows.push(row.clone());
            }
        }

        cursor = page["nextCursor"].as_str().map(String::from);
        if cursor.is_none() || rows.len() >= max_count {
            return Ok(rows);
        }
        if excluded_count >= MAX_EXCLUDED_ROWS {
            println!(
                "stopped after {excluded_count} {collection} of other types; \
                 --type finds older ones"
            );
            return Ok(rows);
        }
    }
}
