//! Random interleavings. [`Simulation`] checks the invariants at every action.

use super::simulation::Simulation;
use crate::{
    delivery::scheduler::LeaseStatus,
    model::{
        endpoint::{Breaker, EndpointSettings, Ordering, Retry},
        outcome::Disposition,
        time::Time,
    },
    policy::ordering::QueueLimits,
};
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};
use std::time::Duration;

const FAILURES: [Disposition; 4] = [
    Disposition::Retry { after: None },
    Disposition::Throttled { after: None },
    Disposition::Terminal,
    Disposition::Deferred,
];

fn generate_settings(random: &mut StdRng, ordering: Ordering) -> EndpointSettings {
    EndpointSettings {
        ordering,
        max_in_flight: random.random_range(1..8),
        rate_limit_per_second: random.random_bool(0.1).then_some(50.0),
        retry: Retry {
            base_seconds: Some(0.2),
            window_seconds: Some(20.0),
            ..Retry::default()
        },
        breaker: Breaker {
            threshold: if random.random_bool(0.7) {
                random.random_range(2..10)
            } else {
                u32::MAX
            },
            probe_seconds: 1.0,
            state: None,
        },
        ..EndpointSettings::default()
    }
}

fn apply_random_step(simulation: &mut Simulation, random: &mut StdRng, failure_rate: f64) {
    let key = random.random_range(0..4);
    match random.random_range(0..1000) {
        0..80 => _ = simulation.publish_locally(key),
        80..90 => _ = simulation.publish_remotely(key, None),
        90..92 => {
            for _ in 0..random.random_range(40..140) {
                simulation.publish_locally(key);
            }
        }
        92..110 => apply_operator_step(simulation, random),
        110..220 => simulation.deliver_notification(0),
        220..230 => {
            // A later local notification overtakes another node's notification.
            if simulation
                .notifications
                .front()
                .is_some_and(|first| first.new_events.is_empty())
            {
                simulation.deliver_notification(1);
            }
        }
        230..400 if !simulation.in_flight.is_empty() => {
            let disposition = if random.random_bool(failure_rate) {
                *FAILURES.choose(random).unwrap()
            } else {
                Disposition::Delivered
            };
            simulation.complete_attempt(
                random.random_range(0..simulation.in_flight.len()),
                disposition,
            );
        }
        400..450 => simulation.advance_commit(),
        450..460 => {
            simulation.now =
                simulation.now + Duration::from_micros(10u64.pow(random.random_range(2..8)))
        }
        _ => _ = simulation.run_action(),
    }
}

fn apply_operator_step(simulation: &mut Simulation, random: &mut StdRng) {
    let Some(event) = simulation.store.events.keys().copied().choose(random) else {
        return;
    };
    match random.random_range(0..7) {
        0 => simulation.stop_event(event),
        1 | 2 => simulation.resend_event(event),
        3 => _ = simulation.publish_remotely(random.random_range(0..4), Some(event)),
        4 => simulation.set_paused(random.random_bool(0.2)),
        5 => {
            simulation.lease = if random.random_bool(0.2) {
                LeaseStatus::LocallyExpired
            } else {
                LeaseStatus::Held
            }
        }
        _ => simulation.revoke_lease(),
    }
}

/// With a healthy receiver, and no further input than the timers that the worker asks for.
fn drain_queue(simulation: &mut Simulation) {
    simulation.lease = LeaseStatus::Held;
    if simulation.store.endpoint.paused {
        simulation.set_paused(false);
    }
    for _ in 0..100_000 {
        let idle = simulation.run_until_idle();
        if !simulation.in_flight.is_empty() {
            simulation.complete_attempt(0, Disposition::Delivered);
        } else if idle.next_wakeup_at == Time::NEVER {
            return;
        } else {
            simulation.now = simulation.now.max(idle.next_wakeup_at);
        }
    }
    panic!("the queue never drains");
}

/// `POSTERN_FUZZ_CASES` makes it a longer run.
fn check_random_histories(ordering: Ordering) {
    let case_count =
        std::env::var("POSTERN_FUZZ_CASES").map_or(150, |count| count.parse().unwrap());
    let mut attempt_count = 0;
    for seed in 0..case_count {
        println!("seed {seed}");
        let mut random = StdRng::seed_from_u64(seed);
        let mut simulation = Simulation::new(generate_settings(&mut random, ordering));
        simulation.stores_preparations = random.random_bool(0.25);
        if random.random() {
            simulation.set_queue_limits(QueueLimits {
                max_entries: random.random_range(1..100),
                max_retries: random.random_range(1..3),
            });
        }
        let failure_rate = *[0.0, 0.02, 0.3, 0.9].choose(&mut random).unwrap();
        for _ in 0..1000 {
            apply_random_step(&mut simulation, &mut random, failure_rate);
        }
        drain_queue(&mut simulation);
        for event in simulation.store.events.values() {
            assert!(
                event.state.is_finished() && !event.is_sendable(),
                "seed {seed} left {event:?}"
            );
        }
        attempt_count += simulation.started.len();
    }
    assert!(
        attempt_count as u64 > 100 * case_count,
        "only {attempt_count} attempts were checked"
    );
}

#[test]
fn strict_ordering_never_overlaps_passes_over_or_strands_an_event() {
    check_random_histories(Ordering::Strict);
}

#[test]
fn keyed_ordering_never_overlaps_passes_over_or_strands_an_event_of_a_key() {
    check_random_histories(Ordering::Keyed);
}

#[test]
fn an_unordered_endpoint_keeps_its_limits_and_strands_no_event() {
    check_random_histories(Ordering::None);
}
