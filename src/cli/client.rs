//! The HTTP client for the gateway's API.

use crate::{auth::ADMIN_KEY_FILE, platform::files};
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{Method, header};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use std::{fmt, path::PathBuf, time::Duration};
use url::Url;

/// The largest `limit` that a list route accepts.
pub const MAX_PAGE_SIZE: usize = 250;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_DATA_DIRECTORY: &str = "postern-data";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    /// The gateway
    #[arg(
        long = "server",
        env = "POSTERN_URL",
        default_value = "http://127.0.0.1:8420",
        global = true,
        value_name = "URL"
    )]
    pub server: Url,
    /// An API key [default: the admin key in the data folder, for a gateway on this machine]
    #[arg(
        long = "key",
        env = "POSTERN_KEY",
        hide_env_values = true,
        global = true,
        value_name = "KEY"
    )]
    pub api_key: Option<String>,
    /// The tenant in which the admin key acts
    #[arg(
        long = "tenant",
        env = "POSTERN_TENANT",
        global = true,
        value_name = "SLUG"
    )]
    pub acting_tenant: Option<String>,
}

impl ConnectionArgs {
    pub fn build_client(&self) -> Result<Client> {
        let api_key = self
            .find_api_key()
            .context("no API key: set POSTERN_KEY, or pass --key")?;
        let mut client = self.build_anonymous_client()?;
        client.api_key = api_key.trim().into();
        Ok(client)
    }

    /// Builds a client without an API key, for [`Client::build_public_request`].
    pub fn build_anonymous_client(&self) -> Result<Client> {
        ensure!(
            matches!(self.server.scheme(), "http" | "https"),
            "the gateway's URL (--server or POSTERN_URL) must start with http:// or https://"
        );
        let mut builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if self.is_loopback() {
            builder = builder.no_proxy();
        }
        // Plain HTTP needs no trust store, and the machine may have none.
        if self.server.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        Ok(Client {
            http: builder.build()?,
            connection: self.clone(),
            api_key: String::new(),
        })
    }

    fn is_loopback(&self) -> bool {
        matches!(
            self.server.host_str(),
            Some("127.0.0.1" | "localhost" | "[::1]")
        )
    }

    /// Returns `--key` or, only for a loopback server, the admin key in the data directory.
    fn find_api_key(&self) -> Option<String> {
        if let Some(api_key) = &self.api_key
            && !api_key.trim().is_empty()
        {
            return Some(api_key.clone());
        }
        if !self.is_loopback() {
            return None;
        }
        let data_directory =
            std::env::var_os("POSTERN_DATA_DIR").unwrap_or_else(|| DEFAULT_DATA_DIRECTORY.into());
        files::read_text(&PathBuf::from(data_directory).join(ADMIN_KEY_FILE)).ok()
    }
}

/// A response whose status is not 2xx.
#[derive(Debug)]
pub struct ApiError {
    pub status: u16,
    /// The problem document, or null if the body is not JSON.
    pub problem: Value,
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let detail = self.problem["detail"]
            .as_str()
            .unwrap_or("the response is not a Postern problem document");
        let code = self.problem["code"].as_str().unwrap_or("-");
        write!(formatter, "{detail} ({} {code})", self.status)
    }
}

impl std::error::Error for ApiError {}

/// A response whose status is 2xx.
pub struct ApiResponse {
    /// Not parsed, so that long numbers are not rounded.
    pub body: Bytes,
    pub etag: Option<String>,
}

impl ApiResponse {
    /// Returns the body, which must be JSON or empty.
    pub fn to_json_text(&self) -> Result<String> {
        if let Ok(text) = str::from_utf8(&self.body)
            && (text.is_empty() || serde_json::from_str::<&RawValue>(text).is_ok())
        {
            return Ok(text.to_owned());
        }
        bail!("the response is not JSON: is POSTERN_URL a Postern gateway?")
    }
}

/// The first rows of a list, each as JSON text.
pub struct RowList {
    pub rows: Vec<String>,
    pub has_more: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    data: Vec<Box<RawValue>>,
    next_cursor: Option<String>,
}

