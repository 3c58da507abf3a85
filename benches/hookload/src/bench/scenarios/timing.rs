//! Measures the wall-clock duration of operations.

use anyhow::Result;
use std::time::{Duration, Instant};

pub struct Timed<R> {
    pub duration: Duration,
    pub output: R,
}

pub async fn measure_duration<R>(operation: impl Future<Output = Result<R>>) -> Result<Timed<R>> {
    let started_at = Instant::now();
    let output = operation.await?;
    Ok(Timed {
        duration: started_at.elapsed(),
        output,
    })
}

/// Calls `operation(index)` sequentially for each index in `0..sample_count`.
pub async fn measure_median_duration<R>(
    sample_count: usize,
    operation: impl AsyncFn(usize) -> Result<R>,
) -> Result<Duration> {
    let mut durations = Vec::new();
    for index in 0..sample_count {
        durations.push(measure_duration(operation(index)).await?.duration);
    }
    durations.sort();
    Ok(durations[sample_count / 2])
}
