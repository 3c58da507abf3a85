//! One rule in each test.

use super::simulation::Simulation;
use crate::{
    delivery::scheduler::{LeaseStatus, Retirement},
    model::{
        counters::Fence,
        endpoint::{Breaker, EndpointSettings, Ordering},
        event::StoredState,
        id::EventId,
        outcome::Disposition,
    },
};
use std::time::Duration;

const RETRY: Disposition = Disposition::Retry { after: None };

fn start_with_events<const N: usize>(
    settings: EndpointSettings,
    keys: [i64; N],
) -> (Simulation, [EventId; N]) {
    let mut simulation = Simulation::new(settings);
    let ids = keys.map(|key| simulation.publish_locally(key));
    simulation.run_until_idle();
    (simulation, ids)
}

fn with_ordering(ordering: Ordering) -> EndpointSettings {
    EndpointSettings {
        ordering,
        ..EndpointSettings::default()
    }
}

#[test]
fn each_ordering_starts_its_own_events_before_and_after_a_failure() {
    // The indexes of the events that are started at first, and of those that the first one's result
    // adds.
    let table: [(Ordering, Disposition, &[usize], &[usize]); 7] = [
        (Ordering::Strict, Disposition::Delivered, &[0], &[1]),
        (Ordering::Strict, RETRY, &[0], &[]),
        (Ordering::Strict, Disposition::Terminal, &[0], &[1]),
        (Ordering::Keyed, Disposition::Delivered, &[0, 2], &[1]),
        (Ordering::Keyed, RETRY, &[0, 2], &[]),
        (Ordering::Keyed, Disposition::Terminal, &[0, 2], &[1]),
        (Ordering::None, RETRY, &[0, 1, 2], &[]),
    ];
    for (ordering, disposition, first, later) in table {
        let (mut simulation, ids) = start_with_events(with_ordering(ordering), [1, 1, 2]);
        assert_eq!(
            simulation.started,
            Vec::from_iter(first.iter().map(|index| ids[*index])),
            "{ordering:?}"
        );
        simulation.started.clear();
        simulation.complete_attempt(0, disposition);
        simulation.run_until_idle();
        assert_eq!(
            simulation.started,
            Vec::from_iter(later.iter().map(|index| ids[*index])),
            "{ordering:?} {disposition:?}"
        );
    }
}

#[test]
fn a_failed_event_is_retried_at_its_stored_due_time_and_holds_no_claim_meanwhile() {
    let (mut simulation, [first, _]) = start_with_events(EndpointSettings::default(), [0, 0]);
    simulation.complete_attempt(0, RETRY);
    let idle = simulation.run_until_idle();
    assert_eq!(
        Some(idle.next_wakeup_at),
        simulation.store.events[&first].due_at
    );
    assert_eq!(idle.claim_budget.event_count, 0);
    assert!(
        simulation
            .store
            .events
            .values()
            .all(|event| event.claim.is_none())
    );

    simulation.now = idle.next_wakeup_at;
    simulation.run_until_idle();
    assert_eq!(simulation.started, [first, first]);
}

#[test]
fn an_idle_worker_lets_the_publish_claim_its_next_event() {
    let (mut simulation, []) = start_with_events(EndpointSettings::default(), []);
    assert_eq!(
        simulation.run_until_idle().retirement,
        Retirement::AfterIdleTimeout
    );
    let id = simulation.publish_locally(0);
    assert_eq!(simulation.store.events[&id].claim, Some(Fence(1)));
    simulation.run_until_idle();
    assert_eq!(simulation.started, [id]);
}

#[test]
fn a_local_publish_waits_for_an_earlier_one_of_another_node() {
    let (mut simulation, []) = start_with_events(EndpointSettings::default(), []);
    let remote = simulation.publish_remotely(0, None);
    simulation.notifications.clear();
    simulation.publish_locally(0);
    simulation.run_until_idle();
    assert_eq!(simulation.started, [remote]);
}

#[test]
fn a_retraction_waits_for_its_cause_even_without_ordering() {
    let (mut simulation, [cause]) = start_with_events(with_ordering(Ordering::None), [0]);
    let retraction = simulation.publish_remotely(0, Some(cause));
    simulation.run_until_idle();
    assert_eq!(simulation.started, [cause]);
    simulation.complete_attempt(0, Disposition::Delivered);
    simulation.run_until_idle();
    assert_eq!(simulation.started, [cause, retraction]);
}

#[test]
fn an_open_breaker_allows_one_probe_for_each_interval() {
    let breaker = Breaker {
        threshold: 1,
        probe_seconds: 5.0,
        state: None,
    };
    let (mut simulation, [first]) = start_with_events(
        EndpointSettings {
            breaker,
            ..with_ordering(Ordering::None)
        },
        [0],
    );
    simulation.complete_attempt(0, RETRY);
    simulation.run_until_idle();
    simulation.publish_locally(0);
    let idle = simulation.run_until_idle();
    assert_eq!(simulation.started, [first]);
    assert!(idle.next_wakeup_at <= simulation.now + Duration::from_secs(5));

    simulation.now = idle.next_wakeup_at;
    simulation.run_until_idle();
    assert_eq!(simulation.started, [first, first]);
    assert!(simulation.in_flight[0].is_probe);
}

#[test]
fn a_worker_without_its_lease_records_its_attempt_and_starts_no_other() {
    for (lease, expected) in [
        (LeaseStatus::DrainingOrNotHeld, Retirement::Immediate),
        (LeaseStatus::LocallyExpired, Retirement::NotAllowed),
    ] {
        let (mut simulation, [first, _]) = start_with_events(EndpointSettings::default(), [0, 0]);
        simulation.lease = lease;
        assert_eq!(
            simulation.run_until_idle().retirement,
            Retirement::NotAllowed
        );
        simulation.complete_attempt(0, Disposition::Delivered);
        assert_eq!(simulation.run_until_idle().retirement, expected);
        assert_eq!(simulation.started, [first]);
        assert_eq!(
            simulation.store.events[&first].state,
            StoredState::Delivered
        );
    }
}

#[test]
fn a_worker_that_meets_a_higher_fence_stops_whatever_its_lease_says() {
    let (mut simulation, [first, second, _]) =
        start_with_events(EndpointSettings::default(), [0, 0, 0]);
    simulation.store.events.get_mut(&second).unwrap().claim = Some(Fence(2));
    simulation.complete_attempt(0, Disposition::Delivered);
    while simulation
        .run_action()
        .is_none_or(|idle| idle.retirement != Retirement::Immediate)
    {
        simulation.advance_commit();
        assert_eq!(simulation.started, [first]);
    }
}

#[test]
fn results_are_withheld_only_during_the_commit_before_a_reload() {
    let (mut simulation, [_, _, last]) = start_with_events(with_ordering(Ordering::None), [0; 3]);
    simulation.complete_attempt(0, Disposition::Delivered);
    simulation.stop_event(last);
    simulation.deliver_notification(0);
    // The commit is submitted, applied and acknowledged, and then the worker reloads.
    for expected in [true, true, true, false] {
        simulation.run_action();
        assert_eq!(simulation.is_flushing_for_reload(), expected);
    }
}
