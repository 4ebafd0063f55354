//! Where a gate keeps its timer.

use std::time::Instant;

use crate::time::{Due, Timer};

/// Guarded by the gate's lock.
#[derive(Default)]
pub(super) struct Timers {
    /// For the system's time, and for simulated time, which only tests have.
    pub(super) slots: [Option<Slot>; 2],
    /// The last timer's serial, by which its waker knows whether it has been replaced.
    pub(super) serial: u64,
    /// The timer for the waiters' timeouts. Like a slot, it is reserved before it is set.
    pub(super) shared: Option<(Due, Option<Timer>)>,
}

pub(super) struct Slot {
    pub(super) serial: u64,
    pub(super) end: Instant,
    /// A timer may wake while it is first polled, so that happens outside the lock, between
    /// reserving the slot and filling it.
    pub(super) timer: Option<Timer>,
}

impl Timers {
    #[inline(always)]
    pub(super) fn covers(&self, due: Due) -> bool {
        self.shared.as_ref().is_some_and(|(shared, _)| shared.comes_by(due))
    }

    /// Whether a timer for `due` would serve everyone who relies on the present one.
    pub(super) fn may_share(&self, due: Due) -> bool {
        self.shared.as_ref().is_none_or(|&(shared, _)| shared != due && due.comes_by(shared))
    }

    pub(super) fn find(&mut self, serial: u64) -> Option<&mut Option<Slot>> {
        self.slots.iter_mut().find(|slot| slot.as_ref().is_some_and(|slot| slot.serial == serial))
    }
}
