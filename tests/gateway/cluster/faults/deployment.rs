//! The nodes, their database, and fault injection.

use super::load::LoadGenerator;
use crate::{
    cluster::{get_root_path, proxy::Proxy, read_shard_count, set_disk_full, wait_until_ready},
    harness::*,
};
use rand::{RngExt, rngs::StdRng};
use serde_json::json;
use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio::{task::block_in_place, time::sleep};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    /// SIGSTOP for longer than a lease.
    Freeze,
    FullDisk,
    DatabaseCrash,
    CutConnections,
    CutAfterCommit,
    /// A running node's clock steps forward or backward by up to a day, and stays skewed.
    ClockStep,
}

/// A PostgreSQL server that the nodes reach through a proxy.
struct ProxiedPostgres {
    proxy: Proxy,
    cluster: PostgresCluster,
}

pub struct Deployment {
    pub nodes: Vec<Gateway>,
    postgres: Option<ProxiedPostgres>,
    load: Arc<LoadGenerator>,
    lease: Duration,
}

pub fn find_libfaketime() -> String {
    let default_path = format!(
        "/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    );
    let path = std::env::var("POSTERN_FAULT_LIBFAKETIME").unwrap_or(default_path);
    assert!(
        std::fs::exists(&path).unwrap(),
        "no {path}: install libfaketime, or set POSTERN_FAULT_LIBFAKETIME"
    );
    path
}

fn set_clock(node: &Gateway, seconds: i64) {
    let temporary_file = node.get_data_directory().join("clock.new");
    std::fs::write(&temporary_file, format!("{seconds:+}\n")).unwrap();
    std::fs::rename(temporary_file, node.get_data_directory().join("clock")).unwrap();
}

impl Deployment {
    /// Starts one node on SQLite, or several on a dedicated PostgreSQL server.
    pub async fn start_nodes(node_count: usize, lease: f64, load: Arc<LoadGenerator>) -> Self {
        let mut deployment = Self {
            nodes: Vec::new(),
            postgres: None,
            load,
            lease: Duration::from_secs_f64(lease),
        };
        if node_count > 1 {
            let cluster = PostgresCluster::start_server();
            let proxy = Proxy::start_server(&cluster.get_url()).await;
            deployment.postgres = Some(ProxiedPostgres { proxy, cluster });
        }
        let database = deployment
            .postgres
            .as_ref()
            .map_or(Database::Sqlite, |postgres| {
                Database::Postgres(postgres.proxy.url.clone())
            });
        let binary =
            std::env::var("POSTERN_FAULT_BIN").unwrap_or(env!("CARGO_BIN_EXE_postern").into());
        for index in 0..node_count {
            let env = [
                ("POSTERN_LEASE_SECONDS", &*lease.to_string()),
                ("BINARY", &binary),
            ];
            let mut node = Gateway::new(database.clone(), &env);
            node.prelude = "trap '' XFSZ\n".into();
            if node_count > 1 {
                set_clock(&node, [0, 4000, -4000][index % 3]);
                node.env.insert("LIBFAKETIME".into(), find_libfaketime());
                node.prelude += "export LD_PRELOAD=\"$LIBFAKETIME\" FAKETIME_TIMESTAMP_FILE=\"$POSTERN_DATA_DIR/clock\" \
                                 FAKETIME_CACHE_DURATION=1 FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_DISABLE_SHM=1\n";
            }
            node.prelude += "exec \"$BINARY\" serve";
            node.start_process().await;
            deployment.load.nodes.lock().push(node.api.clone());
            deployment.nodes.push(node);
        }
        deployment.wait_until_recovered().await;
        if let Some(skewed_node) = deployment.nodes.get(1) {
            // The `Date` header uses the node's system clock.
            let date = httpdate::parse_http_date(
                get_root_path(skewed_node, "/healthz").await.headers["date"]
                    .to_str()
                    .unwrap(),
            );
            assert!(
                date.unwrap() > SystemTime::now() + Duration::from_secs(3600),
                "libfaketime has no effect"
            );
        }
        deployment
    }

    pub async fn inject_fault(&mut self, fault: Fault, rng: &mut StdRng) {
        let index = rng.random_range(0..self.nodes.len());
        let node = &mut self.nodes[index];
        let postgres = self.postgres.as_ref();
        match fault {
            Fault::Kill | Fault::Terminate => {
                // Requests in flight still hit the fault. Later requests must not go to the
                // released port.
                self.load.nodes.lock().retain(|api| api.url != node.url);
                if fault == Fault::Kill {
                    node.kill_and_restart().await
                } else {
                    node.restart_process().await
                }
                self.load.nodes.lock().push(node.api.clone());
            }
            Fault::Freeze => {
                node.send_signal("STOP");
                sleep(self.lease.mul_f64(rng.random_range(1.1..1.4))).await;
                node.send_signal("CONT");
            }
            Fault::FullDisk => {
                set_disk_full(node, true);
                // The first publish may join a commit that was written before the limit applied.
                node.send_post("/messages", json!({"type": "unrouted", "payload": 0}))
                    .await;
                node.send_post("/messages", json!({"type": "unrouted", "payload": 0}))
                    .await
                    .expect_problem(503, "STORE_UNAVAILABLE");
                sleep(Duration::from_millis(rng.random_range(0..500))).await;
                set_disk_full(node, false);
            }
            Fault::DatabaseCrash => block_in_place(|| {
                postgres.unwrap().cluster.stop_immediately();
                postgres.unwrap().cluster.start_process();
            }),
            Fault::CutConnections => postgres.unwrap().proxy.close_connections(),
            Fault::CutAfterCommit => {
                postgres
                    .unwrap()
                    .proxy
                    .close_after_commits(rng.random_range(1..=6))
                    .await
            }
            // libfaketime reads the file again within two seconds.
            Fault::ClockStep => set_clock(node, rng.random_range(-86_400..86_400)),
        }
    }

    /// Waits, without intervening, until every node is ready and every shard is leased.
    pub async fn wait_until_recovered(&mut self) {
        for node in &mut self.nodes {
            assert!(
                node.is_running(),
                "a node exited unexpectedly: {}",
                node.wait_for_exit().await
            );
            wait_until_ready(node).await;
        }
        if self.postgres.is_some() {
            wait_until("every shard to be leased", async || {
                let shard_counts = futures_util::future::join_all(
                    self.nodes.iter().map(|node| read_shard_count(node)),
                )
                .await;
                (shard_counts.iter().sum::<usize>() == 64).then_some(())
            })
            .await;
        }
    }
}
