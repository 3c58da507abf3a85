//! The command-line arguments of `hookload bench`.

use super::{gateway::StoreKind, scenarios::Scenario, workloads::WorkloadVariant};
use crate::workload::Workload;
use clap::{
    ValueEnum,
    builder::{PossibleValue, PossibleValuesParser},
    value_parser,
};
use std::path::PathBuf;

/// Selects every workload and scenario.
const SELECT_ALL: &str = "all";

#[derive(Clone, Copy, ValueEnum)]
enum StoreSelection {
    Sqlite,
    Postgres,
    Both,
}

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct BenchArgs {
    /// The `postern` binary to measure
    #[arg(long = "postern", value_name = "PATH")]
    pub postern_binary: PathBuf,
    #[arg(long, default_value = "both")]
    store: StoreSelection,
    /// Seconds of measured load in each run
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    pub seconds: u64,
    /// Runs of each workload and rate comparison; the median is shown
    #[arg(long = "runs", value_name = "RUNS", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(1..))]
    pub run_count: u8,
    /// Multiplies the scenarios' numbers of events, endpoints, tenants and uploads
    #[arg(long, default_value_t = 1.0)]
    pub scale: f64,
    /// Seconds after which a run or scenario is aborted
    #[arg(long = "timeout", default_value_t = 1800, value_name = "SECONDS")]
    pub timeout_seconds: u64,
    /// The directory that contains test-family.wasm
    #[arg(long = "plugins", default_value = "plugins/dist", value_name = "DIR")]
    pub plugin_directory: PathBuf,
    /// A component of the family world for `plugins` to time; repeatable
    #[arg(long = "plugin", value_name = "FILE")]
    pub plugin_files: Vec<PathBuf>,
    /// The directory of JSON payloads for `mixed` and `storage`
    #[arg(long = "payloads", value_name = "DIR")]
    pub payload_directory: Option<PathBuf>,
    /// A Svix server binary on which to also run the six default workloads
    #[arg(long = "svix", value_name = "PROGRAM")]
    pub svix_binary: Option<PathBuf>,
    /// An earlier `postern` binary, which writes the store that `migration` upgrades
    #[arg(long = "previous", value_name = "PROGRAM")]
    pub previous_binary: Option<PathBuf>,
    /// Workloads and scenarios [default: spread single fanout large latency slow]
    #[arg(value_parser = build_name_parser())]
    pub names: Vec<String>,
}

impl BenchArgs {
    pub fn get_store_kinds(&self) -> &'static [StoreKind] {
        match self.store {
            StoreSelection::Sqlite => &[StoreKind::Sqlite],
            StoreSelection::Postgres => &[StoreKind::Postgres],
            StoreSelection::Both => &[StoreKind::Sqlite, StoreKind::Postgres],
        }
    }

    /// Returns the variants of `T` that `names` selects, in declaration order.
    pub fn get_selected_values<T: ValueEnum>(&self) -> Vec<T> {
        T::value_variants()
            .iter()
            .filter(|value| self.is_selected(&get_value_name(*value)))
            .cloned()
            .collect()
    }

    fn is_selected(&self, value_name: &str) -> bool {
        self.names
            .iter()
            .any(|name| name == SELECT_ALL || name == value_name)
    }
}

/// Returns the spelling of `value` on the command line.
pub fn get_value_name(value: &impl ValueEnum) -> String {
    value
        .to_possible_value()
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

fn build_name_parser() -> PossibleValuesParser {
    let mut values = list_possible_values::<Workload>();
    values.extend(list_possible_values::<WorkloadVariant>());
    values.extend(list_possible_values::<Scenario>());
    values.push(SELECT_ALL.into());
    PossibleValuesParser::new(values)
}

fn list_possible_values<T: ValueEnum>() -> Vec<PossibleValue> {
    T::value_variants()
        .iter()
        .filter_map(ValueEnum::to_possible_value)
        .collect()
}
