//! A request's time options, and what they mean at a given instant.

use std::time::{Duration, Instant};

use super::{Clock, after};

/// What the clock means for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// It may wait.
    Left,
    /// It may take a permit, but not wait for one.
    WaitOver,
    /// A permit would be of no use.
    TooLate,
}

/// The time options.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimeOptions {
    /// The longest wait.
    pub(crate) timeout: Option<Duration>,
    /// When the caller's time ends.
    pub(crate) deadline: Option<Instant>,
    /// What must be left before the deadline.
    pub(crate) min_remaining: Duration,
}

impl TimeOptions {
    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.timeout.is_some() || self.deadline.is_some()
    }

    /// For a request that has yet to wait. Only a deadline makes this read the clock.
    #[inline]
    pub(crate) fn on_arrival(&self, clock: Clock) -> Time {
        let time = self.deadline.map_or(Time::Left, |_| self.at(clock.now(), None));
        match time {
            Time::Left if self.timeout == Some(Duration::ZERO) => Time::WaitOver,
            _ => time,
        }
    }

    /// For a waiter whose wait ends at `end`.
    #[inline]
    pub(crate) fn in_queue(&self, clock: Clock, end: Option<Instant>) -> Time {
        end.map_or(Time::Left, |_| self.at(clock.now(), end))
    }

    /// When a wait that starts now ends, if ever.
    #[inline]
    pub(crate) fn end_of_wait(&self, clock: Clock) -> Option<Instant> {
        if !self.is_timed() {
            return None;
        }
        let now = clock.now();
        let slack = self.slack(now).unwrap_or_default();
        after(now, self.timeout.map_or(slack, |timeout| timeout.min(slack)))
    }

    pub(crate) fn at(&self, now: Instant, end: Option<Instant>) -> Time {
        match self.slack(now) {
            None => Time::TooLate,
            Some(Duration::ZERO) => Time::WaitOver,
            Some(_) if end.is_some_and(|end| now >= end) => Time::WaitOver,
            Some(_) => Time::Left,
        }
    }

    /// How much longer a permit would be of use, or `None` if it no longer is.
    fn slack(&self, now: Instant) -> Option<Duration> {
        match self.deadline {
            Some(deadline) => deadline.checked_duration_since(now)?.checked_sub(self.min_remaining),
            None => Some(Duration::MAX),
        }
    }
}
