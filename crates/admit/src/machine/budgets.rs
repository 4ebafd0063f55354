//! What the gate has spent of its rates, and the indexes of what its keys have spent.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
    time::{Duration, Instant},
};

use super::{WaiterId, receipts::Receipts};
use crate::{
    Rate,
    rate::{Amounts, Budget, NEVER, Shortage, Spender},
    util::Id,
};

/// A member of the queue, or with `None` the request that is arriving.
pub(super) type Who = Option<WaiterId>;
pub(super) const ARRIVAL: Who = None;

/// It exists only while the gate has a rate, or a permit has a receipt.
pub(super) struct Budgets {
    pub(super) rates: Vec<Rate>,
    /// The index of the first rate for each key.
    pub(super) key_rate: Option<usize>,
    /// Whether a rate counts a cost.
    pub(super) counts_costs: bool,
    epoch: Instant,
    /// The time that the machine was last told, in microseconds. It is 1 at `epoch`, because a
    /// receipt keeps the time 0 for charges that cannot be given back.
    pub(super) now: u64,
    pub(super) gate: Budget,
    /// The budget of the one key of a gate without keys.
    pub(super) sole: Budget,
    /// Each lane that has a budget, by a time before which that is not empty.
    pub(super) kept: BinaryHeap<Reverse<(u64, Id)>>,
    /// The lanes whose heads lack their key's budget, by when it has room.
    pub(super) short: BTreeSet<(u64, Id)>,
    /// What the front waiter lacks of the gate's budget, if its units are free.
    pub(super) front_lacks: Option<Shortage>,
    pub(super) receipts: Receipts,
}

impl Budgets {
    pub(super) fn new(epoch: Instant) -> Self {
        Self {
            rates: Vec::new(),
            key_rate: None,
            counts_costs: false,
            epoch,
            now: 1,
            gate: Budget::default(),
            sole: Budget::default(),
            kept: BinaryHeap::new(),
            short: BTreeSet::new(),
            front_lacks: None,
            receipts: Receipts::default(),
        }
    }

    /// A clock that steps back frees nothing, since this one then stands still.
    #[inline]
    pub(super) fn set_time(&mut self, now: Instant) {
        let passed = now.saturating_duration_since(self.epoch);
        let micros = passed.as_secs() * 1_000_000 + u64::from(passed.subsec_micros());
        self.now = self.now.max(micros + 1);
    }

    pub(super) fn instant(&self, time: u64) -> Option<Instant> {
        (time < NEVER).then(|| self.epoch + Duration::from_micros(time - 1))
    }

    #[inline]
    pub(super) fn gate_shortage(&self, amounts: &Amounts) -> Option<Shortage> {
        self.gate.shortage(&self.rates, Spender::Gate, amounts, self.now)
    }

    #[inline]
    pub(super) fn is_due_to_forget(&self) -> bool {
        self.kept.peek().is_some_and(|&Reverse((at, _))| at <= self.now)
    }

    /// When to see again whether a key's budget is empty.
    pub(super) fn next_check(&self, budget: &Budget) -> u64 {
        let spans = self.rates.iter().filter(|rate| rate.is_per_key()).map(Rate::span);
        match budget.empty_at(&self.rates) {
            NEVER => self.now + spans.min().unwrap_or_default().as_micros() as u64,
            at => at,
        }
    }
}
