//! Clocks, a request's time options, and the two ways to sleep.

mod alarm;
mod coop;
mod options;
mod park;

use std::time::{Duration, Instant};

pub(crate) use self::{
    alarm::{Alarm, Due, Timer, detached_timer},
    options::TimeOptions,
    park::block_until,
};
pub use self::{options::Time, park::block_on};
use crate::util::sync::system_now;

/// Which clock a gate's timeouts, deadlines and timed pauses follow.
///
/// [`blocking`](crate::Request::blocking) always follows the system's.
///
/// ```
/// use admit::{Clock, Gate};
///
/// // For a tokio runtime that was built without a time driver.
/// let gate = Gate::builder(8).clock(Clock::System).build()?;
/// # Ok::<(), admit::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// With the `tokio` feature and inside a tokio runtime: that runtime's clock, timer and
    /// cooperative budget, so paused time works. Anywhere else: the same as `System`.
    ///
    /// As with `tokio::time::sleep`, a timed wait panics in a runtime that has no time driver.
    #[default]
    Auto,
    /// The system's monotonic clock. The first timed `.await` or pause starts one timer thread for
    /// the process.
    System,
}

impl Clock {
    #[inline]
    pub(crate) fn now(self) -> Instant {
        #[cfg(feature = "tokio")]
        if self == Self::Auto {
            // Outside a runtime, this is the system's time.
            return tokio::time::Instant::now().into_std();
        }
        system_now()
    }

    /// Whether it is a tokio clock that has been paused, and so has left the system's.
    ///
    /// tokio cannot be asked. The system's time lies between two readings of a clock that follows
    /// it, and a stopped clock cannot pass that test twice by chance.
    pub(crate) fn is_simulated(self) -> bool {
        cfg!(feature = "tokio")
            && self == Self::Auto
            && !(0..2).all(|_| [self.now(), system_now(), self.now()].is_sorted())
    }
}

/// The instant `wait` after `now`, or `None` if that is as good as never. Timers add to the
/// instants that they are given, so one that is merely representable is not safe to hand them.
pub(crate) fn after(now: Instant, wait: Duration) -> Option<Instant> {
    const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    now.checked_add(wait).filter(|_| wait < NEVER)
}
