//! Prometheus's `increase` misses the first increment of a series that did not exist before it, so
//! every counter is registered at zero when the server starts.

use crate::{
    error::ErrorCode,
    model::{attempt::AttemptResult, plugin::World},
};
use metrics::counter;
use strum::VariantArray;

pub fn register_counters() {
    for name in [
        "postern_dead_letters_total",
        "postern_leases_lost_total",
        "postern_source_refusals_total",
    ] {
        counter!(name).increment(0);
    }
    for origin in ["api", "source"] {
        counter!("postern_messages_total", "origin" => origin).increment(0);
    }
    for result in AttemptResult::VARIANTS {
        counter!("postern_attempts_total", "result" => <&str>::from(result)).increment(0);
    }
    for world in World::VARIANTS {
        counter!("postern_plugin_failures_total", "world" => world.to_string()).increment(0);
    }
    for code in ErrorCode::VARIANTS {
        counter!("postern_problems_total", "code" => <&str>::from(code)).increment(0);
    }
}
