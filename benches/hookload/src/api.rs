//! An HTTP client for every gateway request other than the generated load.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use hyper::Method;
use reqwest::RequestBuilder;
use serde::Serialize;
use serde_json::Value;
use std::{net::SocketAddr, time::Duration};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct ApiClient {
    pub address: SocketAddr,
    pub bearer_token: String,
    tenant_slug: Option<String>,
    http_client: reqwest::Client,
}

impl ApiClient {
    pub fn new(url: &str, bearer_token: String) -> Result<Self> {
        let address: SocketAddr = url
            .strip_prefix("http://")
            .and_then(|authority| authority.trim_end_matches('/').parse().ok())
            .context("--url must have the form http://IP:PORT, such as http://127.0.0.1:8080")?;
        ensure!(
            address.ip().is_loopback(),
            "--url must be a loopback address, because the sink listens on loopback; got {address}"
        );
        let http_client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT)
            .build()?;
        Ok(Self {
            address,
            bearer_token,
            tenant_slug: None,
            http_client,
        })
    }

    pub fn with_tenant(&self, slug: &str) -> Self {
        Self {
            tenant_slug: Some(slug.into()),
            ..self.clone()
        }
    }

    pub fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("http://{}{path}", self.address);
        let request = self
            .http_client
            .request(method, url)
            .bearer_auth(&self.bearer_token);
        match &self.tenant_slug {
            Some(slug) => request.header("postern-tenant", slug),
            None => request,
        }
    }

    pub async fn get_json(&self, path: &str) -> Result<Value> {
        fetch_json(self.build_request(Method::GET, path)).await
    }

    pub async fn post_json(&self, path: &str, body: impl Serialize) -> Result<Value> {
        fetch_json(self.build_request(Method::POST, path).json(&body)).await
    }

    pub async fn put_json(&self, path: &str, body: Value) -> Result<Value> {
        fetch_json(self.build_request(Method::PUT, path).json(&body)).await
    }

    pub async fn patch_json(&self, path: &str, body: Value) -> Result<Value> {
        fetch_json(self.build_request(Method::PATCH, path).json(&body)).await
    }

    /// Returns the id of the new resource.
    pub async fn create_resource(&self, path: &str, body: Value) -> Result<String> {
        let response = self.post_json(path, body).await?;
        let id = response["id"]
            .as_str()
            .with_context(|| format!("the response to POST {path} has no `id`"))?;
        Ok(id.into())
    }
}

/// Like [`fetch_body`], but parses the body. Returns `Value::Null` if it is not JSON.
pub async fn fetch_json(request: RequestBuilder) -> Result<Value> {
    let body = fetch_body(request).await?;
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}

/// Sends `request` and returns the response body. A status other than 2xx is an error.
pub async fn fetch_body(request: RequestBuilder) -> Result<Bytes> {
    let response = request.send().await?;
    let status = response.status();
    let path = response.url().path().to_owned();
    let body = response.bytes().await?;
    ensure!(
        status.is_success(),
        "{path} returned status {status}: {:.400}",
        String::from_utf8_lossy(&body)
    );
    Ok(body)
}
