use super::{Receiver, expect_string, wait_until};
use bytes::Bytes;
use http::{HeaderMap, Method};
use serde_json::{Value, json};

/// An HTTP client that authenticates with one API key. Paths are relative to `/api/v2`.
#[derive(Clone)]
pub struct ApiClient {
    pub url: String,
    pub key: String,
    pub tenant: Option<String>,
    pub http: reqwest::Client,
}

#[derive(Debug)]
pub struct ApiResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if `text` cannot be parsed as a `serde_json::Value`.
    pub json: Value,
}

impl ApiResponse {
    /// Sends `request` and reads the whole response.
    pub async fn from_request(request: reqwest::RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = response.text().await?;
        let json = serde_json::from_str(&text).unwrap_or_default();
        Ok(Self {
            status,
            headers,
            text,
            json,
        })
    }

    /// Asserts a 2xx status, and returns the JSON body.
    #[track_caller]
    pub fn expect_success(self) -> Value {
        assert!(
            (200..300).contains(&self.status),
            "{}: {:.2000}",
            self.status,
            self.text
        );
        self.json
    }

    /// Asserts a problem response with `status` and `code`, and returns its `detail`.
    #[track_caller]
    pub fn expect_problem(&self, status: u16, code: &str) -> String {
        assert_eq!(
            (self.status, self.json["code"].as_str()),
            (status, Some(code)),
            "{:.2000}",
            self.text
        );
        assert_eq!(self.headers["content-type"], "application/problem+json");
        expect_string(&self.json["detail"])
    }
}

impl ApiClient {
    pub fn new(url: String, key: &str) -> Self {
        postern::install_tls_provider();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(super::WAIT_TIMEOUT)
            .build()
            .unwrap();
        Self {
            url,
            key: key.into(),
            tenant: None,
            http,
        }
    }

