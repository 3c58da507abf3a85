use super::wait_until;
use axum::{
    Router,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use std::sync::Arc;
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl ReceivedRequest {
    pub fn get_header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub fn get_event_id(&self) -> String {
        self.get_header("webhook-id").into()
    }

    pub fn get_text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

type Handler = Arc<dyn Fn(ReceivedRequest) -> BoxFuture<'static, Response> + Send + Sync>;

#[derive(Default)]
struct ServerState {
    requests: Vec<ReceivedRequest>,
    handler: Option<Handler>,
}

/// A loopback server that records every request before it responds.
pub struct Receiver {
    pub url: String,
    /// The id of its endpoint, if it was created by [`super::ApiClient::create_receiver`].
    pub id: String,
    pub secret: String,
    state: Arc<Mutex<ServerState>>,
    _server: AbortOnDropHandle<()>,
}

impl Receiver {
    pub async fn start_server() -> Self {
        let state = Arc::<Mutex<ServerState>>::default();
        let server_state = state.clone();
        let record_request = async move |headers, body| {
            let request = ReceivedRequest { headers, body };
            server_state.lock().requests.push(request.clone());
            let handler = server_state.lock().handler.clone();
            if let Some(handler) = handler {
                handler(request).await
            } else {
                Response::default()
            }
        };
        let router = Router::new()
            .fallback(record_request)
            .layer(axum::extract::DefaultBodyLimit::disable());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self {
            url,
            id: String::new(),
            secret: String::new(),
            state,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// Returns the API path of its endpoint, followed by `suffix`.
    pub fn get_endpoint_path(&self, suffix: &str) -> String {
        format!("/webhooks/{}{suffix}", self.id)
    }

    pub fn set_handler<F: Future<Output: IntoResponse> + Send + 'static>(
        &self,
        handler: impl Fn(ReceivedRequest) -> F + Send + Sync + 'static,
    ) {
        self.state.lock().handler = Some(Arc::new(move |request| {
            let response = handler(request);
            Box::pin(async { response.await.into_response() })
        }));
    }

    pub fn set_status_handler(
        &self,
        status: impl Fn(&ReceivedRequest) -> u16 + Send + Sync + 'static,
    ) {
        self.set_handler(move |request| {
            std::future::ready(StatusCode::from_u16(status(&request)).unwrap())
        });
    }

    /// Responds with each of `statuses` in order, and then repeats the last one.
    pub fn set_statuses<const N: usize>(&self, statuses: [u16; N]) {
        let remaining_statuses = Mutex::new(statuses.into_iter());
        self.set_status_handler(move |_| {
            remaining_statuses.lock().next().unwrap_or(statuses[N - 1])
        });
    }

    /// Holds each request until the returned semaphore gets a permit or is closed, and then
    /// responds with `status`.
    pub fn hold_requests(&self, status: u16) -> Arc<Semaphore> {
        let gate = Arc::new(Semaphore::new(0));
        let handler_gate = gate.clone();
        self.set_handler(move |_| {
            let handler_gate = handler_gate.clone();
            async move {
                if let Ok(permit) = handler_gate.acquire().await {
                    permit.forget();
                }
                StatusCode::from_u16(status).unwrap()
            }
        });
        gate
    }

    pub fn received_requests(&self) -> Vec<ReceivedRequest> {
        self.state.lock().requests.clone()
    }

    /// Returns the `webhook-id` of each request, in order of arrival.
    pub fn get_event_ids(&self) -> Vec<String> {
        self.state
            .lock()
            .requests
            .iter()
            .map(ReceivedRequest::get_event_id)
            .collect()
    }

    /// Waits for at least `count` requests, and returns all requests received so far.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<ReceivedRequest> {
        wait_until(&format!("{count} requests"), async || {
            (self.state.lock().requests.len() >= count).then_some(())
        })
        .await;
        self.received_requests()
    }

    /// Waits for the `number`th request, counted from 1.
    pub async fn wait_for_nth_request(&self, number: usize) -> ReceivedRequest {
        self.wait_for_requests(number).await.swap_remove(number - 1)
    }
}
