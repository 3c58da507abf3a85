//! Several nodes, faults, and the commands that work on the database.

mod clock;
mod faults;
mod isolation;
mod maintenance;
mod nodes;
mod outage;
pub mod proxy;

use crate::harness::*;

async fn start_nodes<const N: usize>(url: &str, env: &[(&str, &str)]) -> [Gateway; N] {
    let starts = [(); N].map(|()| Gateway::start_on_database(Database::Postgres(url.into()), env));
    let nodes = futures_util::future::join_all(starts).await;
    nodes.try_into().unwrap_or_else(|_| unreachable!())
}

async fn get_root_path(node: &ApiClient, path: &str) -> ApiResponse {
    ApiResponse::from_request(
        node.http
            .get(format!("{}{path}", node.url))
            .bearer_auth(&node.key),
    )
    .await
    .unwrap()
}

async fn wait_until_ready(node: &ApiClient) {
    wait_until("the node to be ready", async || {
        (get_root_path(node, "/readyz").await.status == 200).then_some(())
    })
    .await;
}

async fn read_shard_count(node: &ApiClient) -> usize {
    let metrics = get_root_path(node, "/metrics").await.text;
    metrics
        .lines()
        .find_map(|line| line.strip_prefix("postern_shards "))
        .map_or(0, |count| count.parse().unwrap())
}

/// Waits until all 64 shards are leased and evenly distributed over `nodes`.
async fn wait_until_balanced(nodes: &[Gateway]) {
    wait_until("an even distribution of the shards", async || {
        let shard_counts =
            futures_util::future::join_all(nodes.iter().map(|node| read_shard_count(node))).await;
        (shard_counts.iter().sum::<usize>() == 64
            && shard_counts.iter().all(|count| *count >= 64 / nodes.len()))
        .then_some(())
    })
    .await;
}

/// While `is_full`, every file write by the node fails. The node must ignore SIGXFSZ.
fn set_disk_full(node: &Gateway, is_full: bool) {
    let limit = if is_full {
        "--fsize=0:"
    } else {
        "--fsize=unlimited:"
    };
    let status = std::process::Command::new("prlimit")
        .args(["--pid", &node.get_pid().to_string(), limit])
        .status();
    assert!(status.expect("prlimit, from util-linux").success());
}
