//! CPU time and memory of process trees, from Linux's `/proc`.

use std::{
    fs,
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

/// `USER_HZ` is 100 on every mainstream Linux architecture.
const MS_PER_TICK: u64 = 10;
/// The index of `ppid` in `/proc/<pid>/stat`, counted from the field after the command name.
const PARENT_PID_FIELD: usize = 1;
/// The indexes of `utime`, `stime`, `cutime` and `cstime`, counted in the same way.
const CPU_TIME_FIELDS: Range<usize> = 11..15;
/// Writing this to `/proc/<pid>/clear_refs` resets `VmHWM`.
const RESET_PEAK_RSS_COMMAND: &str = "5";

const IDLE_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE_CPU_MS_PER_SAMPLE: u64 = 20;

struct ProcessStat {
    pid: u32,
    parent_pid: u32,
    /// User and system time, including that of reaped children.
    cpu_ms: u64,
}

fn read_process_stat(pid: u32) -> Option<ProcessStat> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The command name is in parentheses, and may itself contain spaces and parentheses.
    let (_, after_command_name) = stat.rsplit_once(')')?;
    let fields: Vec<_> = after_command_name.split_whitespace().collect();
    let cpu_ticks: u64 = fields
        .get(CPU_TIME_FIELDS)?
        .iter()
        .filter_map(|field| field.parse::<u64>().ok())
        .sum();
    Some(ProcessStat {
        pid,
        parent_pid: fields[PARENT_PID_FIELD].parse().ok()?,
        cpu_ms: cpu_ticks * MS_PER_TICK,
    })
}

fn list_processes() -> Vec<ProcessStat> {
    let Ok(entries) = fs::read_dir("/proc") else {
        return Vec::new();
    };
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter_map(read_process_stat)
        .collect()
}

/// Reads the value of the line that starts with `key` in `/proc/<pid>/<file_name>`.
fn read_memory_kib(pid: u32, file_name: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file_name}")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value.split_whitespace().next()?.parse().ok()
}

pub fn is_existing_pid(pid: u32) -> bool {
    read_process_stat(pid).is_some()
}

pub fn has_loaded_library(pid: u32, library_path: &Path) -> bool {
    let memory_maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    library_path
        .file_name()
        .is_some_and(|name| memory_maps.contains(&*name.to_string_lossy()))
}

/// Excludes running child processes, because the gateway may be one.
pub fn read_own_cpu_ms() -> u64 {
    read_process_stat(std::process::id()).map_or(0, |process| process.cpu_ms)
}

/// Returns the CPU time of each of `root_pids`, including its descendants.
pub fn read_cpu_ms_by_pid(root_pids: &[u32]) -> Vec<u64> {
    root_pids
        .iter()
        .map(|&pid| ProcessTree::from_root_pids(&[pid]).sum_cpu_ms())
        .collect()
}

/// Waits up to 10 s for the gateway's CPU usage to drop, so that a measurement includes the work
/// done after the last delivery, and any duplicates that are sent immediately after it.
pub async fn wait_until_idle(root_pids: &[u32]) {
    wait_until_idle_within(root_pids, IDLE_TIMEOUT).await;
}

pub async fn wait_until_idle_within(root_pids: &[u32], timeout: Duration) {
    let deadline = Instant::now() + timeout;
    while Instant::now() < deadline {
        let cpu_ms_before = ProcessTree::from_root_pids(root_pids).sum_cpu_ms();
        tokio::time::sleep(IDLE_SAMPLE_INTERVAL).await;
        let cpu_ms_after = ProcessTree::from_root_pids(root_pids).sum_cpu_ms();
        if cpu_ms_after <= cpu_ms_before + MAX_IDLE_CPU_MS_PER_SAMPLE {
            return;
        }
    }
}

/// A snapshot of some processes and all their descendants.
pub struct ProcessTree {
    processes: Vec<ProcessStat>,
}

impl ProcessTree {
    pub fn from_root_pids(root_pids: &[u32]) -> Self {
        let (mut processes, mut unvisited): (Vec<_>, Vec<_>) = list_processes()
            .into_iter()
            .partition(|process| root_pids.contains(&process.pid));
        // A breadth-first search, with `processes` as its queue.
        let mut next_index = 0;
        while next_index < processes.len() {
            let parent_pid = processes[next_index].pid;
            processes.extend(unvisited.extract_if(.., |process| process.parent_pid == parent_pid));
            next_index += 1;
        }
        Self { processes }
    }

    pub fn sum_cpu_ms(&self) -> u64 {
        self.processes.iter().map(|process| process.cpu_ms).sum()
    }

    /// Counts shared pages once per process, which overstates PostgreSQL's memory.
    pub fn read_rss_mib(&self) -> f64 {
        self.sum_memory_mib("status", "VmRSS:")
    }

    /// Sums the kernel's RSS high-water mark of each process.
    pub fn read_peak_rss_mib(&self) -> f64 {
        self.sum_memory_mib("status", "VmHWM:")
    }

    /// Has no effect on another user's process, whose peak then covers its whole lifetime.
    pub fn reset_peak_rss(&self) {
        for process in &self.processes {
            let path = format!("/proc/{}/clear_refs", process.pid);
            let _ = fs::write(path, RESET_PEAK_RSS_COMMAND);
        }
    }

    /// Counts shared pages once. Too expensive to sample under load.
    pub fn read_pss_mib(&self) -> f64 {
        self.sum_memory_mib("smaps_rollup", "Pss:")
    }

    fn sum_memory_mib(&self, file_name: &str, key: &str) -> f64 {
        let total_kib: u64 = self
            .processes
            .iter()
            .filter_map(|process| read_memory_kib(process.pid, file_name, key))
            .sum();
        total_kib as f64 / 1024.0
    }
}
