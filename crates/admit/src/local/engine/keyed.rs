//! What a gate with keys does around its lock: it hashes a key before, and drops idle keys after.

use std::{
    any::Any,
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{Engine, State};
use crate::{
    Key, KeySettings, KeyStats,
    local::keys::KeyTable,
    machine::{Claim, KeyHash, LaneId, Machine, SOLE_LANE},
    util::{
        contain,
        sync::{MutexGuard, lock},
    },
};

/// What a keyed gate needs outside its lock.
pub(crate) struct Keyring {
    /// Seeded at random, because keys come from strangers.
    hasher: RandomState,
    /// Spares an arrival a visit that would decide nothing. Relaxed: it is only a hint.
    has_waiters: AtomicBool,
    /// Forgets the idle keys, and drops them once the lock is released.
    sweep_and_unlock: fn(MutexGuard<'_, State>),
    pub(super) release: fn(&Engine, KeyHash, usize),
    lane_of_hash: fn(&mut KeyTable, &mut Machine, KeyHash) -> LaneId,
}

impl Keyring {
    pub(crate) fn new<K: Key>() -> (Self, KeyTable) {
        let keyring = Self {
            hasher: RandomState::new(),
            has_waiters: AtomicBool::new(false),
            sweep_and_unlock: sweep_and_unlock::<K>,
            release: release::<K>,
            lane_of_hash: KeyTable::lane_of_hash::<K>,
        };
        (keyring, KeyTable::new::<K>())
    }

    #[inline(always)]
    pub(super) fn hash<K: Key>(&self, key: &K) -> KeyHash {
        KeyHash::new(self.hasher.hash_one(key))
    }

    #[inline(always)]
    pub(super) fn unlock(&self, state: MutexGuard<'_, State>) {
        if self.has_waiters.load(Relaxed) != state.machine.has_waiters() {
            self.has_waiters.store(state.machine.has_waiters(), Relaxed);
        }
        if state.machine.has_idle_lanes() {
            (self.sweep_and_unlock)(state);
        }
    }
}

fn release<K: Key>(engine: &Engine, hash: KeyHash, weight: usize) {
    let mut state = lock(&engine.state);
    engine.catch_up(&mut state);
    let (machine, keys) = state.keyed();
    let is_quiet = machine.is_quiet();
    let forgotten = keys.release::<K>(machine, hash, weight);
    // With nobody to wake and no lane to sweep, the visit has nothing left to do.
    match is_quiet && !machine.has_idle_lanes() {
        true => drop(state),
        false => engine.finish(state),
    }
    contain(|| drop(forgotten));
}

fn sweep_and_unlock<K: Key>(mut guard: MutexGuard<'_, State>) {
    let (machine, keys) = guard.keyed();
    let forgotten = keys.sweep::<K>(machine);
    drop(guard);
    forgotten.finish(drop);
}

impl Engine {
    /// The usual admission on an unwatched gate with keys, which gives the key no lane. `None`
    /// decides nothing, and leaves the key where it is.
    #[inline(always)]
    pub(crate) fn admit_without_lane<K: Key>(
        &self,
        key: &mut Option<K>,
        weight: usize,
    ) -> Option<Claim> {
        let is_usual =
            |keyring: &&Keyring| self.watch.is_none() && !keyring.has_waiters.load(Relaxed);
        let hash = self.keyring.as_ref().filter(is_usual)?.hash(key.as_ref()?);
        let mut state = lock(&self.state);
        let (machine, keys) = state.keyed();
        keys.admit(machine, hash, key, weight).then_some(())?;
        drop(state);
        // If the gate knew the key, this copy is left over. Its panic must not lose the claim.
        contain(|| drop(key.take()));
        Some(Claim::by_hash(weight, hash))
    }

    /// The same claim in a form that the machine understands.
    pub(crate) fn with_a_lane(&self, claim: Claim) -> Claim {
        let (Some(hash), Some(keyring)) = (claim.hash(), &self.keyring) else { return claim };
        let mut state = lock(&self.state);
        let (machine, keys) = state.keyed();
        Claim::new(claim.weight, (keyring.lane_of_hash)(keys, machine, hash), false)
    }

    /// Runs `event` on the lane of `key`. The key is taken only if the gate did not know it, so
    /// that it is never dropped under the lock.
    #[inline(always)]
    pub(crate) fn with_lane<K: Key, R>(
        &self,
        key: &mut Option<K>,
        event: impl FnOnce(&mut State, LaneId) -> R,
    ) -> R {
        let (Some(keyring), Some(known)) = (&self.keyring, &key) else {
            return self.with(|state| event(state, SOLE_LANE));
        };
        let hash = keyring.hash(known);
        let mut state = self.enter();
        let (machine, keys) = state.keyed();
        let (lane, opened) = keys.find_or_open(machine, hash, key);
        let result = event(&mut state, lane);
        if opened {
            state.machine.review_lane(lane);
        }
        self.finish(state);
        result
    }

    pub(crate) fn key_settings<K: Key>(&self) -> Vec<KeySettings<K>> {
        // Out here for the same reason as in `key_stats`.
        let mut all = Vec::new();
        self.with(|State { machine, keys, .. }| match keys {
            Some(keys) => keys.read_settings(machine, &mut all),
            // The one key of a gate without keys is `()`.
            None => {
                let key = (&() as &dyn Any).downcast_ref::<K>();
                all.extend(key.and_then(|key| machine.key_settings(SOLE_LANE, key)));
            }
        });
        all
    }

    pub(crate) fn key_stats<K: Key>(&self) -> Vec<KeyStats<K>> {
        // Declared out here so that, should a clone panic, the others are dropped after unlocking.
        let mut all = Vec::new();
        self.with(|State { machine, keys, .. }| {
            if let Some(keys) = keys {
                keys.read_stats(machine, &mut all);
            }
        });
        all
    }
}
