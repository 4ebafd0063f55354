//! The events in the life of a receipt: settling a cost, and gaining or losing units.

use super::{
    Claim, LaneId, Machine,
    receipts::{Entry, Receipts},
};
use crate::{rate::Receipt, util::Id};

const KEPT: &str = "the budgets stay for as long as a permit has a receipt";

impl Machine {
    fn receipts(&mut self) -> &mut Receipts {
        &mut self.queue.budgets.as_mut().expect(KEPT).receipts
    }

    pub(super) fn lane_of(&mut self, claim: Claim) -> LaneId {
        claim.receipt().map_or_else(|| claim.lane(), |id| self.receipts().all[id].lane)
    }

    /// Notes that the permit of `claim` has gained units.
    pub(super) fn add_to_receipt(&mut self, claim: Claim, units: usize) {
        if let Some(id) = claim.receipt() {
            self.receipts().all[id].units += units;
        }
    }

    /// Takes the claim's units off its receipt, if it has one, and returns its lane.
    #[inline(always)]
    pub(super) fn hand_in(&mut self, claim: Claim) -> LaneId {
        claim.receipt().map_or_else(|| claim.lane(), |id| self.take_off_receipt(id, claim.weight))
    }

    #[inline(never)]
    fn take_off_receipt(&mut self, id: Id, units: usize) -> LaneId {
        let receipts = self.receipts();
        let entry = &mut receipts.all[id];
        let lane = entry.lane;
        entry.units -= units;
        if entry.units == 0 {
            entry.receipt = Receipt::default();
            receipts.all.remove(id);
            receipts.count -= 1;
            self.drop_unused_budgets();
        }
        lane
    }

    /// Moves the units of `other` to the receipt of `claim`. Returns whether they have one key.
    pub(crate) fn merge(&mut self, claim: Claim, other: Claim) -> bool {
        let has_same_key = self.lane_of(claim) == self.lane_of(other);
        if has_same_key {
            self.add_to_receipt(claim, other.weight);
            self.hand_in(other);
        }
        has_same_key
    }

    /// Makes `cost` the whole cost of a receipt under the name `unit`.
    pub(crate) fn settle_cost(&mut self, receipt: Id, unit: &str, cost: u64) {
        let budgets = self.queue.budgets.as_mut().expect(KEPT);
        let is_named = |name: &str| name.eq_ignore_ascii_case(unit);
        if !budgets.rates.iter().any(|rate| rate.unit().is_some_and(is_named)) {
            return;
        }
        let Entry { lane, receipt, .. } = &mut budgets.receipts.all[receipt];
        let lane = *lane;
        for adjustment in receipt.settle(unit, cost, budgets.now) {
            self.queue.spend(lane, |budget, rates, spender, _| {
                budget.adjust(rates, spender, Some(unit), adjustment);
            });
        }
        self.settle();
    }
}
