//! The events and the decisions that only a gate with rates has.
//!
//! Such a machine must be told the time before an event, and again at [`Machine::next_look`].
//!
//! A grant reserves its costs, and collecting it turns the reservation into a charge at that time.
//! Cancelling or withdrawing the grant only drops the reservation. A change of the rates withdraws
//! every grant, and judges it again. All of this is behind one pointer, so a gate without rates
//! reads no clock and keeps its fast path.

use std::time::{Duration, Instant};

use super::{
    Ask, Claim, LaneId, Machine, SOLE_LANE, WaiterId,
    budgets::{ARRIVAL, Budgets, Who},
};
use crate::{
    Rate, RateUsage, Reason, Refusal,
    rate::{Amounts, Costs, MAX_RATES, Receipt, Shortage, Spender},
};

impl Machine {
    /// It stays true after the last rate has gone, until the last receipt has too.
    #[inline(always)]
    pub(crate) fn has_rates(&self) -> bool {
        self.queue.budgets.is_some()
    }

    pub(crate) fn rates(&self) -> Vec<RateUsage> {
        let budgets = self.queue.budgets.as_ref();
        budgets.map_or_else(Vec::new, |budgets| budgets.gate.usage(&budgets.rates, budgets.now))
    }

    /// The rates must have passed [`Rate::check_all`].
    pub(crate) fn set_rates(&mut self, rates: Vec<Rate>, now: Instant) {
        if rates == self.queue.budgets.as_ref().map_or(&[][..], |budgets| &budgets.rates) {
            return;
        }
        // The grants were judged by the old rates.
        while let Some(id) = self.queue.last_grant(SOLE_LANE) {
            self.withdraw(id);
            self.queue.pin(id);
        }
        self.queue.budgets.get_or_insert_with(|| Box::new(Budgets::new(now)));
        self.queue.replace_rates(rates);
        for id in Vec::from_iter(self.queue.waiters.members()) {
            if let Some(refusal) = self.cost_refusal(Some(id)) {
                self.turn_away(id, refusal.reason());
            }
        }
        self.choose_order();
        self.settle();
        self.drop_unused_budgets();
    }

    pub(super) fn drop_unused_budgets(&mut self) {
        self.queue.budgets.take_if(|all| all.rates.is_empty() && all.receipts.is_empty());
    }

    /// Runs the arrival of a request that gives these costs.
    #[inline(always)]
    pub(crate) fn with_costs<R>(
        &mut self,
        costs: Option<Costs>,
        arrive: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let has_costs = costs.is_some();
        if let Some(costs) = costs {
            self.queue.costs.insert(ARRIVAL, costs);
        }
        let result = arrive(self);
        if has_costs {
            self.queue.costs.remove(&ARRIVAL);
        }
        result
    }

    /// Admits a request that gives no costs, if nobody waits and everything has room.
    #[inline]
    pub(crate) fn admit_within_rates(
        &mut self,
        lane: LaneId,
        weight: usize,
        now: Instant,
    ) -> Option<Claim> {
        let is_usual = !self.has_waiters()
            && !self.closed
            && weight <= self.free()
            && self.queue.fits(lane, weight);
        let budgets = self.queue.budgets.as_mut().filter(|all| is_usual && !all.counts_costs)?;
        budgets.set_time(now);
        let amounts = &Amounts([1; MAX_RATES]);
        if budgets.is_due_to_forget()
            || budgets.gate_shortage(amounts).is_some()
            || self.queue.key_shortage_of(lane, amounts).is_some()
        {
            return None;
        }
        self.queue.spend(lane, |budget, rates, by, now| budget.charge(rates, by, amounts, now));
        self.queue.charge(lane, weight);
        self.admitted += 1;
        let claim = Claim::new(weight, lane, false);
        Some(if lane == SOLE_LANE { claim.with_receipt(None) } else { claim })
    }

    /// Charges an admission, and gives its claim a receipt if a rate counts costs.
    #[inline(never)]
    pub(super) fn charge_rates(&mut self, claim: Claim, who: Who) -> Claim {
        // Only a forced request can lack a cost, or a place for its key's budget.
        let given = |cost| if cost == Amounts::MISSING { 0 } else { cost };
        let amounts = Amounts(self.queue.amounts(who).0.map(given));
        if self.queue.has_place_for_budget(claim.lane()) {
            self.queue.spend(claim.lane(), |budget, rates, spender, now| {
                budget.charge(rates, spender, &amounts, now);
            });
        } else if let Some(budgets) = &mut self.queue.budgets {
            budgets.gate.charge(&budgets.rates, Spender::Gate, &amounts, budgets.now);
        }
        let Some(budgets) = self.queue.budgets.as_mut().filter(|all| all.counts_costs) else {
            return claim;
        };
        let receipt = self.queue.costs.get(&who).map(|costs| Receipt::new(costs, budgets.now));
        budgets.receipts.issue(claim, receipt.unwrap_or_default())
    }