pub struct Client {
    http: reqwest::Client,
    connection: ConnectionArgs,
    api_key: String,
}

impl Client {
    fn build_url(&self, path: &[&str]) -> Url {
        let mut url = self.connection.server.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    /// Builds an unauthenticated GET request for a route outside `/api/v2`.
    pub fn build_public_request(&self, path: &[&str]) -> RequestBuilder {
        self.http.get(self.build_url(path))
    }

    /// `path` holds the segments after `/api/v2`; each is percent-encoded.
    pub fn build_request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let url = self.build_url(&[&["api", "v2"], path].concat());
        let mut request = self.http.request(method, url).bearer_auth(&self.api_key);
        if let Some(tenant) = &self.connection.acting_tenant {
            request = request.header("postern-tenant", tenant);
        }
        request
    }

    /// Reads the `ETag` of the resource at `path[..2]` and builds a request with it in `If-Match`,
    /// so that the write fails if another client changes the resource in between.
    pub async fn build_conditional_request(
        &self,
        method: Method,
        path: &[&str],
    ) -> Result<RequestBuilder> {
        let read_request = self.build_request(Method::GET, &path[..2]);
        let etag = match self.send_request(read_request).await {
            Ok(response) => response.etag,
            // A key with only the `consent` scope may write but not read.
            Err(error) if matches!(error.downcast_ref(), Some(ApiError { status: 403, .. })) => {
                None
            }
            Err(error) => return Err(error),
        };
        let mut request = self.build_request(method, path);
        if let Some(etag) = etag {
            request = request.header(header::IF_MATCH, etag);
        }
        Ok(request)
    }

    /// Fails with an [`ApiError`] if the status is not 2xx.
    pub async fn send_request(&self, request: RequestBuilder) -> Result<ApiResponse> {
        let response = request
            .send()
            .await
            .map_err(reqwest::Error::without_url)
            .with_context(|| {
                let origin = self.connection.server.origin().ascii_serialization();
                format!(
                    "cannot reach the gateway at {origin}: is it running, \
                     and is POSTERN_URL correct?"
                )
            })?;
        let status = response.status();
        let etag = response
            .headers()
            .get(header::ETAG)
            .and_then(|value| value.to_str().ok())
            .map(String::from);
        let body = response
            .bytes()
            .await
            .map_err(reqwest::Error::without_url)?;
        if !status.is_success() {
            let problem = serde_json::from_slice(&body).unwrap_or_default();
            return Err(ApiError {
                status: status.as_u16(),
                problem,
            }
            .into());
        }
        Ok(ApiResponse { body, etag })
    }

    /// Sends `request` and returns the response body as JSON text.
    pub async fn fetch_json(&self, request: RequestBuilder) -> Result<String> {
        self.send_request(request).await?.to_json_text()
    }

    pub async fn get_json(&self, path: &[&str]) -> Result<String> {
        self.fetch_json(self.build_request(Method::GET, path)).await
    }

    pub async fn post_json(&self, path: &[&str], body: &Value) -> Result<String> {
        self.fetch_json(self.build_request(Method::POST, path).json(body))
            .await
    }

    /// Follows the cursor of the list at `path` for up to `limit` rows.
    pub async fn list_rows(&self, path: &[&str], filters: &Value, limit: usize) -> Result<RowList> {
        let mut rows = Vec::new();
        let mut cursor = None;
        loop {
            let page_size = MAX_PAGE_SIZE.min(limit - rows.len());
            let request = self
                .build_request(Method::GET, path)
                .query(filters)
                .query(&[("limit", page_size)])
                .query(&[("cursor", &cursor)]);
            let page: Page = serde_json::from_str(&self.fetch_json(request).await?)?;
            rows.extend(page.data.iter().map(|row| row.get().to_owned()));
            cursor = page.next_cursor;
            if cursor.is_none() || rows.len() >= limit {
                return Ok(RowList {
                    rows,
                    has_more: cursor.is_some(),
                });
            }
        }
    }
}
