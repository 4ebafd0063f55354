//! What the handles of one gate share: the fast path, and the machine behind its lock.

mod hand_off;
mod keyed;
mod quiet;
mod rated;
mod resizing;
mod shared_alarm;
mod state;
mod timer;
mod timer_slots;
mod watched;

use std::{
    borrow::Cow,
    sync::{Arc, Weak, atomic::AtomicBool},
    task::Waker,
};

pub(crate) use self::{hand_off::Timing, keyed::Keyring, state::State};
use crate::{
    Reason, Refusal, Stats,
    adaptive::Adaptive,
    local::{
        config::Config,
        fast_path::{FastPath, MAX_LOAN},
        keys::KeyTable,
        mailboxes::{Mailboxes, Posted},
        refusal_count::RefusalCount,
    },
    machine::{Claim, Machine, WaiterId},
    util::{
        Batch, contain,
        sync::{Mutex, MutexGuard, lock},
    },
    watch::{Records, Watch},
};

/// A gate as a request or a permit holds it: borrowed for speed, or owned to outlive the borrow.
pub(crate) type Handle<'a> = Cow<'a, Arc<Engine>>;

/// The first three fields are whole cache lines, so the lock starts one.
#[repr(C)]
pub(crate) struct Engine {
    pub(crate) fast_path: FastPath,
    pub(crate) mailboxes: Mailboxes,
    refusals: RefusalCount,
    /// Lock it through [`enter`](Self::enter), unless the units play no part.
    pub(crate) state: Mutex<State>,
    /// Whether it has neither keys nor a watch, so that the fast path and the short cuts may serve
    /// it.
    pub(crate) plain: bool,
    /// Relaxed: it is only a hint, and the machine has the last word.
    has_rates: AtomicBool,
    pub(crate) keyring: Option<Keyring>,
    pub(crate) watch: Option<Watch>,
    pub(crate) config: Config,
    /// For the timer, which any visit to a gate with rates may have to set.
    this: Weak<Self>,
}

impl Engine {
    pub(crate) fn new(config: Config, keys: Option<(Keyring, KeyTable)>) -> Arc<Self> {
        let mut machine =
            Machine::new(config.limit, config.max_waiting, config.per_key, keys.is_some());
        if config.wanted.holders {
            machine.log_grants();
        }
        let has_rates = !config.rates.is_empty();
        if has_rates {
            machine.set_rates(config.rates.clone(), config.clock.now());
        }
        let watch = Watch::new(config.wanted, config.label());
        let records = watch.as_ref().map(|_| Box::new(Records::new(config.wanted.metrics)));
        let adaptive = config.wanted.adaptive.then(|| {
            let Config { limit, floor, ceiling, clock, wall_time, .. } = config;
            Box::new(Adaptive::new(limit, floor..=ceiling, clock.now(), wall_time, &mut machine))
        });
        let (keyring, keys) = keys.unzip();
        let state = Mutex::new(State {
            machine,
            keys,
            records,
            adaptive,
            lent: false,
            posted: Posted::default(),
            timers: timer_slots::Timers::default(),
        });
        let plain = keyring.is_none() && watch.is_none();
        let engine = Arc::new_cyclic(|this| Self {
            fast_path: FastPath::sealed(),
            mailboxes: Mailboxes::default(),
            refusals: RefusalCount::default(),
            state,
            plain,
            keyring,
            watch,
            config,
            has_rates: has_rates.into(),
            this: Weak::clone(this),
        });
        // The first visit opens the fast path.
        engine.with(|_| ());
        engine
    }

    /// Runs `event` on the exact state, under the lock, then wakes those whom it concerns.
    ///
    /// `event` must not run or drop anything foreign. It returns such things to its caller.
    #[inline(always)]
    pub(crate) fn with<R>(&self, event: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.enter();
        let result = event(&mut state);
        self.finish(state);
        result
    }

    pub(crate) fn stats(&self) -> Stats {
        self.with(|state| {
            let mut stats = state.machine.stats();
            stats.add_refused(Reason::Full, self.refusals.total());
            stats
        })
    }

    /// For a request of one unit that cannot wait, once the fast path has said that the gate is
    /// full.
    #[inline(always)]
    pub(crate) fn refuse_as_full(&self) -> Refusal {
        self.refusals.add_one();
        Refusal::new(Reason::Full, false)
    }

