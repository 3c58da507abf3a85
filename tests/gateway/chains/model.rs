//! A simulated chain forks, returns to old forks and finalises, while receivers fail and the
//! gateway restarts. `POSTERN_TEST_SEED` reproduces the random choices of a run.

use super::*;
use http::StatusCode;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio_util::task::TaskTracker;

const STEP_COUNT: usize = 40;
/// Longer than the endpoints' timeout.
const DELAY_PAST_TIMEOUT: Duration = Duration::from_millis(1300);

/// The state of the reference receiver in `docs/lifecycle.md`.
#[derive(Default)]
struct ReceiverState {
    facts: HashMap<String, Value>,
    source_ids: HashMap<String, String>,
    retracted_ids: HashSet<String>,
}

impl ReceiverState {
    fn apply_event(&mut self, event: &Value) {
        let id = expect_string(&event["evt_id"]);
        let source_id = expect_string(&event["source_id"]);
        if event["lifecycle_state"] == "retracted" {
            let superseded_id = expect_string(&event["supersedes"]);
            let retraction_prefix =
                format!("{}:v{}:", expect_string(&event["type"]), event["version"]);
            let fact = self
                .source_ids
                .get(&superseded_id)
                .cloned()
                .unwrap_or_else(|| source_id[retraction_prefix.len()..].into());
            self.facts.remove(&fact);
            self.retracted_ids.extend([superseded_id, fact]);
        } else if !self.retracted_ids.contains(&id) && !self.retracted_ids.contains(&source_id) {
            self.source_ids.insert(id, source_id.clone());
            self.facts.entry(source_id).or_insert_with(|| event.clone());
        }
    }
}

fn format_fact(event_type: &str, log: &Value) -> String {
    format!("{event_type} {} {}", log["blockHash"], log["logIndex"])
}

/// State shared by the receivers and the simulated chain.
#[derive(Default)]
struct SharedState {
    /// The hashes of the blocks that have reached `FINALITY_DEPTH`.
    finalised_hashes: Mutex<HashSet<String>>,
    premature_finals: Mutex<Vec<Value>>,
    handler_tasks: TaskTracker,
}

/// How a receiver handles one request.
struct HandlerPlan {
    delay_before: Duration,
    applies_event: bool,
    delay_after: Duration,
    status: StatusCode,
}

impl HandlerPlan {
    /// `roll` is uniform in `0..100`.
    fn from_roll(roll: i32) -> Self {
        let success = Self {
            delay_before: Duration::ZERO,
            applies_event: true,
            delay_after: Duration::ZERO,
            status: StatusCode::OK,
        };
        match roll {
            0 => Self {
                delay_before: DELAY_PAST_TIMEOUT,
                ..success
            },
            1 => Self {
                delay_after: DELAY_PAST_TIMEOUT,
                ..success
            },
            2..12 => Self {
                status: StatusCode::INTERNAL_SERVER_ERROR,
                ..success
            },
            12..22 => Self {
                applies_event: false,
                status: StatusCode::SERVICE_UNAVAILABLE,
                ..success
            },
            _ => success,
        }
    }
}

fn install_unreliable_handler(
    receiver: &Receiver,
    shared_state: &Arc<SharedState>,
    seed: u64,
) -> Arc<Mutex<ReceiverState>> {
    let state = Arc::<Mutex<ReceiverState>>::default();
    let rng = Mutex::new(StdRng::seed_from_u64(seed));
    let shared_state = shared_state.clone();
    let handler_state = state.clone();
    receiver.set_handler(move |request| {
        let event = request.parse_json();
        let state = handler_state.clone();
        let plan = HandlerPlan::from_roll(rng.lock().random_range(0..100));
        if event["type"] == FINAL
            && !shared_state
                .finalised_hashes
                .lock()
                .contains(&expect_string(&event["payload"]["blockHash"]))
        {
            shared_state.premature_finals.lock().push(event.clone());
        }
        // Spawn a task so that the handler continues after the client times out.
        let handler = shared_state.handler_tasks.spawn(async move {
            tokio::time::sleep(plan.delay_before).await;
            if plan.applies_event {
                state.lock().apply_event(&event);
            }
            tokio::time::sleep(plan.delay_after).await;
            plan.status
        });
        async { handler.await.unwrap() }
    });
    state
}

