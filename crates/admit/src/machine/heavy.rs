//! The members of the queue that weigh more than one unit, whom a resize can make too large.

use std::collections::BTreeSet;

use super::{WaiterId, exceeds, rings::Rings};

/// Keeping them sorted would slow every weighted hand-off, and few resizes come near any weight. So
/// the sorted set is built only when one does, and is then kept until the queue has emptied.
#[derive(Default)]
pub(super) struct Heavy {
    /// No member weighs more.
    pub(super) most: usize,
    pub(super) sorted: Option<BTreeSet<(usize, WaiterId)>>,
}

impl Heavy {
    #[inline(always)]
    pub(super) fn insert(&mut self, weight: usize, id: WaiterId) {
        if weight > 1 && (weight > self.most || self.sorted.is_some()) {
            self.note(weight, id);
        }
    }

    #[cold]
    fn note(&mut self, weight: usize, id: WaiterId) {
        self.most = self.most.max(weight);
        if let Some(sorted) = &mut self.sorted {
            sorted.insert((weight, id));
        }
    }

    /// Follows a member's leaving. Its record must still be there.
    #[inline(always)]
    pub(super) fn remove(&mut self, id: WaiterId, waiters: &Rings) {
        if self.sorted.is_some() {
            self.remove_from_sorted(id, waiters);
        }
    }

    #[cold]
    fn remove_from_sorted(&mut self, id: WaiterId, waiters: &Rings) {
        if let Some(sorted) = &mut self.sorted {
            sorted.remove(&(waiters[id].weight, id));
        }
        if waiters.is_empty() {
            *self = Self::default();
        }
    }

    /// The members, granted or not, that could never fit under `bound`, heaviest first.
    pub(super) fn above<'a>(
        &'a mut self,
        bound: usize,
        waiters: &Rings,
    ) -> impl Iterator<Item = WaiterId> + use<'a> {
        if self.sorted.is_none() && exceeds(self.most, bound) && !waiters.is_empty() {
            let members = waiters.members().map(|id| (waiters[id].weight, id));
            self.sorted = Some(members.filter(|&(weight, _)| weight > 1).collect());
        }
        let heaviest_first = self.sorted.iter().flatten().rev();
        heaviest_first.take_while(move |(weight, _)| exceeds(*weight, bound)).map(|&(_, id)| id)
    }
}