    /// Takes the lock, and takes back the fast path's loan and the mail, which makes the machine
    /// exact.
    #[inline(always)]
    pub(crate) fn enter(&self) -> MutexGuard<'_, State> {
        let mut state = self.enter_leaving_mail();
        self.recall_mail(&mut state);
        if state.machine.needs_time() {
            self.tell_time(&mut state);
        }
        state
    }

    /// A pause or a charge is over when the clock says so, even if the timer has yet to fire.
    #[cold]
    fn tell_time(&self, state: &mut State) {
        state.machine.advance(self.config.clock.now());
    }

    /// For an event that neither counts admissions nor takes a grant back.
    #[inline(always)]
    fn enter_leaving_mail(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        if state.lent {
            state.lent = false;
            let (free, admitted) = self.fast_path.seal();
            state.machine.repay(free, admitted);
        }
        #[cfg(test)]
        state.machine.validate();
        state
    }

    #[inline(always)]
    fn recall_mail(&self, State { posted, machine, .. }: &mut State) {
        if !posted.is_empty() {
            self.mailboxes.recall(posted, machine);
        }
    }

    /// Ends a visit: lets go of the lock, wakes whom it must, and reports.
    #[inline(always)]
    pub(crate) fn finish(&self, state: MutexGuard<'_, State>) {
        if self.config.wanted.holders || self.config.wanted.metrics {
            return self.finish_watched(state);
        }
        self.leave(state).finish(Waker::wake);
    }

    /// Lets go of the lock. A panic that skips this only leaves the word sealed until the next
    /// visit.
    #[inline(always)]
    #[must_use = "these waiters sleep until they are woken"]
    pub(crate) fn leave(&self, mut state: MutexGuard<'_, State>) -> Batch<Waker> {
        let mut woken = state.machine.take_woken();
        if state.machine.has_rates()
            && let Some(setter) = self.timer_setter(&state)
        {
            woken.push(setter);
        }
        match &self.keyring {
            Some(keyring) => keyring.unlock(state),
            None if self.plain => self.update_fast_path(&mut state),
            None => {
                if let Some(watch) = &self.watch {
                    watch.note_room(&state.machine);
                }
            }
        }
        woken
    }

    #[inline(always)]
    fn update_fast_path(&self, state: &mut State) {
        if !state.machine.has_waiters() {
            // The lock may not be taken again for long, and mail keeps its waiters' records alive.
            self.recall_mail(state);
            if let Some(loan) = state.machine.lend(MAX_LOAN) {
                state.lent = true;
                return self.fast_path.open(loan);
            }
        }
        self.fast_path.keep_sealed(state.machine.is_full());
    }

    /// Ends a visit that [left](Self::leave) while another lock was held.
    pub(crate) fn follow_up(&self, woken: Batch<Waker>) {
        woken.finish(Waker::wake);
        if self.watch.is_some() {
            self.finish_watched(lock(&self.state));
        }
    }

    #[inline(always)]
    pub(crate) fn release(&self, claim: Claim) {
        // A sealed word is likely after a wait, and certain with keys or a watch.
        let may_be_open = claim.is_plain() || !self.fast_path.is_sealed();
        if !(may_be_open && self.fast_path.give(claim.weight)) {
            self.release_under_lock(claim);
        }
    }

    #[inline(never)]
    fn release_under_lock(&self, claim: Claim) {
        match (claim.hash(), &self.keyring, &self.watch) {
            _ if self.plain => self.hand_off(claim),
            (Some(hash), Some(keyring), _) => (keyring.release)(self, hash, claim.weight),
            (.., Some(watch)) => self.release_watched(watch, claim),
            (.., None) => self.release_to_lane(claim),
        }
    }

    #[inline(never)]
    fn release_to_lane(&self, claim: Claim) {
        let mut state = self.enter_leaving_mail();
        if state.machine.needs_time() && state.machine.has_waiters() {
            self.tell_time(&mut state);
        }
        state.machine.release(claim);
        self.finish(state);
    }

    #[inline(never)]
    pub(crate) fn cancel(&self, id: WaiterId) {
        let mut state = self.enter_leaving_mail();
        let Some(waker) = self.plain.then(|| state.machine.cancel_in_mid_queue(id)).flatten()
        else {
            return self.cancel_and_settle(state, id);
        };
        drop(state);
        contain(|| drop(waker));
    }

    #[inline(never)]
    fn cancel_and_settle(&self, mut state: MutexGuard<'_, State>, id: WaiterId) {
        if state.machine.has_rates() {
            self.tell_time(&mut state);
        }
        if state.machine.is_granted(id) {
            self.recall_mail(&mut state);
        }
        if let Some(records) = &mut state.records {
            records.cancelled(id);
        }
        let waker = state.machine.cancel(id);
        self.finish(state);
        contain(|| drop(waker));
    }
}
