//! Throughput while an old snapshot, such as `pg_dump`'s, keeps PostgreSQL from removing dead rows.

use super::throughput::print_comparison;
use crate::{
    bench::{
        child_process::ChildProcess,
        fixture::{Fixture, RunResult},
        gateway::StoreKind,
        postgres::{PostgresCluster, build_psql_command},
    },
    postern::PosternTarget,
    workload::Workload,
};
use anyhow::{Result, ensure};
use std::process::Stdio;

/// The duration of the load that accumulates dead rows, as a multiple of `--seconds`.
const PRECEDING_LOAD_FACTOR: u32 = 3;

pub async fn measure_long_transaction(fixture: &Fixture<'_>) -> Result<()> {
    if fixture.store_kind != StoreKind::Postgres {
        return Ok(());
    }
    let workload = Workload::Spread.to_config();
    let baseline = fixture
        .measure_median(workload, async || run_loads(fixture, false).await)
        .await?;
    let result = fixture
        .measure_median(workload, async || run_loads(fixture, true).await)
        .await?;
    let label = format!(
        "after {} s of load with a snapshot open, against the same without",
        (fixture.load_duration * PRECEDING_LOAD_FACTOR).as_secs()
    );
    print_comparison(fixture, &label, &result.traffic, &baseline.traffic);
    Ok(())
}

async fn run_loads(fixture: &Fixture<'_>, has_open_snapshot: bool) -> Result<RunResult> {
    let gateway = fixture.start_gateway().await?;
    let generator = gateway
        .create_load_generator(PosternTarget::default(), Workload::Spread.to_config())
        .await?;
    let mut session = None;
    if has_open_snapshot {
        session = Some(open_snapshot(gateway.get_cluster()?).await?);
    }
    let preceding_duration = fixture.load_duration * PRECEDING_LOAD_FACTOR;
    let report = generator
        .measure_load(preceding_duration, fixture.load_duration)
        .await?;
    fixture.check_traffic(&report.traffic);
    if let Some(session) = &mut session {
        ensure!(
            !session.has_exited()?,
            "the psql session that held the snapshot exited during the load"
        );
    }
    let idle_rss_mib = report.usage.idle_rss_mib;
    Ok(RunResult::new(report, idle_rss_mib))
}

/// Returns the `psql` process once its transaction has taken a snapshot.
async fn open_snapshot(cluster: &PostgresCluster) -> Result<ChildProcess> {
    let commands = [
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        "SELECT pg_current_snapshot()",
        "SELECT pg_sleep_for('1 day')",
    ];
    let mut command = build_psql_command(&cluster.get_direct_url(), &commands);
    let mut session = ChildProcess::spawn_command(command.stdout(Stdio::piped()))?;
    let snapshot = session.read_first_line().await?;
    ensure!(!snapshot.is_empty(), "psql exited before taking a snapshot");
    Ok(session)
}
