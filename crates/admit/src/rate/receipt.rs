//! What a permit has been charged, so that its real cost can replace the estimate.

use super::{costs::Costs, value::MAX_AMOUNT};

/// The charges of one permit: for each, the cost's name, the time and the amount.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt(pub Vec<(Box<str>, u64, u64)>);

/// One step in settling a cost, for [`Budget::adjust`](super::Budget::adjust).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Adjustment {
    Charge { cost: u64, at: u64 },
    Refund { cost: u64, at: u64 },
}

impl Receipt {
    /// The receipt of a permit that was admitted `at` that time.
    pub fn new(costs: &Costs, at: u64) -> Self {
        Self(costs.iter().map(|(unit, cost)| (unit.into(), at, cost)).collect())
    }

    /// Makes `cost` the whole cost under the name `unit`, and returns how the budgets must change.
    /// What is given back leaves the latest charges first.
    pub fn settle(&mut self, unit: &str, cost: u64, now: u64) -> Vec<Adjustment> {
        let (mut left, mut adjustments) = (cost.min(MAX_AMOUNT + 1), Vec::new());
        self.0.retain_mut(|(name, at, charged)| {
            if name.eq_ignore_ascii_case(unit) {
                let kept = left.min(*charged);
                adjustments.extend(
                    (kept < *charged)
                        .then(|| Adjustment::Refund { cost: *charged - kept, at: *at }),
                );
                (left, *charged) = (left - kept, kept);
            }
            *charged > 0
        });
        if left > 0 {
            self.forget_all_but_the_latest(unit);
            self.0.push((unit.to_ascii_lowercase().into(), now, left));
            adjustments.push(Adjustment::Charge { cost: left, at: now });
        }
        adjustments
    }

    /// A stream may settle a growing cost thousands of times. Older charges are then summed under
    /// the time 0, from which nothing is given back.
    fn forget_all_but_the_latest(&mut self, unit: &str) {
        const KEPT: usize = 4;
        let own =
            Vec::from_iter((0..self.0.len()).filter(|&n| self.0[n].0.eq_ignore_ascii_case(unit)));
        if own.len() >= KEPT {
            let (_, _, cost) = self.0.remove(own[1]);
            (self.0[own[0]].1, self.0[own[0]].2) = (0, self.0[own[0]].2 + cost);
        }
    }
}
