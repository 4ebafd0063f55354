//! Spending the budgets, and finding whom they hold back.
//!
//! A key's budget is in its lane, and keeps the lane alive until it is empty. A lane whose head
//! lacks that budget makes no offer, and is listed by the time at which it will have room.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    Ask, LaneId, WaiterId,
    budgets::{Budgets, Who},
    queue::Queue,
};
use crate::{
    Rate,
    rate::{Amounts, Budget, Costs, Shortage, Spender},
    util::Id,
};

/// The most keys that have a budget.
const MOST_KEYS: usize = 100_000;
/// The most budgets that one visit forgets, which bounds how long it holds the lock.
const FORGOTTEN_AT_ONCE: usize = 256;

impl Queue {
    /// What a request costs under each rate.
    pub(super) fn amounts(&self, who: Who) -> Amounts {
        let rates = self.budgets.as_ref().map_or(&[][..], |budgets| &budgets.rates);
        self.costs.get(&who).unwrap_or(&Costs::new()).amounts(rates)
    }

    /// [`Budget::round`] for a waiter.
    #[inline(always)]
    pub(super) fn round(&self, waiter: impl FnOnce() -> WaiterId) -> Option<u64> {
        let budgets = self.budgets.as_ref()?;
        budgets.gate.round(&budgets.rates, &self.amounts(Some(waiter())))
    }

    #[inline(never)]
    pub(super) fn gate_shortage(&self, who: Who) -> Option<Shortage> {
        self.budgets.as_ref()?.gate_shortage(&self.amounts(who))
    }

    #[inline(never)]
    pub(super) fn key_shortage(&self, lane: LaneId, who: Who) -> Option<Shortage> {
        self.key_shortage_of(lane, &self.amounts(who))
    }

    #[inline]
    pub(super) fn key_shortage_of(&self, lane: LaneId, amounts: &Amounts) -> Option<Shortage> {
        let budgets = self.budgets.as_ref()?;
        let (rate, Budgets { rates, now, kept, .. }) = (budgets.key_rate?, &**budgets);
        let budget = lane.map_or(Some(&budgets.sole), |id| self.lanes().all[id].budget.as_ref());
        match (budget, kept.peek()) {
            (Some(budget), _) => budget.shortage(rates, Spender::Key, amounts, *now),
            (None, Some(&Reverse((at, _)))) if kept.len() >= MOST_KEYS => {
                Some(Shortage { until: at.max(now + 1), rate })
            }
            (None, _) => Budget::default().shortage(rates, Spender::Key, amounts, *now),
        }
    }

    /// Whether the key's budget holds back a request, or a waiter of that key whom it may not pass.
    #[inline(never)]
    pub(super) fn key_lacks_budget(&self, ask: Ask, who: Who) -> bool {
        let ahead = self.head(ask.lane).filter(|head| head.priority() >= ask.priority);
        self.key_shortage(ask.lane, who).is_some()
            || ahead.is_some() && self.key_shortage(ask.lane, ahead).is_some()
    }

    /// Whether the key of `lane` has a budget, or could be given one.
    pub(super) fn has_place_for_budget(&self, lane: LaneId) -> bool {
        self.budgets.as_ref().is_none_or(|budgets| budgets.kept.len() < MOST_KEYS)
            || lane.is_none_or(|id| self.lanes().all[id].budget.is_some())
    }

    /// Makes one change to the gate's budget and to that of the key. It is given the time.
    #[inline]
    pub(super) fn spend(
        &mut self,
        lane: LaneId,
        change: impl Fn(&mut Budget, &[Rate], Spender, u64),
    ) {
        let Some(budgets) = self.budgets.as_deref_mut() else { return };
        change(&mut budgets.gate, &budgets.rates, Spender::Gate, budgets.now);
        if budgets.key_rate.is_none() {
            return;
        }
        let (Some(id), Some(lanes)) = (lane, &mut self.lanes) else {
            return change(&mut budgets.sole, &budgets.rates, Spender::Key, budgets.now);
        };
        let is_new = lanes.all[id].budget.is_none();
        let budget = lanes.all[id].budget.get_or_insert_default();
        change(budget, &budgets.rates, Spender::Key, budgets.now);
        if is_new {
            budgets.kept.push(Reverse((budgets.next_check(budget), id)));
        }
        if self.waiting > 0 {
            self.review_budget(id);
        }
    }