#[derive(Clone, PartialEq)]
struct Block {
    hash: String,
    logs: Vec<Value>,
}

/// A block's number is its index.
#[derive(Default)]
struct Chain {
    blocks: Vec<Block>,
    abandoned_forks: Vec<Vec<Block>>,
    /// The length of the prefix of `blocks` that is final.
    final_block_count: usize,
    mined_block_count: usize,
}

impl Chain {
    /// Publishes the logs of each block from `first_block` on, and reports the head after each
    /// block.
    async fn publish_blocks(
        &mut self,
        api: &ApiClient,
        shared_state: &SharedState,
        first_block: usize,
    ) {
        for number in first_block..self.blocks.len() {
            let logs = self.blocks[number].logs.iter();
            let messages = logs.flat_map(|log| {
                [PROVISIONAL, FINAL].map(|name| json!({"type": name, "payload": log}))
            });
            if !self.blocks[number].logs.is_empty() {
                api.send_post(
                    "/messages/batch",
                    json!({"messages": Vec::from_iter(messages)}),
                )
                .await
                .expect_success();
            }
            self.final_block_count = self
                .final_block_count
                .max((number + 1).saturating_sub(FINALITY_DEPTH as usize));
            shared_state.finalised_hashes.lock().extend(
                self.blocks[..self.final_block_count]
                    .iter()
                    .map(|block| block.hash.clone()),
            );
            report_head(api, number as i64).await;
        }
    }

    async fn mine_block(&mut self, api: &ApiClient, shared_state: &SharedState, log_count: i64) {
        self.mined_block_count += 1;
        let number = self.blocks.len();
        let hash = format!("0x{:x}", self.mined_block_count);
        self.blocks.push(Block {
            logs: (0..log_count)
                .map(|index| build_log(number as i64, &hash, index))
                .collect(),
            hash,
        });
        self.publish_blocks(api, shared_state, number).await;
    }

    async fn switch_to(&mut self, api: &ApiClient, shared_state: &SharedState, other: Vec<Block>) {
        let common_length = self
            .blocks
            .iter()
            .zip(&other)
            .take_while(|(a, b)| a == b)
            .count();
        let list_hashes = |blocks: &[Block]| {
            Vec::from_iter(
                blocks[common_length..]
                    .iter()
                    .map(|block| block.hash.clone()),
            )
        };
        let removed = list_hashes(&self.blocks);
        let restored = list_hashes(&other);
        report_reorg(
            api,
            json!({
                "removedBlocks": removed,
                "restoredBlocks": restored,
                "blockNumber": common_length - 1,
            }),
        )
        .await;
        self.abandoned_forks
            .push(std::mem::replace(&mut self.blocks, other));
        self.publish_blocks(api, shared_state, common_length).await;
    }

    /// Switches to the newest abandoned fork that keeps every final block, if `prefers_old_fork` is
    /// set and one exists. Otherwise removes up to `removed_block_count` blocks to start a new
    /// fork.
    async fn switch_fork(
        &mut self,
        api: &ApiClient,
        shared_state: &SharedState,
        prefers_old_fork: bool,
        removed_block_count: usize,
    ) {
        let min_length = self.final_block_count.max(1);
        let old_fork = if prefers_old_fork {
            self.abandoned_forks.iter().rfind(|old_fork| {
                old_fork.starts_with(&self.blocks[..min_length]) && **old_fork != self.blocks
            })
        } else {
            None
        };
        let build_new_fork = || {
            self.blocks[..min_length.max(self.blocks.len().saturating_sub(removed_block_count))]
                .to_vec()
        };
        self.switch_to(
            api,
            shared_state,
            old_fork.cloned().unwrap_or_else(build_new_fork),
        )
        .await;
    }
}

struct Subscriber {
    receiver: Receiver,
    state: Arc<Mutex<ReceiverState>>,
    event_types: &'static [&'static str],
}

