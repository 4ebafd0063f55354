//! Waking a task when its wait ends.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Instant,
};

use super::Clock;
use crate::util::sync::{Delay, system_now};

pub(crate) type Timer = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

/// The end of a wait, and a timer that is set only if the task does go to sleep.
pub(crate) struct Alarm {
    pub(crate) end: Instant,
    timer: Option<Timer>,
}

impl Alarm {
    pub(crate) fn new(end: Instant) -> Self {
        Self { end, timer: None }
    }

    #[cfg(all(test, feature = "tokio", not(admit_loom)))]
    pub(crate) fn is_set(&self) -> bool {
        self.timer.is_some()
    }

    /// Ready when the timer has fired. The clock has the last word: if the caller finds that time
    /// is left after all, the next poll sets a new timer.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, clock: Clock) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| set_timer(clock, self.end));
        timer.as_mut().poll(cx).map(|()| self.timer = None)
    }
}

/// The end of a wait, by the clock of one of tokio's runtimes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Due {
    #[cfg(feature = "tokio")]
    runtime: tokio::runtime::Id,
    pub(crate) end: Instant,
}

impl Due {
    /// `None` unless `clock` is that of the caller's runtime.
    #[inline]
    #[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
    pub(crate) fn in_runtime(clock: Clock, end: Instant) -> Option<Self> {
        #[cfg(feature = "tokio")]
        if clock == Clock::Auto {
            return Some(Self { runtime: tokio::runtime::Handle::try_current().ok()?.id(), end });
        }
        None
    }

    /// Whether it is in the same runtime as `other`, and no later.
    #[inline]
    pub(crate) fn comes_by(self, other: Self) -> bool {
        #[cfg(feature = "tokio")]
        if self.runtime != other.runtime {
            return false;
        }
        self.end <= other.end
    }
}

fn set_timer(clock: Clock, end: Instant) -> Timer {
    #[cfg(feature = "tokio")]
    if clock == Clock::Auto && tokio::runtime::Handle::try_current().is_ok() {
        return Box::pin(tokio::time::sleep_until(end.into()));
    }
    Box::pin(Delay::new(end.saturating_duration_since(clock.now())))
}

/// A timer that no task polls. It needs no runtime, unless it is for that runtime's simulated time.
#[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
pub(crate) fn detached_timer(end: Instant, is_simulated: bool) -> Timer {
    #[cfg(feature = "tokio")]
    if is_simulated {
        // Its first poll must set it, even if the caller's task has used up its budget.
        return Box::pin(tokio::task::unconstrained(tokio::time::sleep_until(end.into())));
    }
    Box::pin(Delay::new(end.saturating_duration_since(system_now())))
}
