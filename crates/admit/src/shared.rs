//! What the handles of one gate share: the word, and the machine behind its lock.

use std::{borrow::Cow, sync::Arc, task::Waker};

use crate::{
    Priority,
    builder::Config,
    foreign::{Batch, contain},
    keys::{KeyTable, Keyring},
    machine::{Ask, Claim, Machine, SOLE_LANE, WaiterId},
    sync::{Mutex, MutexGuard, lock},
    time::Alarm,
    word::{MAX_LOAN, Word},
};

/// A gate as a request or a permit holds it: borrowed for speed, or owned to outlive the borrow.
pub(crate) type Handle<'a> = Cow<'a, Arc<Shared>>;

pub(crate) struct Shared {
    pub(crate) word: Word,
    state: Mutex<State>,
    pub(crate) keyring: Option<Keyring>,
    pub(crate) config: Config,
}

/// Guarded by `Shared::state`.
pub(crate) struct State {
    pub(crate) machine: Machine,
    pub(crate) keys: Option<KeyTable>,
    /// Whether the word has a loan from the machine.
    lent: bool,
}

impl Shared {
    pub(crate) fn new(config: Config, keys: Option<(Keyring, KeyTable)>) -> Arc<Self> {
        let machine = Machine::new(config.limit, config.max_waiting, config.per_key);
        let (keyring, keys) = keys.unzip();
        let state = Mutex::new(State { machine, keys, lent: false });
        let shared = Self { word: Word::sealed(), state, keyring, config };
        // The first visit opens the word.
        shared.with(|_| ());
        Arc::new(shared)
    }

    /// Runs `event` on the exact state, under the lock, then wakes those whom it concerns.
    ///
    /// `event` must not run or drop anything foreign. It returns such things to its caller.
    #[inline(always)]
    pub(crate) fn with<R>(&self, event: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.enter();
        let result = event(&mut state);
        self.leave(state).finish(Waker::wake);
        result
    }

    /// Takes the lock and calls in the word's loan, which makes the machine exact.
    #[inline(always)]
    pub(crate) fn enter(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        if state.lent {
            state.lent = false;
            let (free, admitted) = self.word.seal();
            state.machine.repay(free, admitted);
        }
        #[cfg(test)]
        state.machine.validate();
        state
    }

    /// Makes a new loan if it can, and lets go of the lock. A panic that skips this only leaves the
    /// word sealed until the next visit.
    #[inline(always)]
    #[must_use = "these waiters sleep until they are woken"]
    pub(crate) fn leave(&self, mut state: MutexGuard<'_, State>) -> Batch<Waker> {
        if let Some(loan) = state.machine.lend(MAX_LOAN) {
            state.lent = true;
            self.word.open(loan);
        }
        let woken = state.machine.take_woken();
        match &self.keyring {
            Some(keyring) if state.machine.has_idle_lanes() => keyring.sweep_and_unlock(state),
            _ => drop(state),
        }
        woken
    }

    #[inline(always)]
    pub(crate) fn release(&self, claim: Claim) {
        if !self.word.give(claim.weight) {
            self.release_to_machine(claim);
        }
    }

    #[inline(never)]
    fn release_to_machine(&self, claim: Claim) {
        self.with(|state| state.machine.release(claim));
    }

    /// The usual start of a wait on a gate without keys: it is full, so nobody is woken and nothing
    /// is lent. `None` decides nothing.
    #[inline(never)]
    pub(crate) fn join(
        &self,
        weight: usize,
        priority: Priority,
        waker: &Waker,
    ) -> Option<WaiterId> {
        let (ask, waker) = (Ask { weight, lane: SOLE_LANE, priority }, waker.clone());
        let mut state = self.enter();
        if state.machine.must_join(ask) {
            return Some(state.machine.join(ask, Some(waker)));
        }
        drop(state);
        contain(|| drop(waker));
        None
    }

    /// The usual end of a wait, which needs the lock but leaves the word alone.
    #[inline(never)]
    pub(crate) fn collect(&self, id: WaiterId) -> Option<Claim> {
        let machine = &mut lock(&self.state).machine;
        machine.is_granted(id).then(|| machine.collect(id))
    }

    #[inline(never)]
    pub(crate) fn cancel(&self, id: WaiterId, alarm: Option<Box<Alarm>>) {
        let waker = self.with(|state| state.machine.cancel(id));
        contain(|| drop((waker, alarm)));
    }
}
