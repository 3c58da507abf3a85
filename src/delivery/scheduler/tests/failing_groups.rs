//! More failing keys or events than a worker keeps loaded.

use super::simulation::Simulation;
use crate::{
    model::{
        endpoint::{Breaker, EndpointSettings, Ordering, Retry},
        event::StoredState,
        id::EventId,
        outcome::Disposition,
        time::Time,
    },
    policy::ordering::QueueLimits,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{collections::HashSet, time::Duration};

const RETRY: Disposition = Disposition::Retry { after: None };
const HEALTHY_KEY: i64 = -1;
const LIMITS: QueueLimits = QueueLimits {
    max_entries: 8,
    max_retries: 4,
};

/// Returns with the first event of each of `key_count` keys in backoff.
fn start_with_failing_keys(
    ordering: Ordering,
    max_in_flight: usize,
    key_count: i64,
) -> (Simulation, Vec<EventId>) {
    let mut simulation = Simulation::new(EndpointSettings {
        ordering,
        max_in_flight,
        retry: Retry {
            base_seconds: Some(1.0),
            ..Retry::default()
        },
        breaker: Breaker {
            threshold: u32::MAX,
            ..Breaker::default()
        },
        ..EndpointSettings::default()
    });
    simulation.set_queue_limits(LIMITS);
    let ids = Vec::from_iter((0..key_count).map(|key| simulation.publish_locally(key)));
    simulation.run_until_idle();
    while !simulation.in_flight.is_empty() {
        simulation.complete_attempt(0, RETRY);
        simulation.run_until_idle();
    }
    assert_eq!(simulation.started, ids);
    assert_eq!(simulation.count_loaded_entries(), LIMITS.max_retries);
    (simulation, ids)
}

/// Completes the oldest attempt so much later that every other retry is due.
fn fail_oldest_attempt(simulation: &mut Simulation) {
    simulation.now = simulation.now + Duration::from_secs(100);
    if !simulation.in_flight.is_empty() {
        simulation.complete_attempt(0, RETRY);
    }
    simulation.run_until_idle();
}

fn check_failing_keys(ordering: Ordering, seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let key_count = random.random_range(20..60);
    let max_in_flight = random.random_range(1..6);
    let (mut simulation, failing) = start_with_failing_keys(ordering, max_in_flight, key_count);
    simulation.started.clear();
    for _ in 0..2 * key_count {
        if ordering == Ordering::Keyed {
            simulation.publish_locally(random.random_range(0..key_count));
        }
        if random.random_bool(0.1) {
            simulation.revoke_lease();
        }
        fail_oldest_attempt(&mut simulation);
        let healthy = simulation.publish_locally(HEALTHY_KEY);
        let find_attempt = |simulation: &Simulation| {
            let mut attempts = simulation.in_flight.iter();
            attempts.position(|start| start.loaded.event.id == healthy)
        };
        // It waits for one attempt at most, and a second if a retry has the next turn.
        for _ in 0..2 {
            if find_attempt(&simulation).is_none() {
                fail_oldest_attempt(&mut simulation);
            }
        }
        let index = find_attempt(&simulation).expect("retries have starved a healthy key");
        simulation.complete_attempt(index, Disposition::Delivered);
        simulation.run_until_idle();
        assert!(simulation.count_loaded_entries() <= LIMITS.max_retries + max_in_flight);
    }
    let retried = HashSet::<_>::from_iter(&simulation.started);
    assert!(
        failing.iter().all(|id| retried.contains(id)),
        "a retry was starved"
    );

    loop {
        let idle = simulation.run_until_idle();
        if !simulation.in_flight.is_empty() {
            simulation.complete_attempt(0, Disposition::Delivered);
        } else if idle.next_wakeup_at == Time::NEVER {
            break;
        } else {
            simulation.now = simulation.now.max(idle.next_wakeup_at);
        }
    }
    let mut events = simulation.store.events.values();
    assert!(events.all(|event| event.state == StoredState::Delivered));
}

#[test]
fn failing_keys_that_are_always_due_starve_neither_a_healthy_key_nor_each_other() {
    for seed in 0..10 {
        println!("seed {seed}");
        check_failing_keys(Ordering::Keyed, seed);
        check_failing_keys(Ordering::None, seed);
    }
}

#[test]
fn an_evicted_retry_starts_at_its_due_time() {
    for ordering in [Ordering::Keyed, Ordering::None] {
        let (mut simulation, ids) = start_with_failing_keys(ordering, 4, 20);
        for id in ids {
            let due_at = simulation.store.events[&id].due_at.unwrap();
            while !simulation
                .in_flight
                .iter()
                .any(|start| start.loaded.event.id == id)
            {
                let idle = simulation.run_until_idle();
                if simulation.in_flight.is_empty() {
                    assert!(idle.next_wakeup_at <= due_at);
                    simulation.now = simulation.now.max(idle.next_wakeup_at);
                }
            }
            assert!(simulation.in_flight[0].started_at >= due_at);
            simulation.complete_attempt(0, Disposition::Delivered);
        }
    }
}

#[test]
fn a_successful_resend_of_an_evicted_retry_unblocks_its_key() {
    let (mut simulation, ids) = start_with_failing_keys(Ordering::Keyed, 4, 20);
    let next = simulation.publish_locally(19);
    simulation.resend_event(ids[19]);
    simulation.run_until_idle();
    simulation.complete_attempt(0, Disposition::Delivered);
    simulation.run_until_idle();
    assert_eq!(simulation.started[20..], [ids[19], next]);
}
