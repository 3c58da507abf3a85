//! The gateway's two times. Wall time is the machine's clock or, with PostgreSQL, the database's.
//! Steady time advances with elapsed time and converges on wall time slowly, so a step of the wall
//! clock neither stalls a wait nor ends one early.

use crate::model::{counters::Position, time::Time};
use parking_lot::Mutex;
use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

/// A smaller difference is indistinguishable from the database's response time.
const NOISE_MICROS: i64 = 20_000;
/// Steady time runs at most one part in this many faster or slower than elapsed time.
const SLEW_DIVISOR: i64 = 20;
/// A wall clock that stays ahead for this long is taken to be right, and steady time jumps to it.
const FORWARD_STEP_DELAY_MICROS: i64 = 3_600_000_000;
const SYNCHRONIZE_INTERVAL: Duration = Duration::from_millis(100);
/// A larger difference between the two times is a step, not drift.
pub const STEP_THRESHOLD: Duration = Duration::from_secs(1);

pub struct Clock {
    /// Steady time minus the monotonic clock.
    steady_offset: AtomicI64,
    /// Keeps steady time from decreasing when its offset does.
    latest_steady: AtomicI64,
    /// The highest position that any tenant is known to have. Positions never decrease, even across
    /// a restart.
    latest_position: AtomicI64,
    follows_database: bool,
    /// The database's time minus the monotonic clock.
    database_offset: AtomicI64,
    convergence: Mutex<Convergence>,
}

/// Decides the corrections to steady time. All values are in microseconds, and times are of the
/// monotonic clock.
struct Convergence {
    updated_at: i64,
    behind_since: Option<i64>,
}

impl Convergence {
    /// `error` is wall time minus steady time.
    fn compute_correction(&mut self, error: i64, monotonic_now: i64) -> i64 {
        let max_slew = (monotonic_now - self.updated_at).max(0) / SLEW_DIVISOR;
        self.updated_at = monotonic_now;
        self.behind_since =
            (error > NOISE_MICROS).then(|| self.behind_since.unwrap_or(monotonic_now));
        match self.behind_since {
            Some(since) if monotonic_now - since >= FORWARD_STEP_DELAY_MICROS => error,
            _ if error.abs() <= NOISE_MICROS => 0,
            _ => error.clamp(-max_slew, max_slew),
        }
    }
}

/// Unlike `Instant`, it counts the time for which the machine was suspended.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn read_monotonic_micros() -> i64 {
    #[cfg(target_os = "linux")]
    let clock_id = libc::CLOCK_BOOTTIME;
    #[cfg(target_os = "macos")]
    let clock_id = libc::CLOCK_MONOTONIC;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call only writes the one struct that it is given.
    unsafe { libc::clock_gettime(clock_id, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_micros() as i64
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn read_monotonic_micros() -> i64 {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed().as_micros() as i64
}

/// A reading of the monotonic clock. Unlike `Instant`, it counts the time for which the machine was
/// suspended.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Uptime(i64);

impl Uptime {
    pub fn read_now() -> Self {
        Self(read_monotonic_micros())
    }
}

impl std::ops::Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration.as_micros() as i64)
    }
}

