//! The bytes that each delivered message adds to the database.

use crate::{
    bench::{
        child_process::capture_stdout,
        fixture::Fixture,
        gateway::{Gateway, StoreKind},
    },
    load::LoadGenerator,
    payload::PayloadSet,
    postern::PosternTarget,
    target::Target,
    workload::Workload,
};
use anyhow::{Context, Result};
use std::{cmp::Reverse, collections::BTreeMap, process::Command, time::Duration};

const SIZE_POLL_INTERVAL: Duration = Duration::from_secs(3);
const LISTED_RELATION_COUNT: usize = 8;
/// `dbstat` reads through the WAL and omits free pages.
const SQLITE_SIZE_QUERY: &str = "SELECT name, sum(pgsize) FROM dbstat GROUP BY name";
/// `pg_table_size` includes TOAST, and also accepts an index.
const POSTGRES_SIZE_QUERY: &str = "SELECT relname, pg_table_size(oid) FROM pg_class \
    WHERE relkind IN ('r', 'i') AND relnamespace = current_schema()::regnamespace";

/// Bytes by the name of a table or an index.
type RelationSizes = BTreeMap<String, i64>;

pub async fn measure_storage(fixture: &Fixture<'_>) -> Result<()> {
    let message_count = fixture.scale_count(50_000);
    measure_target(fixture, "1 KiB", PosternTarget::default(), message_count).await?;
    if let Some(directory) = &fixture.args.payload_directory {
        let target = PosternTarget {
            sample_payloads: Some(PayloadSet::from_directory(directory)?),
            ..PosternTarget::default()
        };
        let message_count = fixture.scale_count(10_000);
        measure_target(fixture, "`--payloads`", target, message_count).await?;
    }
    Ok(())
}

async fn measure_target(
    fixture: &Fixture<'_>,
    label: &str,
    target: PosternTarget,
    message_count: usize,
) -> Result<()> {
    let workload = Workload::Spread.to_config();
    let payload_bytes = target.create_payloads(&workload).compute_mean_bytes();
    let gateway = fixture.start_gateway().await?;
    let generator = gateway.create_load_generator(target, workload).await?;

    let growth = measure_growth(fixture, &gateway, &generator, message_count).await?;
    fixture.print_row(
        format!("{label}: bytes per message"),
        growth.format_total(payload_bytes),
    );
    fixture.print_row(
        format!("{label}: the largest tables and indexes"),
        growth.format_largest_relations(),
    );
    if fixture.store_kind == StoreKind::Postgres {
        gateway.get_cluster()?.run_query("VACUUM").await?;
        let growth = measure_growth(fixture, &gateway, &generator, message_count).await?;
        fixture.print_row(
            format!("{label}: bytes per message of a second load, after `VACUUM`"),
            growth.format_total(payload_bytes),
        );
    }
    Ok(())
}

struct StoreGrowth {
    added_bytes: RelationSizes,
    message_count: usize,
}

impl StoreGrowth {
    fn format_total(&self, payload_bytes: f64) -> String {
        let message_bytes = sum_sizes(&self.added_bytes) as f64 / self.message_count as f64;
        format!(
            "{message_bytes:.0} ({:.2} of the payload's {payload_bytes:.0}), over {} messages",
            message_bytes / payload_bytes,
            self.message_count
        )
    }

    fn format_largest_relations(&self) -> String {
        let mut relations: Vec<_> = self.added_bytes.iter().collect();
        relations.sort_by_key(|(_, bytes)| Reverse(**bytes));
        let descriptions: Vec<_> = relations
            .into_iter()
            .take(LISTED_RELATION_COUNT)
            .map(|(name, &bytes)| {
                format!("`{name}` {:.0}", bytes as f64 / self.message_count as f64)
            })
            .collect();
        descriptions.join(", ")
    }
}

/// Publishes until at least `message_count` messages have been delivered.
async fn measure_growth(
    fixture: &Fixture<'_>,
    gateway: &Gateway,
    generator: &LoadGenerator<PosternTarget>,
    message_count: usize,
) -> Result<StoreGrowth> {
    let initial_sizes = read_relation_sizes(fixture, gateway).await?;
    let delivering = generator.wait_until_delivered(message_count);
    let traffic = generator.publish_during(delivering).await?.traffic;
    fixture.check_traffic(&traffic);
    let mut added_bytes = wait_for_stable_sizes(fixture, gateway).await?;
    for (name, initial_bytes) in initial_sizes {
        *added_bytes.entry(name).or_default() -= initial_bytes;
    }
    Ok(StoreGrowth {
        added_bytes,
        message_count: traffic.delivered,
    })
}

/// Waits for background indexing: until the total grows by at most 0.1% in `SIZE_POLL_INTERVAL`.
async fn wait_for_stable_sizes(fixture: &Fixture<'_>, gateway: &Gateway) -> Result<RelationSizes> {
    let mut previous_bytes = sum_sizes(&read_relation_sizes(fixture, gateway).await?);
    loop {
        tokio::time::sleep(SIZE_POLL_INTERVAL).await;
        let sizes = read_relation_sizes(fixture, gateway).await?;
        if sum_sizes(&sizes) <= previous_bytes + previous_bytes / 1000 {
            return Ok(sizes);
        }
        previous_bytes = sum_sizes(&sizes);
    }
}

fn sum_sizes(sizes: &RelationSizes) -> i64 {
    sizes.values().sum()
}

async fn read_relation_sizes(fixture: &Fixture<'_>, gateway: &Gateway) -> Result<RelationSizes> {
    let output = match fixture.store_kind {
        StoreKind::Postgres => {
            gateway
                .get_cluster()?
                .run_query(POSTGRES_SIZE_QUERY)
                .await?
        }
        StoreKind::Sqlite => {
            let mut command = Command::new("sqlite3");
            command
                .args(["-readonly", "-init", "/dev/null", "-cmd", ".timeout 5000"])
                .arg(gateway.get_sqlite_path())
                .arg(SQLITE_SIZE_QUERY);
            capture_stdout(command).await?
        }
    };
    let parse_line = |line: &str| {
        let (name, bytes) = line.rsplit_once('|')?;
        Some((name.to_owned(), bytes.parse().ok()?))
    };
    output
        .lines()
        .map(|line| parse_line(line).with_context(|| format!("expected NAME|BYTES; got {line}")))
        .collect()
}
