//! One of tokio's timers for all the timeouts in a queue that moves.
//!
//! Setting and cancelling a timer costs as much as the rest of a wait, and most waits end long
//! before their timeout. So a waiter sets none if the gate has one in its runtime that fires in
//! time. When that fires, it wakes the waiters that relied on it, and they set timers of their own.

use std::{
    sync::{Arc, Weak},
    task::{Context, Wake, Waker},
};

use super::Engine;
use crate::{
    time::{Due, detached_timer},
    util::sync::lock,
};

struct Ring(Weak<Engine>);

impl Engine {
    #[cfg(all(test, feature = "tokio", not(admit_loom)))]
    pub(crate) fn shared_alarm_end(&self) -> Option<std::time::Instant> {
        lock(&self.state).timers.shared.as_ref().map(|(due, _)| due.end)
    }

    /// Has the shared timer fire by `due`, unless it is in another runtime. The caller has set a
    /// timer of its own, so its runtime has a time driver.
    #[cold]
    pub(crate) fn share_alarm(&self, due: Due) {
        let mut state = lock(&self.state);
        if !state.timers.may_share(due) {
            return;
        }
        let replaced = state.timers.shared.replace((due, None));
        drop(state);
        drop(replaced);

        let waker = Waker::from(Arc::new(Ring(Weak::clone(&self.this))));
        let mut timer = detached_timer(due.end, true);
        if timer.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            return waker.wake();
        }
        let mut state = lock(&self.state);
        if let Some((_, slot @ None)) = state.timers.shared.as_mut().filter(|(it, _)| *it == due) {
            *slot = Some(timer);
        }
    }
}

impl Wake for Ring {
    /// A timer that has been replaced may still fire, which only wakes the waiters early.
    fn wake(self: Arc<Self>) {
        if let Some(engine) = self.0.upgrade() {
            let _fired = engine.with(|state| {
                state.machine.wake_those_without_timers();
                state.timers.shared.take()
            });
        }
    }
}
