//! A gate's clock, which all processes read alike.
//!
//! It counts the time for which the host was suspended. A process from which `/proc` hides the boot
//! id follows the wall clock.

use crate::sys::clocks::Reading;

/// The gate's time at one instant, and what the host's clocks showed then.
///
/// Within a boot the gate's time follows the uptime, so setting the wall clock changes nothing.
/// From one boot to the next it follows the wall clock, but never goes back behind `time`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Clock {
    /// In microseconds.
    pub(crate) time: u64,
    host: Reading,
}

impl Clock {
    /// The same clock at this instant. One that has never been read starts at the wall clock.
    pub(crate) fn read(&self) -> Self {
        self.at(Reading::now())
    }

    fn at(&self, host: Reading) -> Self {
        let passed = match !host.boot.is_empty() && host.boot == self.host.boot {
            true => host.uptime.saturating_sub(self.host.uptime),
            false => host.wall.saturating_sub(self.host.wall),
        };
        Self { time: self.time.saturating_add(passed), host }
    }

    /// Whether storing this reading would make the `stored` clock follow the uptime again.
    pub(crate) fn has_rebooted_since(&self, stored: &Self) -> bool {
        !self.host.boot.is_empty() && self.host.boot != stored.host.boot
    }

    pub(super) fn encode(&self) -> String {
        let Reading { boot, uptime, wall } = &self.host;
        format!("{}\t{boot}\t{uptime}\t{wall}", self.time)
    }

    pub(super) fn decode(text: &str) -> Option<Self> {
        let [time, boot, uptime, wall] = Vec::from_iter(text.split('\t'))[..] else { return None };
        let (uptime, wall) = (uptime.parse().ok()?, wall.parse().ok()?);
        Some(Self { time: time.parse().ok()?, host: Reading { boot: boot.into(), uptime, wall } })
    }
}

#[test]
fn the_time_follows_the_uptime_within_a_boot_and_the_wall_clock_between_boots() {
    let host = |boot: &str, uptime, wall| Reading { boot: boot.into(), uptime, wall };
    let clock = Clock::default().at(host("first", 50, 9000));
    for (host, time) in [
        (host("first", 70, 1), 9020),
        (host("first", 70, 99_000), 9020),
        (host("second", 70, 9500), 9500),
        (host("second", 70, 1), 9000),
        (host("", 70, 9500), 9500),
    ] {
        assert_eq!(clock.at(host).time, time);
    }
    assert_eq!(Clock::decode(&clock.encode()), Some(clock));
}