fn read_system_time() -> Time {
    Time::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Default for Clock {
    fn default() -> Self {
        Self::start_at(read_system_time(), None)
    }
}

impl Clock {
    /// With `database_time`, wall time follows the database and ignores this machine's clock.
    pub fn start_at(steady_time: Time, database_time: Option<Time>) -> Self {
        let monotonic_now = read_monotonic_micros();
        Self {
            steady_offset: AtomicI64::new(steady_time.0 - monotonic_now),
            latest_steady: AtomicI64::new(steady_time.0),
            latest_position: AtomicI64::new(0),
            follows_database: database_time.is_some(),
            database_offset: AtomicI64::new(database_time.map_or(0, |time| time.0 - monotonic_now)),
            convergence: Mutex::new(Convergence {
                updated_at: monotonic_now,
                behind_since: None,
            }),
        }
    }

    /// Steady time, for every wait, position and id. It never decreases.
    pub fn read_steady_time(&self) -> Time {
        let now = read_monotonic_micros() + self.steady_offset.load(Relaxed);
        Time(self.latest_steady.fetch_max(now, Relaxed).max(now))
    }

    /// For the times that other parties set or check, such as a signature's timestamp or a key's
    /// expiry.
    pub fn read_wall_time(&self) -> Time {
        if self.follows_database {
            Time(read_monotonic_micros() + self.database_offset.load(Relaxed))
        } else {
            read_system_time()
        }
    }

    /// For expiry and retention, which must not run early whichever time is right.
    pub fn read_earlier_time(&self) -> Time {
        self.read_steady_time().min(self.read_wall_time())
    }

    /// Wall time, if it differs from `steady_time` by more than [`STEP_THRESHOLD`].
    pub fn read_diverging_wall_time(&self, steady_time: Time) -> Option<Time> {
        let wall_time = self.read_wall_time();
        (wall_time
            .duration_since(steady_time)
            .max(steady_time.duration_since(wall_time))
            > STEP_THRESHOLD)
            .then_some(wall_time)
    }

    pub fn observe_position(&self, position: Position) {
        self.latest_position.fetch_max(position.0, Relaxed);
    }

    /// Widens a range of wall times to include the times in the ids that were made during it.
    pub fn widen_range(
        &self,
        since: Option<Time>,
        until: Option<Time>,
    ) -> (Option<Time>, Option<Time>) {
        let now = self.read_steady_time();
        let wall_time = self.read_diverging_wall_time(now).unwrap_or(now);
        // After a restart with an earlier clock, ids keep the time that positions had reached.
        let are_ids_ahead =
            Time(self.latest_position.load(Relaxed)).duration_since(now) > STEP_THRESHOLD;
        let until = if are_ids_ahead {
            None
        } else {
            until.map(|until| until + now.duration_since(wall_time))
        };
        (
            since.map(|since| since - wall_time.duration_since(now)),
            until,
        )
    }

    /// The database read `database_time` at some moment after wall time was `requested_at`. Returns
    /// whether the database's clock has stepped.
    pub fn follow_database(&self, requested_at: Time, database_time: Time) -> bool {
        let error = database_time.0
            - database_time
                .clamp(requested_at, self.read_wall_time().max(requested_at))
                .0;
        if error.abs() > NOISE_MICROS {
            self.database_offset.fetch_add(error, Relaxed);
        }
        Duration::from_micros(error.unsigned_abs()) > STEP_THRESHOLD
    }

    /// Advances steady time to `steady_time` of another node, if that is later.
    pub fn advance_steady_time(&self, steady_time: Time) {
        self.steady_offset.fetch_max(
            steady_time.0 - NOISE_MICROS - read_monotonic_micros(),
            Relaxed,
        );
    }

    /// Moves steady time toward wall time, for as long as it is polled.
    pub async fn run_synchronization(&self) {
        loop {
            tokio::time::sleep(SYNCHRONIZE_INTERVAL).await;
            let error = self.read_wall_time().0 - self.read_steady_time().0;
            let correction = self
                .convergence
                .lock()
                .compute_correction(error, read_monotonic_micros());
            self.steady_offset.fetch_add(correction, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000;
    const YEAR: i64 = 365 * 86_400 * SECOND;

    /// Each phase is the wall clock's offset and its length in seconds. Returns steady time's
    /// offset after each.
    fn simulate_phases<const N: usize>(phases: [(i64, i64); N]) -> [i64; N] {
        let mut convergence = Convergence {
            updated_at: 0,
            behind_since: None,
        };
        let (mut monotonic_now, mut steady_offset) = (0, 0);
        phases.map(|(wall_offset, duration_seconds)| {
            for _ in 0..duration_seconds {
                monotonic_now += SECOND;
                steady_offset +=
                    convergence.compute_correction(wall_offset - steady_offset, monotonic_now);
            }
            steady_offset
        })
    }

    #[test]
    fn a_step_backward_is_absorbed_at_five_percent() {
        let offset = -3600 * SECOND;
        assert_eq!(
            simulate_phases([(offset, 100), (offset, 72_000)]),
            [-5 * SECOND, offset]
        );
    }

    #[test]
    fn a_step_forward_that_is_undone_leaves_no_trace() {
        assert_eq!(
            simulate_phases([(YEAR, 600), (0, 600), (YEAR, 3000)]),
            [30 * SECOND, 0, 150 * SECOND]
        );
    }

    #[test]
    fn a_step_forward_that_lasts_an_hour_is_adopted() {
        assert_eq!(
            simulate_phases([(YEAR, 3600), (YEAR, 1)]),
            [180 * SECOND, YEAR]
        );
    }
}
