//! The wall clock's whole seconds, on which gates agree without talking.

use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);

/// The gate's own clock plus a fixed offset, so it also works on paused time.
pub(super) struct WallClock {
    /// The current second since 1970, and when it ends.
    second: u64,
    end: Instant,
}

impl WallClock {
    /// The wall clock shows `since_1970` at `now`.
    pub(super) fn new(now: Instant, since_1970: Duration) -> Self {
        let spent = Duration::from_nanos(since_1970.subsec_nanos().into());
        Self { second: since_1970.as_secs(), end: now + (SECOND - spent) }
    }

    /// The second that `now` is in, if that is later than the last one.
    #[inline]
    pub(super) fn new_second(&mut self, now: Instant) -> Option<u64> {
        (now >= self.end).then(|| self.advance(now))
    }

    pub(super) fn start_of_second(&self) -> Instant {
        self.end - SECOND
    }

    #[cold]
    fn advance(&mut self, now: Instant) -> u64 {
        let seconds = (now - self.end).as_secs() + 1;
        (self.second, self.end) = (self.second + seconds, self.end + Duration::from_secs(seconds));
        self.second
    }
}