    /// Turns a grant into a permit, and its reservation into a charge.
    #[inline(never)]
    pub(super) fn collect_and_charge(&mut self, id: WaiterId) -> Claim {
        let (Ask { weight, lane, .. }, queued) =
            (self.queue.ask(id), self.queue.waiters[id].queued);
        self.queue.unreserve(id);
        let claim = self.charge_rates(Claim::new(weight, lane, queued), Some(id));
        self.collect(id);
        self.settle();
        claim
    }

    /// Grants everyone who fits, in order, and notes what the front waiter then lacks.
    #[inline(never)]
    pub(super) fn serve_within_rates(&mut self) {
        self.choose_order();
        let lacks = loop {
            let (front, free) = (self.queue.front(), self.free());
            if let Some(id) = front
                && let Some(lane) = self.queue.waiters[id].lane
                && self.queue.key_shortage(Some(lane), front).is_some()
            {
                // The last place for a budget has gone to another key since this one was ranked.
                self.queue.review_budget(lane);
                continue;
            }
            let fitting = front.filter(|&id| self.queue.waiters[id].weight <= free);
            match (fitting, fitting.and_then(|id| self.queue.gate_shortage(Some(id)))) {
                (Some(id), None) => self.grant(id),
                (_, lacks) => {
                    self.queue.review_front(front, free);
                    break lacks;
                }
            }
        };
        if let Some(budgets) = &mut self.queue.budgets {
            budgets.front_lacks = lacks;
            if let Some(lacks) = lacks {
                budgets.gate.note_scarce(&budgets.rates, lacks, budgets.now);
            }
        }
        self.choose_order();
    }

    /// While one of the gate's rates is scarce, keys are served by their turns alone.
    fn choose_order(&mut self) {
        if let (Some(budgets), Some(lanes)) = (&self.queue.budgets, &mut self.queue.lanes) {
            lanes.rank_by_turn(&self.queue.waiters, budgets.gate.is_scarce(budgets.now));
        }
    }

    /// What the front waiter lacks of the gate's budget, if its units are free.
    pub(super) fn front_lacks(&self) -> Option<Shortage> {
        self.queue.budgets.as_ref().filter(|_| self.has_waiters())?.front_lacks
    }

    /// When a rate next has room for a waiter that it holds back.
    pub(super) fn next_room(&self) -> Option<Instant> {
        let budgets = self.queue.budgets.as_ref().filter(|_| self.has_waiters())?;
        let sole_head = self.queue.head(SOLE_LANE);
        let sole_lacks = sole_head.and_then(|_| self.queue.key_shortage(SOLE_LANE, sole_head));
        let lacks = [budgets.front_lacks, sole_lacks].into_iter().flatten();
        let first_key = budgets.short.first().map(|&(until, _)| until);
        budgets.instant(lacks.map(|lacks| lacks.until).chain(first_key).min()?)
    }

    /// The refusal of a request whose costs no wait would make fit.
    #[inline(never)]
    pub(super) fn cost_refusal(&self, who: Who) -> Option<Refusal> {
        let (rates, amounts) = (&self.queue.budgets.as_ref()?.rates, self.queue.amounts(who));
        match amounts.exceeded(rates, true) {
            Some(rate) => Some(Refusal::cost_too_large(false, rate.is_per_key())),
            None => amounts.missing(rates).map(|_| Refusal::new(Reason::CostMissing, false)),
        }
    }

    /// Adds the rates' part to a refusal that the units, caps and pauses have explained so far.
    #[inline(never)]
    pub(super) fn blame_rates(&self, refusal: Refusal, ask: Ask, who: Who) -> Refusal {
        let (queue, queued) = (&self.queue, refusal.queued());
        let reason = match refusal.reason() {
            Reason::TooLarge if !self.is_too_large(ask) => {
                return self.cost_refusal(who).unwrap_or(refusal).with_queued(queued);
            }
            Reason::Full | Reason::KeyFull => Reason::RateLimited,
            reason @ (Reason::Paused | Reason::TimedOut) => reason,
            _ => return refusal,
        };
        let lacks = queue.gate_shortage(who).max(queue.key_shortage(ask.lane, who));
        let is_behind = self.front_lacks().is_some() && queue.is_ahead_of(ask.priority);
        if lacks.is_none() && !is_behind && !queue.key_lacks_budget(ask, who) {
            return refusal;
        }
        let now = queue.budgets.as_ref().map_or(0, |budgets| budgets.now);
        let wait = lacks.map_or(Some(Duration::ZERO), |lacks| lacks.left(now));
        let wait = wait.zip(self.retry_after(ask.lane)).map(|(rates, pauses)| rates.max(pauses));
        Refusal::new(reason, queued).with_key_limited(refusal.key_limited()).with_retry_after(wait)
    }
}
