//! What has been spent of one rate.

use std::collections::VecDeque;

use super::value::{NEVER, Rate};

/// Charges within this part of the period share an entry, which bounds a window's size.
const ENTRIES: u64 = 60;

/// The charges that still count against one rate, for the gate or for one key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// Oldest first. Some may have expired.
    pub charges: VecDeque<Charge>,
    /// The sum of their costs.
    pub total: u64,
    /// The costs of the grants that have not been collected.
    pub reserved: u64,
    /// If the rate is paced, the time before which nothing more is charged.
    pub paced_until: u64,
    /// Until when the rate counts as scarce, since it has held up the front waiter.
    pub scarce_until: u64,
}

/// The charges from one time to another. They count until the rate's span after the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Charge {
    pub first: u64,
    pub last: u64,
    pub cost: u64,
}

impl Rate {
    #[inline]
    fn expiry(&self, charge: &Charge) -> u64 {
        charge.last + self.period + self.margin
    }

    /// The part of the period that `cost` is of the amount, in microseconds. Lua computes the same.
    pub(super) fn time_for(&self, cost: u64) -> f64 {
        cost as f64 * self.period as f64 / self.amount.max(1) as f64
    }
}

impl Window {
    /// When `cost` will fit: at or before `now` if it does already, and [`NEVER`] if time does not
    /// help.
    #[inline]
    pub fn room_at(&self, rate: &Rate, cost: u64, now: u64) -> u64 {
        if cost == 0 {
            return now;
        } else if cost > rate.amount {
            return NEVER;
        }
        // A grant is charged when it is collected, which cannot be before now.
        let mut at = match rate.is_paced {
            true => self.paced_until.max(now) + rate.time_for(self.reserved).ceil() as u64,
            false => now,
        };
        let mut excess =
            self.total.saturating_add(self.reserved + cost).saturating_sub(rate.amount);
        for charge in &self.charges {
            if excess == 0 {
                return at;
            }
            (at, excess) = (at.max(rate.expiry(charge)), excess.saturating_sub(charge.cost));
        }
        if excess == 0 { at } else { at.max(now + rate.period + rate.margin) }
    }

    /// Spends `cost`, whether or not it fits. `now` must not be before an earlier charge.
    #[inline]
    pub fn charge(&mut self, rate: &Rate, cost: u64, now: u64) {
        if cost == 0 {
            return;
        }
        while let Some(old) = self.charges.front().filter(|old| rate.expiry(old) <= now) {
            self.total = self.total.saturating_sub(old.cost);
            self.charges.pop_front();
        }
        self.total = self.total.saturating_add(cost);
        let width = (rate.period + rate.margin.saturating_sub(rate.period / 20)) / ENTRIES;
        match self.charges.back_mut() {
            Some(open) if now < open.first + width => {
                (open.last, open.cost) = (now.max(open.last), open.cost.saturating_add(cost));
            }
            _ => self.charges.push_back(Charge { first: now, last: now, cost }),
        }
        if rate.is_paced {
            let wait = rate.time_for(cost.min(rate.amount)).ceil() as u64;
            self.paced_until = (self.paced_until.max(now) + wait).min(now + rate.period);
        }
    }

    /// Gives back `cost` of what was charged `at` that time, if that still counts.
    pub fn refund(&mut self, rate: &Rate, cost: u64, at: u64) {
        let was_it = |charge: &&mut Charge| (charge.first..=charge.last).contains(&at);
        if let Some(charge) = self.charges.iter_mut().rev().find(was_it) {
            let cost = cost.min(charge.cost);
            (charge.cost, self.total) = (charge.cost - cost, self.total.saturating_sub(cost));
            self.paced_until = self.paced_until.saturating_sub(rate.time_for(cost) as u64);
        }
    }

    /// What counts at the time `now`, with what is reserved.
    pub fn used(&self, rate: &Rate, now: u64) -> u64 {
        let counting = self.charges.iter().filter(|charge| now < rate.expiry(charge));
        counting.fold(self.reserved, |sum, charge| sum.saturating_add(charge.cost))
    }

    /// From when on it can be forgotten.
    #[inline]
    pub fn empty_at(&self, rate: &Rate) -> u64 {
        if self.reserved > 0 {
            NEVER
        } else {
            self.charges.back().map_or(0, |last| rate.expiry(last))
        }
    }
}
