//! Drives a [`WorkerState`] against a [`ModelStore`] in virtual time, and checks the invariants at
//! every action.

use super::model_store::{ModelStore, TENANT};
use crate::{
    delivery::scheduler::*,
    model::{
        attempt::AttemptResult,
        counters::Position,
        endpoint::{EndpointRecord, EndpointSettings, generate_secret},
        event::{Event, EventKind, RequestedAction, StoredState},
        id::EndpointId,
        outcome::{DeliveryOutcome, Disposition},
    },
    policy::ordering::MAX_ENTRIES_PER_KEY,
    store::QueueRange,
    write::{
        AppendedEvent, CommitReply, CommitRequest, CompletedAttempt, Preparation,
        WorkerNotification,
    },
};
use std::collections::{HashSet, VecDeque};

enum Commit {
    Submitted(CommitRequest),
    Applied(CommitReply),
}

pub struct Simulation {
    pub now: Time,
    pub store: ModelStore,
    pub lease: LeaseStatus,
    /// Whether each event's first preparation must be stored, as with a transform.
    pub stores_preparations: bool,
    pub in_flight: Vec<AttemptStart>,
    /// Every attempt that was started, in order.
    pub started: Vec<EventId>,
    /// Not yet given to the worker.
    pub notifications: VecDeque<WorkerNotification>,
    /// Events that no longer hold back later ones, although the store may still have them queued.
    released: HashSet<EventId>,
    prepared: HashSet<EventId>,
    state: WorkerState,
    fence: Fence,
    commit: Option<Commit>,
    claim_budget: ClaimBudget,
    last_other_writer_position: Position,
}

fn build_endpoint(settings: EndpointSettings) -> Arc<Endpoint> {
    let settings = EndpointSettings {
        url: "https://receiver.test".into(),
        ..settings
    };
    Arc::new(
        Endpoint::new(
            EndpointId(1),
            ConfigVersion(1),
            EndpointRecord::new(settings, generate_secret(), Time::EPOCH),
        )
        .unwrap(),
    )
}

impl Simulation {
    pub fn new(settings: EndpointSettings) -> Self {
        let endpoint = build_endpoint(settings);
        Self {
            now: Time(1_000_000_000_000),
            store: ModelStore::new(endpoint.clone()),
            lease: LeaseStatus::Held,
            stores_preparations: false,
            in_flight: Vec::new(),
            started: Vec::new(),
            notifications: VecDeque::new(),
            released: HashSet::new(),
            prepared: HashSet::new(),
            state: WorkerState::new(TENANT, endpoint, Fence(1), Arc::default()),
            fence: Fence(1),
            commit: None,
            claim_budget: ClaimBudget::default(),
            last_other_writer_position: Position::default(),
        }
    }

    /// As this node's group commit does.
    pub fn publish_locally(&mut self, key: i64) -> EventId {
        let event = self.store.record_event(EventKind::Original, key, self.now);
        let is_claimed = self.claim_budget.try_take(0) && event.try_claim(self.fence, self.now);
        let entry = QueueEntry::new(&(&*event).into(), Time::EPOCH);
        let claimed = is_claimed.then(|| self.store.load_event(entry.id));
        let appended = AppendedEvent {
            entry,
            claimed,
            last_other_writer_position: self.last_other_writer_position,
        };
        self.notifications.push_back(WorkerNotification {
            new_events: vec![appended],
            ..WorkerNotification::default()
        });
        entry.id
    }

    /// As another node does. Its notification may arrive after those of later local publishes.
    pub fn publish_remotely(&mut self, key: i64, supersedes: Option<EventId>) -> EventId {
        let event = self.store.record_event(EventKind::Original, key, self.now);
        event.supersedes = supersedes;
        let id = event.id;
        self.last_other_writer_position = self.store.position;
        self.notifications
            .push_back(WorkerNotification::for_queue_read());
        id
    }

    pub fn stop_event(&mut self, id: EventId) {
        self.store
            .events
            .get_mut(&id)
            .unwrap()
            .request_stop(self.now);
        self.released.insert(id);
        self.notifications
            .push_back(WorkerNotification::for_reload());
    }