    pub fn build_request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let mut request = self
            .http
            .request(method, format!("{}/api/v2{path}", self.url))
            .bearer_auth(&self.key);
        if let Some(tenant) = &self.tenant {
            request = request.header("postern-tenant", tenant);
        }
        request
    }

    pub async fn send_request(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> ApiResponse {
        ApiResponse::from_request(self.build_request(method, path).body(body.into()))
            .await
            .unwrap()
    }

    pub async fn send_get(&self, path: &str) -> ApiResponse {
        self.send_request(Method::GET, path, "").await
    }

    pub async fn send_delete(&self, path: &str) -> ApiResponse {
        self.send_request(Method::DELETE, path, "").await
    }

    pub async fn send_post(&self, path: &str, body: Value) -> ApiResponse {
        self.send_request(Method::POST, path, body.to_string())
            .await
    }

    pub async fn send_put(&self, path: &str, body: Value) -> ApiResponse {
        self.send_request(Method::PUT, path, body.to_string()).await
    }

    pub async fn send_patch(&self, path: &str, body: Value) -> ApiResponse {
        self.send_request(Method::PATCH, path, body.to_string())
            .await
    }

    /// Reads a route outside `/api/v2`, such as `/metrics`.
    pub async fn get_from_root(&self, path: &str) -> ApiResponse {
        ApiResponse::from_request(
            self.http
                .get(format!("{}{path}", self.url))
                .bearer_auth(&self.key),
        )
        .await
        .unwrap()
    }

    /// Replaces the catalogue, and asserts success.
    pub async fn put_catalogue(&self, catalogue: Value) -> Value {
        self.send_put("/catalogue", catalogue)
            .await
            .expect_success()
    }

    /// Applies `patch` to the receiver's endpoint, asserts success, and returns the endpoint.
    pub async fn update_endpoint(&self, receiver: &Receiver, patch: Value) -> Value {
        self.send_patch(&receiver.get_endpoint_path(""), patch)
            .await
            .expect_success()
    }

    /// Uploads a component from `plugins/dist`.
    pub async fn upload_plugin(&self, name: &str, component_name: &str) -> ApiResponse {
        let path = format!(
            "{}/plugins/dist/{component_name}.wasm",
            env!("CARGO_MANIFEST_DIR")
        );
        self.send_request(
            Method::PUT,
            &format!("/plugins/{name}"),
            std::fs::read(path).unwrap(),
        )
        .await
    }

    /// Returns the rows of every page of a list, oldest first.
    pub async fn list_all(&self, path: &str) -> Value {
        let mut rows = Vec::new();
        let mut cursor = String::new();
        let separator = if path.contains('?') { '&' } else { '?' };
        loop {
            let page = self
                .send_get(&format!("{path}{separator}limit=250{cursor}"))
                .await
                .expect_success();
            rows.extend(page["data"].as_array().unwrap().clone());
            match page["nextCursor"].as_str() {
                Some(next) => cursor = format!("&cursor={next}"),
                None => return rows.into_iter().rev().collect(),
            }
        }
    }

    /// Creates a tenant that may deliver to loopback addresses, and returns a client for it.
    pub async fn create_tenant(&self, slug: &str) -> Self {
        self.send_post(
            "/tenants",
            json!({"slug": slug, "privateDestinations": "tenant"}),
        )
        .await
        .expect_success();
        Self {
            tenant: Some(slug.into()),
            ..self.clone()
        }
    }

    /// Creates an API key with `settings`, and returns a client that uses it.
    pub async fn create_key(&self, settings: Value) -> Self {
        let created = self.send_post("/keys", settings).await.expect_success();
        Self {
            key: expect_string(&created["key"]),
            tenant: None,
            ..self.clone()
        }
    }

    /// Creates an endpoint for a new receiver that responds with 200.
    pub async fn create_receiver(&self, mut settings: Value) -> Receiver {
        let mut receiver = Receiver::start_server().await;
        settings["url"] = receiver.url.clone().into();
        let endpoint = self.send_post("/webhooks", settings).await.expect_success();
        receiver.id = expect_string(&endpoint["id"]);
        receiver.secret = expect_string(&endpoint["secret"]);
        receiver
    }

    /// Publishes a message, and returns the id of its first event.
    pub async fn publish_message(&self, event_type: &str, payload: Value) -> String {
        let message = json!({"type": event_type, "payload": payload});
        let published = self.send_post("/messages", message).await.expect_success();
        expect_string(&published["events"][0]["evtId"])
    }

    pub async fn get_event(&self, id: &str) -> Value {
        self.send_get(&format!("/webhooks/events/{id}"))
            .await
            .expect_success()
    }

    /// Waits until the event's `field` equals `value`, and returns the event.
    pub async fn wait_for_event_field(
        &self,
        id: &str,
        field: &str,
        value: impl Into<Value>,
    ) -> Value {
        let value = value.into();
        wait_until(&format!("{id} to have {field} {value}"), async || {
            let event = self.get_event(id).await;
            (event[field] == value).then_some(event)
        })
        .await
    }

    pub async fn wait_for_event_state(&self, id: &str, state: &str) -> Value {
        self.wait_for_event_field(id, "state", state).await
    }

    /// Returns the attempts of an event, oldest first.
    pub async fn list_attempts(&self, id: &str) -> Value {
        let endpoint_id = expect_string(&self.get_event(id).await["endpointId"]);
        self.list_all(&format!("/webhooks/{endpoint_id}/deliveries?evtId={id}"))
            .await
    }

    /// Waits until all events of the receiver's endpoint are finished, and returns them, oldest
    /// first.
    pub async fn wait_until_drained(&self, receiver: &Receiver) -> Value {
        let path = receiver.get_endpoint_path("/events?bodies=false");
        wait_until("the endpoint's queue to drain", async || {
            let events = self.list_all(&path).await;
            let is_drained = events
                .as_array()
                .unwrap()
                .iter()
                .all(|event| event["waitingFor"].is_null());
            is_drained.then_some(events)
        })
        .await
    }
}
