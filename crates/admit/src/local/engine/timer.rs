//! The gate's timer, which tells the machine the time when it has asked to look again.
//!
//! The timer belongs to no task. Its waker visits the gate itself, so it does not matter who set it
//! or which waiters are polled. It may be set too early, and is then set again when it fires. So
//! only an event that brings `Machine::next_look` forward must call [`Engine::set_timer`]. On a
//! gate with rates any event may, so each visit ends with [`Engine::timer_setter`].
//!
//! It runs on the process's timer thread, because the runtime that set a pause may stop. On tokio's
//! paused time it is a tokio timer, and moves to that thread if the runtime shuts down.

use std::{
    sync::{Arc, Weak},
    task::{Context, Wake, Waker},
    time::Instant,
};

use super::{Engine, State, timer_slots::Slot};
use crate::{Clock, time::detached_timer, util::sync::lock};

/// The waker of one timer.
struct Ring {
    engine: Weak<Engine>,
    serial: u64,
    end: Instant,
}

/// A waker that sets the timer. It is woken with the waiters, once no lock is held.
struct Setter(Weak<Engine>);

impl Engine {
    /// What to wake so that a timer is set for the machine's next look, unless one fires by then.
    #[inline(never)]
    pub(super) fn timer_setter(&self, state: &State) -> Option<Waker> {
        let end = state.machine.has_waiters().then(|| state.machine.next_look())??;
        let is_set = state.timers.slots.iter().flatten().any(|slot| slot.end <= end);
        (!is_set).then(|| Waker::from(Arc::new(Setter(Weak::clone(&self.this)))))
    }

    /// Sees to it that a timer on `clock` fires no later than the machine's next look, or stops the
    /// timers if there is none.
    #[cold]
    pub(crate) fn set_timer(self: &Arc<Self>, clock: Clock) {
        loop {
            let is_simulated = clock.is_simulated();
            let mut state = lock(&self.state);
            let State { machine, timers, .. } = &mut *state;
            let Some(end) = machine.next_look() else {
                let stopped = std::mem::take(&mut timers.slots);
                drop(state);
                return drop(stopped);
            };
            let slot = &mut timers.slots[usize::from(is_simulated)];
            if slot.as_ref().is_some_and(|slot| slot.end <= end) {
                return;
            }
            timers.serial += 1;
            let serial = timers.serial;
            let replaced = slot.replace(Slot { serial, end, timer: None });
            drop(state);
            drop(replaced);

            let waker = Waker::from(Arc::new(Ring { engine: Arc::downgrade(self), serial, end }));
            let mut timer = detached_timer(end, is_simulated);
            if timer.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
                let mut state = lock(&self.state);
                if let Some(Some(slot)) = state.timers.find(serial) {
                    slot.timer = Some(timer);
                }
                return;
            }
            self.timer_fired(serial, clock);
        }
    }

    /// Returns whether that timer was still wanted.
    fn timer_fired(&self, serial: u64, clock: Clock) -> bool {
        // The slot is emptied after the visit, which so leaves the next timer to the caller.
        self.with(|state| state.machine.advance(clock.now()));
        let fired = lock(&self.state).timers.find(serial).and_then(Option::take);
        fired.is_some()
    }
}

impl Wake for Setter {
    fn wake(self: Arc<Self>) {
        if let Some(engine) = self.0.upgrade() {
            engine.set_timer(engine.config.clock);
        }
    }
}

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let Some(engine) = self.engine.upgrade() else { return };
        // A runtime fires its timers early when it shuts down, and takes no new ones.
        let clock = Some(engine.config.clock).filter(|clock| clock.now() >= self.end);
        let clock = clock.unwrap_or(Clock::System);
        if engine.timer_fired(self.serial, clock) {
            engine.set_timer(clock);
        }
    }
}
