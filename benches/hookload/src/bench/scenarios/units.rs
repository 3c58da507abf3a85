//! Formats durations and sizes for the result column.

use std::time::Duration;

pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    if seconds >= 2.0 {
        format!("{seconds:.1} s")
    } else {
        format!("{:.1} ms", seconds * 1000.0)
    }
}

pub fn format_mib(size_mib: f64) -> String {
    format!("{size_mib:.0} MiB")
}
