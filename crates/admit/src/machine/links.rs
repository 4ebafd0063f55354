//! The lists that a gate with keys threads through its waiters.

use std::iter::successors;

use super::{WaiterId, rings::Rings, waiter::Neighbours};

/// The list of one lane's members of one priority, in order of arrival.
pub(super) const ARRIVALS: usize = 0;
/// The list of the gate's uncollected grants of one priority, in order of granting.
pub(super) const GRANTS: usize = 1;

/// A doubly linked list that runs through `KeyLinks::lists[LIST]`, known by its newest member.
#[derive(Clone, Copy, Default)]
pub(super) struct List<const LIST: usize> {
    pub(super) newest: Option<WaiterId>,
}

impl<const LIST: usize> List<LIST> {
    pub(super) fn push(&mut self, waiters: &mut Rings, id: WaiterId) {
        let older = self.newest.replace(id);
        waiters.links_mut(id).lists[LIST] = Neighbours { older, newer: None };
        if let Some(older) = older {
            waiters.links_mut(older).lists[LIST].newer = Some(id);
        }
    }

    pub(super) fn remove(&mut self, waiters: &mut Rings, id: WaiterId) {
        let Neighbours { older, newer } = waiters.links(id).lists[LIST];
        if let Some(older) = older {
            waiters.links_mut(older).lists[LIST].newer = newer;
        }
        match newer {
            Some(newer) => waiters.links_mut(newer).lists[LIST].older = older,
            None => self.newest = older,
        }
    }

    pub(super) fn newest_first(self, waiters: &Rings) -> impl Iterator<Item = WaiterId> {
        successors(self.newest, |&id| waiters.links(id).lists[LIST].older)
    }
}
