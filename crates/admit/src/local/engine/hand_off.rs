//! The three steps of a wait on a plain gate that is full: join, be granted, collect.
//!
//! They decide nothing that the general path would not. They only skip what cannot apply.

use std::task::Waker;

use super::{Engine, State};
use crate::{
    Priority,
    machine::{Ask, Claim, SOLE_LANE, WaiterId},
    time::Due,
    util::{Batch, contain, sync::lock},
};

/// Which timer ends a new waiter's wait, if that has an end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timing {
    Shared,
    Own,
    /// Its own, and it should set the shared one for those who come after it.
    Both(Due),
}

/// A shorter queue soon empties, and would leave the shared timer set for nothing.
const SHARING_QUEUE: usize = 4;

impl Engine {
    /// The usual start of a wait, in which nobody is woken. `None` decides nothing.
    #[inline(always)]
    pub(crate) fn join(
        &self,
        weight: usize,
        priority: Priority,
        waker: &Waker,
        due: Option<Due>,
    ) -> Option<(WaiterId, Timing)> {
        let (ask, waker) = (Ask { weight, lane: SOLE_LANE, priority }, waker.clone());
        let mut state = self.enter_leaving_mail();
        if state.machine.must_join(ask) {
            if !state.machine.has_waiters() {
                self.fast_path.keep_sealed(state.machine.is_full());
            }
            let State { machine, timers, .. } = &mut *state;
            let id = machine.join(ask, Some(waker));
            let timing = match due {
                Some(due) if timers.covers(due) => {
                    machine.note_no_timer(id);
                    Timing::Shared
                }
                Some(due) if machine.waiting() >= SHARING_QUEUE && timers.may_share(due) => {
                    Timing::Both(due)
                }
                _ => Timing::Own,
            };
            return Some((id, timing));
        }
        self.update_fast_path(&mut state);
        drop(state);
        contain(|| drop(waker));
        None
    }

    /// A release that the fast path could not take. It posts the grants that it makes.
    #[inline(never)]
    pub(super) fn hand_off(&self, claim: Claim) {
        let (mut state, weight) = (self.enter_leaving_mail(), claim.weight);
        if state.machine.has_rates() {
            return self.release_within_rates(state, claim);
        }
        let State { machine, posted, .. } = &mut *state;
        if !machine.has_waiters() {
            machine.release(Claim::new(weight, SOLE_LANE, false));
            return self.finish(state);
        }
        let mut woken = Batch::default();
        machine.begin_release(weight);
        while let Some((id, waker)) = machine.grant_next() {
            if let Some(waker) = waker {
                woken.push(waker);
            }
            // The mail is recalled when the queue is empty, so its last waiter gets none.
            if machine.has_waiters() {
                self.mailboxes.post(id, posted, machine);
            }
        }
        self.update_fast_path(&mut state);
        drop(state);
        woken.finish(Waker::wake);
    }

    /// Collects a grant that is in no mailbox, on an unwatched gate without rates. It leaves the
    /// fast path alone.
    #[inline(never)]
    pub(crate) fn collect(&self, id: WaiterId) -> Option<Claim> {
        let State { machine, posted, .. } = &mut *lock(&self.state);
        // It may have been posted since its waiter looked there.
        self.mailboxes.recall_one(id, posted, machine);
        (machine.is_granted(id) && !machine.has_rates()).then(|| machine.collect(id))
    }
}
