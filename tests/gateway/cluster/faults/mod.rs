//! Seeded faults against real processes under load. `docs/operations.md` lists the settings of a
//! long run. The seed determines the faults and their targets, but not their interleaving with the
//! load.

mod delivery_log;
mod deployment;
mod load;

pub use deployment::find_libfaketime;

use crate::{harness::*, statistics::assert_overview_matches_rows};
use delivery_log::{DeliveryLog, ENDPOINT_COUNT, KEYED_ENDPOINT, SECRET};
use deployment::{Deployment, Fault, Fault::*};
use load::LoadGenerator;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::json;
use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{net::TcpListener, task::JoinSet};

const PUBLISHER_COUNT: usize = 4;

fn read_setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    let name = format!("POSTERN_FAULT_{name}");
    std::env::var(&name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

/// Waits until `is_done`. On a timeout, reports the undelivered messages below `released_count`.
async fn wait_for_delivery_log(
    load: &LoadGenerator,
    tasks: &mut JoinSet<()>,
    released_count: usize,
    is_done: impl Fn(&DeliveryLog) -> bool,
) {
    let mut last_delivered_count = 0;
    let mut last_progress_at = Instant::now();
    while !is_done(&load.delivery_log.lock()) {
        assert!(tasks.try_join_next().is_none(), "a publisher failed");
        let delivered = load.delivery_log.lock().count_delivered();
        if delivered > last_delivered_count {
            last_delivered_count = delivered;
            last_progress_at = Instant::now();
        }
        assert!(
            last_progress_at.elapsed() < WAIT_TIMEOUT,
            "lost or stuck: messages {:?}",
            load.delivery_log.lock().list_missing(released_count)
        );
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Starts the receiver as one of `tasks`, and returns its address.
async fn start_receiver(load: &LoadGenerator, tasks: &mut JoinSet<()>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let router = delivery_log::build_receiver_router(load.delivery_log.clone());
    tasks.spawn(async { axum::serve(listener, router).await.unwrap() });
    address
}

/// Returns the ids of the new endpoints.
async fn create_endpoints(api: &ApiClient, address: SocketAddr) -> Vec<String> {
    let mut endpoint_ids = Vec::new();
    for endpoint_index in 0..ENDPOINT_COUNT {
        let endpoint = json!({
            "url": format!("http://{address}/{endpoint_index}"),
            "consumer": format!("c{endpoint_index}"),
            "secret": SECRET,
            "ordering": if endpoint_index == KEYED_ENDPOINT { "keyed" } else { "strict" },
            "retry": {"baseSeconds": 0.1},
        });
        endpoint_ids.push(expect_string(
            &api.send_post("/webhooks", endpoint).await.expect_success()["id"],
        ));
    }
    endpoint_ids
}

async fn wait_until_all_delivered(api: &ApiClient, endpoint_ids: &[String]) {
    for endpoint_id in endpoint_ids {
        for state in ["pending", "retry_scheduled", "dead_letter"] {
            let path = format!("/webhooks/{endpoint_id}/events?state={state}&limit=1");
            wait_until(&path, async || {
                (api.send_get(&path).await.json["data"] == json!([])).then_some(())
            })
            .await;
        }
    }
}

/// Checks every node's overview against the stored attempts and events.
async fn check_statistics(deployment: &Deployment, message_count: usize) {
    for node in &deployment.nodes {
        let overview = assert_overview_matches_rows(node).await;
        assert_eq!([&overview["backlog"], &overview["deadLetters"]], [0, 0]);
        let succeeded_count = overview["total"]["succeeded"].as_u64().unwrap();
        assert!(succeeded_count >= message_count as u64, "{overview}");
    }
}

/// Checks the order and the overlaps of all deliveries, and returns a summary for the report.
fn check_deliveries(
    deployment: &Deployment,
    delivery_log: &mut DeliveryLog,
    freeze_count: usize,
) -> String {
    let lease_lapse_count: usize = deployment
        .nodes
        .iter()
        .map(|node| node.read_log().matches("could not confirm").count())
        .sum();
    delivery_log.check_order();
    let overlap_count = delivery_log.check_overlaps(if deployment.nodes.len() > 1 {
        freeze_count
    } else {
        0
    });
    format!(
        "none lost, none out of order, {} repeats (at most {} for one endpoint and fault), \
         {overlap_count} repeats overlapped another attempt, {lease_lapse_count} lapses of a lease",
        delivery_log.duplicate_count, delivery_log.max_duplicate_count
    )
}

/// Publishes one round of messages per fault. A fault is injected once every endpoint has received
/// part of its round, and the next round starts when all messages are delivered, so each duplicate
/// is attributed to one fault.
async fn run_fault_test(node_count: usize, kinds: &[Fault], default_fault_count: usize) {
    let seed = read_setting("SEED", rand::random::<u64>());
    let fault_count = read_setting("COUNT", default_fault_count);
    let message_count = read_setting("MESSAGES", fault_count * 600);
    let lease_seconds = read_setting("LEASE_SECONDS", 3.0);
    assert!(
        fault_count > 0 && message_count / fault_count >= 100,
        "give each fault at least 100 messages"
    );
    println!("POSTERN_FAULT_SEED={seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let load = Arc::<LoadGenerator>::default();
    let mut tasks = JoinSet::new();
    let mut plan = Vec::from_iter(kinds.iter().copied().cycle().take(fault_count));
    plan.shuffle(&mut rng);

    let receiver_address = start_receiver(&load, &mut tasks).await;
    let mut deployment = Deployment::start_nodes(node_count, lease_seconds, load.clone()).await;
    let endpoint_ids = create_endpoints(&deployment.nodes[0], receiver_address).await;
    let max_batch_size = (message_count / fault_count / 16).min(250);
    for _ in 0..PUBLISHER_COUNT {
        tasks.spawn(
            load.clone()
                .run_publisher(StdRng::seed_from_u64(rng.random()), max_batch_size),
        );
    }

    let started_at = Instant::now();
    let mut cause = "the start".to_owned();
    let mut injected_counts = BTreeMap::<_, usize>::new();
    let get_elapsed_seconds = || started_at.elapsed().as_secs_f64();
    for (round, fault) in plan.into_iter().enumerate() {
        let first = message_count * round / fault_count;
        let end = message_count * (round + 1) / fault_count;
        load.pending_messages.lock().end = end;
        let injection_threshold = first + rng.random_range(0..(end - first) / 3);
        wait_for_delivery_log(&load, &mut tasks, end, |log| {
            log.count_delivered() >= injection_threshold && log.has_every_endpoint_received(first)
        })
        .await;
        load.delivery_log.lock().check_period(&cause);
        cause = format!("fault {} ({fault:?})", round + 1);
        println!(
            "{:6.1} s: {cause} with {} of {end} delivered",
            get_elapsed_seconds(),
            load.delivery_log.lock().count_delivered()
        );
        deployment.inject_fault(fault, &mut rng).await;
        *injected_counts.entry(fault).or_default() += 1;
        deployment.wait_until_recovered().await;
        println!("{:6.1} s: recovered", get_elapsed_seconds());
        wait_for_delivery_log(&load, &mut tasks, end, |log| {
            log.count_delivered() == end && log.count_accepted() == end
        })
        .await;
    }
    wait_until_all_delivered(&deployment.nodes[0], &endpoint_ids).await;
    check_statistics(&deployment, message_count).await;
    for node in &mut deployment.nodes {
        node.stop_process().await;
    }

    let mut delivery_log = load.delivery_log.lock();
    delivery_log.check_period(&cause);
    let freeze_count = injected_counts.get(&Freeze).copied().unwrap_or(0);
    let summary = check_deliveries(&deployment, &mut delivery_log, freeze_count);
    println!(
        "{message_count} messages, {fault_count} faults {injected_counts:?}, \
         {node_count} node(s), {:.0} s: {summary}",
        get_elapsed_seconds()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_when_one_node_is_killed_under_load() {
    run_fault_test(1, &[Kill], 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prlimit"]
async fn every_fault_on_sqlite() {
    run_fault_test(1, &[Kill, FullDisk, Terminate, Kill, FullDisk, Freeze], 6).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and libfaketime"]
async fn every_fault_on_three_nodes() {
    run_fault_test(
        3,
        &[
            Kill,
            Terminate,
            Freeze,
            DatabaseCrash,
            CutConnections,
            CutAfterCommit,
            ClockStep,
        ],
        14,
    )
    .await;
}
