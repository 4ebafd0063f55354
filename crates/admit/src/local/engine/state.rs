//! Everything that the gate's lock guards.

use std::time::Instant;

use super::timer_slots::Timers;
use crate::{
    adaptive::Adaptive,
    local::{keys::KeyTable, mailboxes::Posted},
    machine::{Claim, Machine},
    watch::Records,
};

/// Guarded by `Engine::state`. What a hand-off writes comes first, to share a cache line with the
/// lock.
#[repr(C)]
pub(crate) struct State {
    /// Whether the fast path has a loan from the machine.
    pub(super) lent: bool,
    pub(super) posted: Posted,
    pub(crate) machine: Machine,
    pub(crate) keys: Option<KeyTable>,
    pub(crate) records: Option<Box<Records>>,
    pub(crate) adaptive: Option<Box<Adaptive>>,
    pub(super) timers: Timers,
}

impl State {
    #[inline(always)]
    pub(super) fn keyed(&mut self) -> (&mut Machine, &mut KeyTable) {
        (&mut self.machine, self.keys.as_mut().expect("a gate with a keyring has a table"))
    }

    /// Sets a fixed gate's limit or an adaptive one's upper bound, and returns the old one.
    pub(crate) fn set_limit(&mut self, limit: usize) -> usize {
        match &mut self.adaptive {
            Some(adaptive) => adaptive.set_bound(limit, &mut self.machine),
            None => self.machine.set_limits(limit, limit),
        }
    }

    /// `now` is needed only for the metrics.
    #[inline(always)]
    pub(crate) fn release(&mut self, claim: Claim, now: Option<Instant>) {
        self.machine.release(claim);
        if let Some(records) = &mut self.records {
            records.released(claim, now);
        }
    }

    /// Updates the records, if the gate is watched. `now` is from `Engine::watch_time`.
    #[inline(always)]
    pub(crate) fn note<R>(
        &mut self,
        now: Option<Instant>,
        update: impl FnOnce(&mut Records, Instant) -> R,
    ) -> Option<R> {
        now.and_then(|now| Some(update(self.records.as_mut()?, now)))
    }
}
