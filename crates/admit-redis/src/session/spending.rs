//! What a handle has spent of the rates, which it puts back if the server loses its data.
//!
//! It leaves out what was given back, so it errs towards admitting less.

use std::collections::HashMap;

use admit::rate::{Adjustment, Budget, Costs, Rate, Spender};

use crate::protocol::Control;

#[derive(Default)]
pub(super) struct Spending {
    rates: Vec<Rate>,
    gate: Budget,
    keys: HashMap<String, Budget>,
    /// How many keys there were when the empty budgets were last dropped.
    kept: usize,
    /// That of the keys which have these charges.
    epoch: u64,
    /// The server's time in its latest reply.
    now: u64,
}

impl Spending {
    pub(super) fn follow(&mut self, rates: &[Rate]) {
        if self.rates != rates {
            for budget in self.keys.values_mut().chain([&mut self.gate]) {
                budget.follow(&self.rates, rates);
            }
            self.rates = rates.into();
        }
    }

    /// Takes note of a reply. If the server may have lost writes, it returns what to send.
    pub(super) fn replied(&mut self, epoch: u64, now: u64) -> Vec<Control> {
        self.now = self.now.max(now);
        if epoch <= self.epoch || std::mem::replace(&mut self.epoch, epoch) == 0 {
            return Vec::new();
        }
        let all = [(None, &self.gate)]
            .into_iter()
            .chain(self.keys.iter().map(|(key, own)| (Some(key), own)));
        let counting = all.filter(|(_, budget)| budget.empty_at(&self.rates) > now);
        counting.map(|(key, budget)| Control::spent(key, budget, &self.rates)).collect()
    }

    pub(super) fn admitted(&mut self, key: Option<&str>, costs: &Costs) {
        if !self.rates.is_empty() {
            self.charge(key, None, 1);
            for (unit, cost) in costs.iter() {
                self.charge(key, Some(unit), cost);
            }
        }
    }

    pub(super) fn charge(&mut self, key: Option<&str>, unit: Option<&str>, cost: u64) {
        let charge = Adjustment::Charge { cost, at: self.now };
        if let Some(key) = key.filter(|_| self.rates.iter().any(Rate::is_per_key)) {
            self.keys.entry(key.into()).or_default().adjust(
                &self.rates,
                Spender::Key,
                unit,
                charge,
            );
        }
        self.gate.adjust(&self.rates, Spender::Gate, unit, charge);
        if self.keys.len() > 2 * self.kept {
            self.keys.retain(|_, budget| budget.empty_at(&self.rates) > self.now);
            self.kept = self.keys.len();
        }
    }
}