    pub fn resend_event(&mut self, id: EventId) {
        let policy = self.store.get_retry_policy();
        if self
            .store
            .events
            .get_mut(&id)
            .unwrap()
            .request_resend(None, &policy, self.now)
        {
            self.released.insert(id);
            self.notifications
                .push_back(WorkerNotification::for_reload());
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.store.endpoint = build_endpoint(EndpointSettings {
            paused,
            ..self.store.endpoint.record.settings.clone()
        });
        self.store.config_version.0 += 1;
    }

    /// Drops the worker with its attempts and its unapplied commit, and starts one under a new
    /// lease.
    pub fn revoke_lease(&mut self) {
        self.fence.0 += 1;
        let queue_limits = self.state.queue_limits;
        self.state = WorkerState::new(
            TENANT,
            self.store.endpoint.clone(),
            self.fence,
            Arc::default(),
        );
        self.set_queue_limits(queue_limits);
        self.in_flight.clear();
        self.notifications.clear();
        self.commit = None;
        self.claim_budget = ClaimBudget::default();
    }

    /// They apply from the next reload.
    pub fn set_queue_limits(&mut self, limits: QueueLimits) {
        self.state.queue_limits = limits;
    }

    pub fn count_loaded_entries(&self) -> usize {
        self.state.queue.ordering.count_entries()
    }

    pub fn is_flushing_for_reload(&self) -> bool {
        self.state.is_flushing_for_reload()
    }

    pub fn deliver_notification(&mut self, index: usize) {
        if let Some(notification) = self.notifications.remove(index) {
            self.state
                .handle_input(WorkerInput::Notified(notification), self.now);
        }
    }

    pub fn complete_attempt(&mut self, index: usize, disposition: Disposition) {
        let start = self.in_flight.remove(index);
        let mut outcome = DeliveryOutcome {
            disposition,
            ..DeliveryOutcome::from_success(None)
        };
        if outcome.is_success() {
            self.released.insert(start.loaded.event.id);
        } else {
            outcome.result = AttemptResult::HttpFailure;
        }
        let attempt = CompletedAttempt {
            endpoint_version: None,
            id: start.id,
            is_probe: start.is_probe,
            ..CompletedAttempt::from_preparation_failure(outcome, self.now)
        };
        self.state.handle_input(
            WorkerInput::AttemptCompleted {
                event: start.loaded.event,
                attempt,
            },
            self.now,
        );
    }

    /// Applies the submitted commit, or gives the worker the reply of the applied one.
    pub fn advance_commit(&mut self) {
        match self.commit.take() {
            Some(Commit::Submitted(request)) => {
                self.commit = Some(Commit::Applied(
                    self.store.apply_commit(&request, self.fence, self.now),
                ))
            }
            Some(Commit::Applied(reply)) => self
                .state
                .handle_input(WorkerInput::Committed(reply), self.now),
            None => {}
        }
    }

    /// Performs one action, and returns it if that was to wait.
    pub fn run_action(&mut self) -> Option<IdleState> {
        self.now.0 += 1;
        let endpoint = Some(self.store.endpoint.clone());
        let environment = WorkerInput::EnvironmentRead {
            endpoint,
            config_version: self.store.config_version,
            lease: self.lease,
        };
        self.state.handle_input(environment, self.now);
        match self.state.next_action(CurrentTime {
            steady: self.now,
            earlier: self.now,
        }) {
            WorkerAction::SubmitCommit(request) => self.submit_commit(request),
            WorkerAction::AwaitCommit => {
                assert!(
                    self.commit.is_some(),
                    "the worker awaits a commit that it has not submitted"
                );
                self.advance_commit();
            }
            WorkerAction::StartAttempt(start) => {
                self.check_attempt(&start.loaded.event);
                self.started.push(start.loaded.event.id);
                self.in_flight.push(start);
            }
            WorkerAction::Idle(idle) => {
                self.check_idle(&idle);
                self.claim_budget = idle.claim_budget;
                return Some(idle);
            }
            action => {
                let input = self.compute_result(action);
                self.state.handle_input(input, self.now);
            }
        }
        None
    }

    fn submit_commit(&mut self, request: CommitRequest) {
        assert!(self.commit.is_none(), "the worker has two commits pending");
        if !request.claims.is_empty() {
            self.claim_budget = ClaimBudget::default();
        }
        self.commit = Some(Commit::Submitted(request));
    }

    fn compute_result(&mut self, action: WorkerAction) -> WorkerInput {
        let tenant_position = self.store.position;
        match action {
            WorkerAction::Reload => WorkerInput::Reloaded {
                health: self.store.health.clone(),
                requested: self.store.list_requested(),
                tenant_position,
            },
            WorkerAction::LoadPage { after, limit } => {
                let events = self.store.list_queued(QueueRange {
                    key: None,
                    after,
                    through: tenant_position,
                    limit,
                });
                WorkerInput::PageLoaded {
                    events,
                    tenant_position,
                }
            }
            WorkerAction::LoadGroupPage(refill) => WorkerInput::GroupPageLoaded {
                group: refill.group,
                events: self.store.list_queued(QueueRange {
                    key: refill.key,
                    after: refill.after,
                    through: refill.through,
                    limit: MAX_ENTRIES_PER_KEY,
                }),
            },
            WorkerAction::Prepare(PrepareRequest { loaded, .. }) => {
                let event = loaded.event.id;
                let result = if self.stores_preparations && self.prepared.insert(event) {
                    PrepareResult::MustStore {
                        loaded,
                        preparation: Preparation {
                            shape: None,
                            bodies: Vec::new(),
                            attempt: None,
                        },
                    }
                } else {
                    PrepareResult::Ready {
                        stored_attempt: None,
                    }
                };
                WorkerInput::Prepared { event, result }
            }
            WorkerAction::RecordProbe => {
                self.notifications
                    .push_back(WorkerNotification::for_reload());
                WorkerInput::ProbeRecorded(self.store.record_event(EventKind::Test, 0, self.now).id)
            }
            _ => panic!("the simulation's configuration is never stale"),
        }
    }

    /// Runs until nothing but an attempt's result or the passing of time could cause another
    /// action.
    pub fn run_until_idle(&mut self) -> IdleState {
        for _ in 0..100_000 {
            while !self.notifications.is_empty() {
                self.deliver_notification(0);
            }
            match self.run_action() {
                Some(idle) if self.commit.is_none() => return idle,
                Some(_) => self.advance_commit(),
                None => {}
            }
        }
        panic!("the worker never becomes idle");
    }

    fn is_in_same_group(&self, event: &Event, other: &Event) -> bool {
        other.kind != EventKind::Test
            && match self.store.endpoint.ordering {
                Ordering::Strict => true,
                Ordering::Keyed => other.ordering_key_hash == event.ordering_key_hash,
                Ordering::None => other.id == event.id,
            }
    }

    fn check_attempt(&self, event: &Event) {
        assert_eq!(
            self.lease,
            LeaseStatus::Held,
            "an attempt started without a lease"
        );
        assert_eq!(
            self.store.events[&event.id].claim,
            Some(self.fence),
            "an event was sent without a claim"
        );
        if event.kind == EventKind::Test {
            return;
        }
        let endpoint = &self.store.endpoint;
        assert!(
            !endpoint.paused,
            "an attempt started while the endpoint was paused"
        );
        let in_flight = || {
            self.in_flight
                .iter()
                .map(|start| &start.loaded.event)
                .filter(|other| other.kind != EventKind::Test)
        };
        assert!(
            in_flight().count() < endpoint.max_in_flight,
            "more than `maxInFlight` attempts are in flight"
        );
        assert!(
            !in_flight().any(|other| self.is_in_same_group(event, other)),
            "two attempts of one group overlap"
        );

        let is_waiting = |other: &Event| {
            other.state == StoredState::Queued && !self.released.contains(&other.id)
        };
        if let Some(cause) = event.supersedes {
            assert!(
                !is_waiting(&self.store.events[&cause]),
                "a retraction overtook its cause"
            );
        }
        if event.requested_action != RequestedAction::Send && !self.released.contains(&event.id) {
            let mut earlier = self.store.events.range(..event.id).map(|(_, other)| other);
            assert!(
                !earlier.any(|other| is_waiting(other) && self.is_in_same_group(event, other)),
                "an event was passed over"
            );
        }
    }

    fn check_idle(&self, idle: &IdleState) {
        let expects_input =
            !self.in_flight.is_empty() || self.commit.is_some() || !self.notifications.is_empty();
        if !expects_input
            && !self.store.endpoint.paused
            && self.store.events.values().any(Event::is_sendable)
        {
            assert_ne!(
                idle.next_wakeup_at,
                Time::NEVER,
                "an event was left with nothing scheduled"
            );
            let mut claims = self.store.events.values().filter_map(|event| event.claim);
            let is_lease_lost = self.lease == LeaseStatus::DrainingOrNotHeld
                || claims.any(|fence| fence > self.fence);
            assert!(
                idle.retirement == Retirement::NotAllowed || is_lease_lost,
                "a worker with work may retire"
            );
        }
    }
}