/// Creates one subscriber for each ordering mode.
async fn create_subscribers(
    api: &ApiClient,
    shared_state: &Arc<SharedState>,
    rng: &mut StdRng,
) -> Vec<Subscriber> {
    let mut subscribers = Vec::new();
    for (ordering, event_types) in [
        ("strict", &[PROVISIONAL, FINAL][..]),
        ("none", &[PROVISIONAL, FINAL]),
        ("keyed", &[FINAL]),
    ] {
        let settings = json!({
            "ordering": ordering,
            "subscriptions": event_types,
            "timeoutSeconds": 1,
            "retry": {"baseSeconds": 0.01, "maxWaitSeconds": 0.05},
            "breaker": {"probeSeconds": 0.05},
        });
        let receiver = api.create_receiver(settings).await;
        let state = install_unreliable_handler(&receiver, shared_state, rng.random());
        subscribers.push(Subscriber {
            receiver,
            state,
            event_types,
        });
    }
    subscribers
}

fn assert_has_canonical_facts(subscriber: &Subscriber, chain: &Chain, seed: u64) {
    let logs = chain.blocks.iter().flat_map(|block| &block.logs);
    let mut expected = Vec::from_iter(logs.flat_map(|log| {
        subscriber
            .event_types
            .iter()
            .map(|name| format_fact(name, log))
    }));
    let mut actual = Vec::from_iter(
        subscriber
            .state
            .lock()
            .facts
            .values()
            .map(|event| format_fact(&expect_string(&event["type"]), &event["payload"])),
    );
    expected.sort();
    actual.sort();
    assert_eq!(actual, expected, "seed {seed}");
}

fn print_request_counts(subscribers: &[Subscriber]) {
    let requests = Vec::from_iter(
        subscribers
            .iter()
            .flat_map(|subscriber| subscriber.receiver.received_requests()),
    );
    let count_containing = |needle| {
        requests
            .iter()
            .filter(|request| request.get_text().contains(needle))
            .count()
    };
    let [retractions, restored, replays] = ["supersedes", ":r1", "is_replay"].map(count_containing);
    eprintln!(
        "{} requests: {retractions} retractions, {restored} of restored blocks, {replays} replays",
        requests.len()
    );
}

async fn run_simulation(seed: u64) {
    eprintln!("POSTERN_TEST_SEED={seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let mut gateway = start_chain_gateway().await;
    let shared_state = Arc::<SharedState>::default();
    let mut chain = Chain::default();
    let subscribers = create_subscribers(&gateway, &shared_state, &mut rng).await;

    chain.mine_block(&gateway, &shared_state, 1).await;
    let crash_step = rng.random_range(0..STEP_COUNT);
    let restart_step = rng.random_range(0..STEP_COUNT);
    for step in 0..STEP_COUNT {
        match rng.random_range(0..10) {
            0..6 => {
                chain
                    .mine_block(&gateway, &shared_state, rng.random_range(0..3))
                    .await
            }
            roll => {
                chain
                    .switch_fork(&gateway, &shared_state, roll >= 8, rng.random_range(1..=3))
                    .await
            }
        }
        if step % 8 == 7 {
            let range = json!({
                "chainId": 1,
                "fromBlock": chain.final_block_count,
                "toBlock": chain.blocks.len(),
            });
            let receiver = &subscribers[rng.random_range(0..2)].receiver;
            gateway
                .send_post(&receiver.get_endpoint_path("/replays"), range)
                .await
                .expect_success();
        }
        if step == crash_step {
            gateway.kill_and_restart().await;
        }
        if step == restart_step {
            gateway.restart_process().await;
        }
    }
    for _ in 0..FINALITY_DEPTH {
        chain.mine_block(&gateway, &shared_state, 0).await;
    }

    for subscriber in &subscribers {
        gateway.wait_until_drained(&subscriber.receiver).await;
    }
    crate::statistics::assert_overview_matches_rows(&gateway).await;
    shared_state.handler_tasks.close();
    shared_state.handler_tasks.wait().await;
    assert_eq!(
        *shared_state.premature_finals.lock(),
        [Value::Null; 0],
        "finals were sent early; seed {seed}"
    );
    for subscriber in &subscribers {
        assert_has_canonical_facts(subscriber, &chain, seed);
    }
    print_request_counts(&subscribers);
}

#[tokio::test]
async fn receivers_end_with_exactly_the_canonical_chains_facts() {
    for seed in crate::consent::get_seeds(2) {
        run_simulation(seed).await;
    }
}