    /// Sets a grant's costs aside.
    #[inline(never)]
    pub(super) fn reserve(&mut self, id: WaiterId) {
        let amounts = self.amounts(Some(id));
        self.spend(self.waiters[id].lane, |budget, rates, spender, _| {
            budget.reserve(rates, spender, &amounts);
        });
    }

    /// Undoes that, since the grant is collected, cancelled or withdrawn.
    #[inline(never)]
    pub(super) fn unreserve(&mut self, id: WaiterId) {
        let amounts = self.amounts(Some(id));
        self.spend(self.waiters[id].lane, |budget, rates, spender, _| {
            budget.unreserve(rates, spender, &amounts);
        });
    }

    /// Files a lane again, after a change to its head or to its budget.
    #[inline(never)]
    pub(super) fn review_budget(&mut self, id: Id) {
        let head = self.lanes().all[id].head();
        let lacks = head.and_then(|head| self.key_shortage(Some(id), Some(head)));
        let new = lacks.map(|lacks| lacks.until);
        let old = std::mem::replace(&mut self.lanes_mut().all[id].short_until, new);
        if let Some(budgets) = self.budgets.as_mut().filter(|_| old != new) {
            if let Some(old) = old {
                budgets.short.remove(&(old, id));
            }
            budgets.short.extend(new.map(|new| (new, id)));
            self.refile(Some(id));
        }
    }

    /// Forgets the budgets that time has emptied, and lets the keys that now have room make offers.
    #[inline]
    pub(super) fn follow_time(&mut self) {
        if self.budgets.as_ref().is_some_and(|budgets| budgets.is_due_to_forget()) {
            self.forget_empty_budgets();
        }
        while self.waiting > 0
            && let Some(budgets) = &self.budgets
            && let Some(&(_, id)) = budgets.short.first().filter(|(at, _)| *at <= budgets.now)
        {
            self.review_budget(id);
        }
    }

    #[cold]
    fn forget_empty_budgets(&mut self) {
        let (Some(budgets), Some(lanes)) = (&mut self.budgets, &mut self.lanes) else { return };
        let least = budgets.kept.len().saturating_sub(FORGOTTEN_AT_ONCE);
        while let Some(&Reverse((at, id))) = budgets.kept.peek()
            && at <= budgets.now
            && budgets.kept.len() > least
        {
            budgets.kept.pop();
            let next = lanes.all[id].budget.as_ref().map_or(0, |budget| budgets.next_check(budget));
            if next > budgets.now {
                budgets.kept.push(Reverse((next, id)));
            } else {
                lanes.all[id].budget = None;
                lanes.refile(&self.waiters, id);
            }
        }
        if budgets.kept.capacity() > 8 * budgets.kept.len().max(8) {
            budgets.kept.shrink_to(2 * budgets.kept.len());
        }
    }

    /// Moves every budget to `rates`. No grant may be outstanding.
    pub(super) fn replace_rates(&mut self, rates: Vec<Rate>) {
        let Some(budgets) = self.budgets.as_deref_mut() else { return };
        let old = std::mem::replace(&mut budgets.rates, rates);
        budgets.key_rate = budgets.rates.iter().position(Rate::is_per_key);
        budgets.counts_costs = budgets.rates.iter().any(|rate| rate.unit().is_some());
        budgets.gate.follow(&old, &budgets.rates);
        budgets.sole.follow(&old, &budgets.rates);
        budgets.kept = BinaryHeap::new();
        let Some(lanes) = &mut self.lanes else { return };
        let ids = lanes.all.ids();
        for &id in &ids {
            let Some(budget) = &mut lanes.all[id].budget else { continue };
            budget.follow(&old, &budgets.rates);
            match budgets.next_check(budget) {
                at if at > budgets.now => budgets.kept.push(Reverse((at, id))),
                _ => lanes.all[id].budget = None,
            }
            lanes.refile(&self.waiters, id);
        }
        for id in ids {
            self.review_budget(id);
        }
    }
}
