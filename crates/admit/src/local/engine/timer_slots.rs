//! Where a gate keeps its timer.

use std::time::Instant;

use crate::time::Timer;

/// Guarded by the gate's lock.
#[derive(Default)]
pub(super) struct Timers {
    /// For the system's time, and for simulated time, which only tests have.
    pub(super) slots: [Option<Slot>; 2],
    /// The last timer's serial, by which its waker knows whether it has been replaced.
    pub(super) serial: u64,
}

pub(super) struct Slot {
    pub(super) serial: u64,
    pub(super) end: Instant,
    /// A timer may wake while it is first polled, so that happens outside the lock, between
    /// reserving the slot and filling it.
    pub(super) timer: Option<Timer>,
}

impl Timers {
    pub(super) fn find(&mut self, serial: u64) -> Option<&mut Option<Slot>> {
        self.slots.iter_mut().find(|slot| slot.as_ref().is_some_and(|slot| slot.serial == serial))
    }
}
