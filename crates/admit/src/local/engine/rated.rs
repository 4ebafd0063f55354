//! What a gate with rates does around its lock.

use std::sync::atomic::Ordering::Relaxed;

use super::{Engine, State};
use crate::{
    Key, Rate,
    machine::{Claim, SOLE_LANE},
    util::{
        Id,
        sync::{MutexGuard, lock},
    },
};

impl Engine {
    /// A hint that the short cuts of a gate without rates are not worth a try.
    #[inline(always)]
    pub(crate) fn may_have_rates(&self) -> bool {
        self.has_rates.load(Relaxed)
    }

    /// The rates must have passed [`Rate::check_all`].
    pub(crate) fn set_rates(&self, rates: Vec<Rate>) {
        self.with(|state| {
            self.has_rates.store(!rates.is_empty(), Relaxed);
            state.machine.set_rates(rates, self.config.clock.now());
        });
    }

    /// The usual admission of a request that gives no costs: one lock, one reading of the clock,
    /// and no allocation. `None` decides nothing.
    #[inline]
    pub(crate) fn admit_within_rates<K: Key>(&self, key: &K, weight: usize) -> Option<Claim> {
        if self.watch.is_some() {
            return None;
        }
        let hash = self.keyring.as_ref().map(|keyring| keyring.hash(key));
        let mut state = lock(&self.state);
        // The clock is read under the lock, so that no charge is older than its admission.
        let now = self.config.clock.now();
        let lane = match hash {
            Some(hash) => Some(state.keyed().1.lane_of(hash, key)?),
            None => SOLE_LANE,
        };
        state.machine.admit_within_rates(lane, weight, now)
    }

    /// Tells the time to a machine with rates, if an event may grant a waiter.
    #[inline(always)]
    pub(super) fn catch_up(&self, state: &mut State) {
        if state.machine.has_rates() && state.machine.has_waiters() {
            self.tell_time(state);
        }
    }

    #[inline(never)]
    pub(super) fn release_within_rates(&self, mut state: MutexGuard<'_, State>, claim: Claim) {
        self.catch_up(&mut state);
        state.machine.release(claim);
        self.finish(state);
    }

    pub(crate) fn settle(&self, receipt: Id, unit: &str, cost: u64) {
        self.with(|state| state.machine.settle_cost(receipt, unit, cost));
    }
}
