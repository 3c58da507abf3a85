use super::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};

fn build_entry(position: i64, key: i64) -> QueueEntry {
    QueueEntry {
        id: EventId::new(Time(position)),
        position: Position(position),
        ordering_key_hash: OrderingKeyHash(key),
        byte_count: 0,
        window_start: Time::EPOCH,
        due_at: Time::EPOCH,
    }
}

fn select_entries(stored: &[QueueEntry], refill: GroupRefill) -> Vec<QueueEntry> {
    let is_selected = |entry: &&QueueEntry| {
        refill.key.is_none_or(|key| key == entry.ordering_key_hash)
            && entry.position > refill.after
            && entry.position <= refill.through
    };
    let selected = stored.iter().filter(is_selected);
    selected.take(MAX_ENTRIES_PER_KEY).copied().collect()
}

/// Drains a queue of 600 events, with random failures. `stored` represents the store.
fn drain_queue(ordering: Ordering, limits: QueueLimits, seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut stored: Vec<_> = (1..=600)
        .map(|position| build_entry(position, random.random_range(0..9i64).min(3)))
        .collect();
    let mut scheduler = OrderingScheduler::new(ordering, limits);
    let mut cursor = 0;
    let mut in_flight = Vec::new();
    for now in 1..50_000 {
        scheduler.advance_time(Time(now));
        scheduler.evict_retries();
        if let Some(refill) = scheduler.next_group_to_refill(Position(cursor)) {
            scheduler.refill_group(refill.group, select_entries(&stored, refill));
        } else if let Some(next) = scheduler.next_ready_entry()
            && random.random()
        {
            let mut earlier = stored.iter().take_while(|other| other.id != next.id);
            let group = scheduler.get_group_id(&next);
            assert!(
                earlier.all(|other| scheduler.get_group_id(other) != group),
                "seed {seed}"
            );
            assert!(
                !in_flight.contains(&next) && next.due_at <= Time(now),
                "seed {seed}"
            );
            scheduler.mark_in_flight(&next);
            in_flight.push(next);
        } else if scheduler.needs_entries() && cursor < 600 {
            for entry in stored
                .iter()
                .filter(|entry| (cursor + 1..=cursor + 200).contains(&entry.position.0))
            {
                scheduler.push_entry(*entry);
            }
            cursor += 200;
        } else if !in_flight.is_empty() {
            let completed = in_flight.swap_remove(random.random_range(0..in_flight.len()));
            let index = stored.partition_point(|other| other.position < completed.position);
            if random.random_bool(0.1) {
                stored[index].due_at = Time(now + 30);
                scheduler.update_entry(&completed, |entry| *entry = stored[index]);
            } else {
                scheduler.remove_entry(&stored.remove(index));
            }
            scheduler.clear_in_flight(&completed);
        }
    }
    assert!(
        stored.is_empty() && scheduler.is_empty() && scheduler.groups.is_empty(),
        "seed {seed}"
    );
}

#[test]
fn every_event_is_sent_and_none_overtakes_another_in_its_group() {
    let small_limits = QueueLimits {
        max_entries: 20,
        max_retries: 1,
    };
    for seed in 0..5 {
        for ordering in [Ordering::Strict, Ordering::Keyed, Ordering::None] {
            drain_queue(ordering, QueueLimits::default(), seed);
            drain_queue(ordering, small_limits, seed);
        }
    }
}

#[test]
fn any_number_of_groups_in_backoff_leaves_memory_for_the_next() {
    let limits = QueueLimits::default();
    for ordering in [Ordering::Keyed, Ordering::None] {
        let mut scheduler = OrderingScheduler::new(ordering, limits);
        for position in 1..50_000 {
            assert!(scheduler.needs_entries() && !scheduler.is_full());
            scheduler.push_entry(QueueEntry {
                due_at: Time(position),
                ..build_entry(position, position)
            });
            scheduler.evict_retries();
        }
        assert_eq!(scheduler.groups.len(), limits.max_retries);
        let healthy = build_entry(50_000, 0);
        scheduler.push_entry(healthy);
        assert_eq!(scheduler.next_ready_entry(), Some(healthy));
    }
}
