//! Limits the open connections. At the limit, a new connection replaces the one that has waited
//! longest for its client, so idle connections and stalled uploads cannot lock other clients out.

use futures_util::future::{AbortHandle, AbortRegistration};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A client that has been silent for less than this may be about to send.
const MIN_IDLE_TIME: Duration = Duration::from_secs(1);
const EVICTION_INTERVAL: Duration = Duration::from_millis(50);

pub struct Connections {
    slots: Arc<Semaphore>,
    open: Mutex<HashMap<u64, Arc<Activity>>>,
}

pub struct Activity {
    state: Mutex<State>,
    eviction: AbortHandle,
}

struct State {
    has_request: bool,
    /// Since when it has waited for its client. `None` while the gateway is working on a request.
    waiting_since: Option<Instant>,
}

/// Dropping it frees the connection's slot.
pub struct Slot {
    pub activity: Arc<Activity>,
    id: u64,
    connections: Arc<Connections>,
    _permit: OwnedSemaphorePermit,
}

impl Activity {
    pub fn mark_request_started(&self) {
        *self.state.lock() = State {
            has_request: true,
            waiting_since: None,
        };
    }

    pub fn mark_request_ended(&self) {
        *self.state.lock() = State {
            has_request: false,
            waiting_since: Some(Instant::now()),
        };
    }

    /// A refused body is still read after its request has ended, which must not make the connection
    /// look busy.
    fn mark_body_polled(&self, is_ready: bool) {
        let mut state = self.state.lock();
        if state.has_request {
            state.waiting_since =
                (!is_ready).then(|| state.waiting_since.unwrap_or_else(Instant::now));
        }
    }
}

impl Connections {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            slots: Arc::new(Semaphore::new(limit)),
            open: Mutex::default(),
        })
    }

    /// Waits until a slot is free or can be freed. The registration is aborted when this slot is
    /// evicted.
    pub async fn acquire_slot(self: &Arc<Self>) -> (Slot, AbortRegistration) {
        let permit = loop {
            if self.slots.available_permits() == 0 {
                self.evict_longest_waiting();
            }
            if let Ok(Ok(permit)) =
                tokio::time::timeout(EVICTION_INTERVAL, self.slots.clone().acquire_owned()).await
            {
                break permit;
            }
        };
        let state = Mutex::new(State {
            has_request: false,
            waiting_since: Some(Instant::now()),
        });
        let (eviction, registration) = AbortHandle::new_pair();
        let (id, activity) = (rand::random(), Arc::new(Activity { state, eviction }));
        self.open.lock().insert(id, activity.clone());
        (
            Slot {
                activity,
                id,
                connections: self.clone(),
                _permit: permit,
            },
            registration,
        )
    }

    fn evict_longest_waiting(&self) {
        let open = self.open.lock();
        let waiting = open
            .values()
            .filter_map(|activity| Some((activity.state.lock().waiting_since?, activity)));
        if let Some((since, activity)) = waiting.min_by_key(|(since, _)| *since)
            && since.elapsed() >= MIN_IDLE_TIME
        {
            activity.eviction.abort();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.id);
    }
}

/// A request body that marks its connection as waiting for as long as the client sends nothing.
pub struct ObservedBody {
    pub body: Incoming,
    pub activity: Arc<Activity>,
}

impl Body for ObservedBody {
    type Data = bytes::Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Self::Data>>>> {
        let poll = Pin::new(&mut self.body).poll_frame(context);
        self.activity.mark_body_polled(poll.is_ready());
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
