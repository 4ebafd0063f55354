//! Bringing a ledger into line with the outside world.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::Location,
    sync::Arc,
};

use super::{Ledger, Slot, next_serial};
use crate::{
    machine::{Claim, SOLE_LANE},
    watch::Origin,
};

/// What the outside world says of the ids, for [`Ledger::reconcile`]. It may lag behind the ledger.
///
/// ```
/// let evidence = admit::Evidence::new().waiting([1, 2]).active([3]).settled([4]);
/// ```
#[derive(Clone, Debug)]
#[must_use = "evidence changes nothing until it is passed to `reconcile`"]
pub struct Evidence<Id> {
    waiting: BTreeSet<Id>,
    active: BTreeSet<Id>,
    settled: BTreeSet<Id>,
}

impl<Id> Default for Evidence<Id> {
    fn default() -> Self {
        Self { waiting: BTreeSet::new(), active: BTreeSet::new(), settled: BTreeSet::new() }
    }
}

impl<Id: Ord> Evidence<Id> {
    /// Evidence of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds ids that wait on the outside world, and so should have a parked slot.
    pub fn waiting(mut self, ids: impl IntoIterator<Item = Id>) -> Self {
        self.waiting.extend(ids);
        self
    }

    /// Adds ids that are being worked on. They keep a slot that they have, but are not given one.
    pub fn active(mut self, ids: impl IntoIterator<Item = Id>) -> Self {
        self.active.extend(ids);
        self
    }

    /// Adds ids that are finished for good. This outweighs the other two.
    pub fn settled(mut self, ids: impl IntoIterator<Item = Id>) -> Self {
        self.settled.extend(ids);
        self
    }

    /// What becomes of a slot: itself with its mark brought up to date, or `None`.
    fn review<Phase>(&self, id: &Id, slot: &Slot<Phase>) -> Option<Slot<Phase>> {
        let waiting = self.waiting.contains(id);
        let vanished = slot.seen_waiting && !waiting && !self.active.contains(id);
        if slot.parked && (vanished || self.settled.contains(id)) {
            return None;
        }
        let seen_waiting = waiting || (slot.parked && slot.seen_waiting);
        Some(Slot { phase: Arc::clone(&slot.phase), seen_waiting, ..*slot })
    }
}

/// What one pass of [`Ledger::reconcile`] changed. Each list is sorted.
///
/// ```
/// use admit::{Evidence, Gate, Ledger};
///
/// let ledger = Ledger::new(&Gate::new(2));
/// let report = ledger.reconcile(Evidence::new().waiting([3, 1, 2]), "review");
/// assert_eq!((report.adopted, report.over_limit), (vec![1, 2, 3], vec![3]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report<Id> {
    /// The ids that were given a parked slot.
    pub adopted: Vec<Id>,
    /// The ids whose parked slot was given back.
    pub released: Vec<Id>,
    /// Those of `adopted` that took the gate above its limit.
    pub over_limit: Vec<Id>,
}

impl<Id: Ord + Clone, Phase> Ledger<Id, Phase> {
    /// Rebuilds occupancy from outside evidence, after a restart or at intervals.
    ///
    /// **It releases** parked slots only: those that are settled, and those that are now neither
    /// waiting nor active but were seen waiting, by the last pass before they were parked or by any
    /// since. Evidence may lag, so absence alone proves nothing.
    ///
    /// **It adopts**, as parked in `phase` and with weight 1, each waiting id that has no slot and
    /// is not settled, even above the limit. New work then stays out until the excess has gone. On
    /// a closed gate it adopts nothing.
    ///
    /// A pass is one step on the gate: what it frees goes to its adoptions before any waiter.
    #[track_caller]
    pub fn reconcile(&self, evidence: Evidence<Id>, phase: Phase) -> Report<Id> {
        let phase = Arc::new(phase);
        let mut most = usize::MAX;
        loop {
            match self.try_reconcile(&evidence, &phase, most) {
                Ok(report) => return report,
                Err(room) => most = room,
            }
        }
    }

    /// Adopts at most `most` ids. If the gate cannot count that many, because it is closed or
    /// would overflow, nothing changes and the error says how many it can.
    ///
    /// The new book is written beside the old, so an id's `Ord` or `Clone` that panics harms
    /// neither.
    #[track_caller]
    fn try_reconcile(
        &self,
        evidence: &Evidence<Id>,
        phase: &Arc<Phase>,
        most: usize,
    ) -> Result<Report<Id>, usize> {
        let mut report =
            Report { adopted: Vec::new(), released: Vec::new(), over_limit: Vec::new() };
        let (mut slots, mut freed) = (BTreeMap::new(), Vec::new());
        let mut book = self.book();
        for (id, slot) in &book.slots {
            if let Some(slot) = evidence.review(id, slot) {
                slots.insert(id.clone(), slot);
            } else {
                report.released.push(id.clone());
                freed.push(slot.claim);
            }
        }
        let adopted_after = next_serial();
        let orphans = evidence.waiting.difference(&evidence.settled);
        for id in orphans.filter(|&id| !book.slots.contains_key(id)).take(most) {
            let (claim, phase) = (Claim::new(1, SOLE_LANE, false), Arc::clone(phase));
            let slot =
                Slot { claim, serial: next_serial(), phase, parked: true, seen_waiting: true };
            slots.insert(id.clone(), slot);
            report.adopted.push(id.clone());
        }

        let gate = &self.inner.gate;
        let (now, location) = (gate.watch_time(), Location::caller());
        let mut state = gate.enter();
        let exchanged = state.machine.exchange(&freed, report.adopted.len());
        if exchanged.is_ok() {
            std::mem::swap(&mut book.slots, &mut slots);
            state.note(now, |records, now| {
                for &claim in freed.iter() {
                    records.released(claim, Some(now));
                }
                for slot in book.slots.values_mut().filter(|slot| slot.serial > adopted_after) {
                    let origin = Origin { location, label: Some("adopted by a ledger".into()) };
                    records.admitted(&mut slot.claim, origin, now);
                }
            });
        }
        let woken = gate.leave(state);
        drop(book);
        gate.follow_up(woken);
        report.over_limit = report.adopted[exchanged?..].to_vec();
        Ok(report)
    }
}
