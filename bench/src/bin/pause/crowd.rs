//! What the benchmark needs of a gate and its waiters.

use std::time::{Duration, SystemTime};

use admit_bench::Result;

/// How long a step may take before the benchmark gives up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A gate that starts full. A waiter that is admitted reports the time, and keeps its permit.
pub(crate) trait Crowd {
    /// Adds waiters until `count` are in the queue.
    fn fill(&mut self, count: usize) -> Result;

    fn pause_and_raise_limit(&mut self, length: Duration, more: usize) -> Result;

    fn kill_front(&mut self) -> Result;

    fn first_start_after(&mut self, time: SystemTime) -> Result<SystemTime>;

    /// The CPU time so far of the other processes that take part.
    fn cpu_of_others(&self) -> Result<Duration>;
}
