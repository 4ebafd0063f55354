//! The clocks of the host.

use std::{fs, sync::OnceLock, time::SystemTime};

use admit::fork::PerProcess;
use rustix::time::{ClockId, clock_gettime};

use super::process::boot_id;

/// What the clocks show at one instant, in microseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    /// The id of this boot, or nothing if `/proc` hides it.
    pub(crate) boot: String,
    /// The time since the boot, which includes any time that the host was suspended.
    pub(crate) uptime: u64,
    /// The time since 1970, which an operator may set back.
    pub(crate) wall: u64,
}

impl Reading {
    pub(crate) fn now() -> Self {
        // A child of `fork` may be in another time namespace.
        static BOOT: PerProcess<OnceLock<(String, i64)>> = PerProcess::new();
        let read = || {
            let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
            (boot_id().unwrap_or_default(), boottime_offset(&offsets))
        };
        let (boot, offset) = BOOT.get().get_or_init(read).clone();
        let uptime = clock_gettime(ClockId::Boottime);
        let uptime = uptime.tv_sec * 1_000_000 + uptime.tv_nsec / 1000 - offset;
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Self { boot, uptime: uptime.try_into().unwrap_or(0), wall }
    }
}

/// The microseconds that a container's time namespace adds to the host's uptime.
fn boottime_offset(offsets: &str) -> i64 {
    let line = offsets.lines().find_map(|line| line.strip_prefix("boottime"));
    let mut numbers = line.unwrap_or_default().split_whitespace().flat_map(str::parse::<i64>);
    numbers.next().unwrap_or(0) * 1_000_000 + numbers.next().unwrap_or(0) / 1000
}

#[test]
fn the_offset_of_a_time_namespace_is_read_in_microseconds() {
    assert_eq!(boottime_offset("monotonic  7  0\nboottime  -3  500000000\n"), -2_500_000);
    assert_eq!(boottime_offset(""), 0);
}
