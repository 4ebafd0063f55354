//! Bringing a ledger into line with the outside world.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::Location,
    sync::Arc,
};

use super::{Held, Ledger, next_serial};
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

    /// Adds ids that wait on the outside world, and so should have a parked permit.
    pub fn waiting(mut self, ids: impl IntoIterator<Item = Id>) -> Self {
        self.waiting.extend(ids);
        self
    }

    /// Adds ids that are being worked on. They keep a permit that they have, but are not given one.
    pub fn active(mut self, ids: impl IntoIterator<Item = Id>) -> Self {
        self.active.extend(ids);
        self
    }

    /// Adds ids that are finished for good. This outweighs the other two.
    pub fn settled(mut self, ids: impl IntoIterator<Item = Id>) -> Self {
        self.settled.extend(ids);
        self
    }

    /// What becomes of a permit: itself with its mark brought up to date, or `None`.
    fn review<Phase>(&self, id: &Id, entry: &Held<Phase>) -> Option<Held<Phase>> {
        let waiting = self.waiting.contains(id);
        let vanished = entry.seen_waiting && !waiting && !self.active.contains(id);
        if entry.parked && (vanished || self.settled.contains(id)) {
            return None;
        }
        let seen_waiting = waiting || (entry.parked && entry.seen_waiting);
        Some(Held { phase: Arc::clone(&entry.phase), seen_waiting, ..*entry })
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
    /// The ids that were given a parked permit.
    pub adopted: Vec<Id>,
    /// The ids whose parked permit was given back.
    pub released: Vec<Id>,
    /// Those of `adopted` that took the gate above its limit.
    pub over_limit: Vec<Id>,
}

impl<Id: Ord + Clone, Phase> Ledger<Id, Phase> {
    /// Rebuilds occupancy from outside evidence, after a restart or at intervals.
    ///
    /// **It releases** parked permits only: those that are settled, and those that are now neither
    /// waiting nor active but were seen waiting, by the last pass before they were parked or by any
    /// since. Evidence may lag, so absence alone proves nothing.
    ///
    /// **It adopts**, as parked in `phase` and with weight 1, each waiting id that has no permit
    /// and is not settled, even above the limit. New work then stays out until the excess has gone.
    /// On a closed gate it adopts nothing.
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
        let (mut held, mut freed) = (BTreeMap::new(), Vec::new());
        let mut book = self.book();
        for (id, entry) in &book.held {
            if let Some(entry) = evidence.review(id, entry) {
                held.insert(id.clone(), entry);
            } else {
                report.released.push(id.clone());
                freed.push(entry.claim);
            }
        }
        let adopted_after = next_serial();
        let orphans = evidence.waiting.difference(&evidence.settled);
        for id in orphans.filter(|&id| !book.held.contains_key(id)).take(most) {
            let (claim, phase) = (Claim::new(1, SOLE_LANE, false), Arc::clone(phase));
            let entry =
                Held { claim, serial: next_serial(), phase, parked: true, seen_waiting: true };
            held.insert(id.clone(), entry);
            report.adopted.push(id.clone());
        }

        let gate = &self.inner.gate;
        let (now, location) = (gate.watch_time(), Location::caller());
        let mut state = gate.enter();
        let exchanged = state.machine.exchange(&freed, report.adopted.len());
        if exchanged.is_ok() {
            std::mem::swap(&mut book.held, &mut held);
            state.note(now, |records, now| {
                for &claim in freed.iter() {
                    records.released(claim, Some(now));
                }
                for entry in book.held.values_mut().filter(|entry| entry.serial > adopted_after) {
                    let origin = Origin { location, label: Some("adopted by a ledger".into()) };
                    records.admitted(&mut entry.claim, origin, now);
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
