//! What a request says that it costs.

use super::value::{MAX_AMOUNT, MAX_RATES, Rate, RateError, check_unit};

/// A request's costs, each under its name.
///
/// ```
/// let mut costs = admit::rate::Costs::default();
/// costs.set("Tokens", 1200);
/// assert_eq!(costs.get("tokens"), Some(1200));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Costs(Vec<(Box<str>, u64)>);

/// What a request costs under each of a gate's rates, in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amounts(pub [u64; MAX_RATES]);

impl Costs {
    /// The most costs that a request to a shared gate has.
    pub const MAX: usize = 16;

    /// No costs.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sets the cost under the name `unit`, in either letter case.
    pub fn set(&mut self, unit: &str, cost: u64) {
        self.0.retain(|(name, _)| !name.eq_ignore_ascii_case(unit));
        self.0.push((unit.to_ascii_lowercase().into(), cost.min(MAX_AMOUNT + 1)));
    }

    /// The cost under a name, which must be in lower case.
    #[inline]
    pub fn get(&self, unit: &str) -> Option<u64> {
        self.iter().find(|&(name, _)| name == unit).map(|(_, cost)| cost)
    }

    /// Each name with its cost.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, cost)| (&**name, *cost))
    }

    /// Whether there is none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks that a store can keep them.
    pub fn check(&self) -> Result<(), RateError> {
        if self.0.len() > Self::MAX {
            let (count, most) = (self.0.len(), Self::MAX);
            return Err(RateError(format!(
                "a request cannot have {count} costs; give at most {most}"
            )));
        }
        self.iter().try_for_each(|(unit, _)| check_unit(unit))
    }

    /// What they come to under each rate.
    #[inline]
    pub fn amounts(&self, rates: &[Rate]) -> Amounts {
        let mut amounts = Amounts::default();
        for (amount, rate) in amounts.0.iter_mut().zip(rates) {
            *amount = rate.unit().map_or(1, |unit| self.get(unit).unwrap_or(Amounts::MISSING));
        }
        amounts
    }
}

impl<U: AsRef<str>> FromIterator<(U, u64)> for Costs {
    fn from_iter<I: IntoIterator<Item = (U, u64)>>(all: I) -> Self {
        let mut costs = Self::new();
        for (unit, cost) in all {
            costs.set(unit.as_ref(), cost);
        }
        costs
    }
}

impl Amounts {
    /// Stands for a cost that the request did not give.
    pub const MISSING: u64 = u64::MAX;

    /// A rate for which the request gave no cost.
    #[inline]
    pub fn missing<'a>(&self, rates: &'a [Rate]) -> Option<&'a Rate> {
        rates.iter().zip(self.0).find(|&(_, cost)| cost == Self::MISSING).map(|(rate, _)| rate)
    }

    /// A rate whose whole amount is below the cost, with those for each key first. An amount of 0
    /// stops everyone, and says nothing of size.
    #[inline]
    pub fn exceeded<'a>(&self, rates: &'a [Rate], has_key: bool) -> Option<&'a Rate> {
        let exceeds = |&(rate, cost): &(&Rate, u64)| {
            (has_key || !rate.is_per_key)
                && rate.amount > 0
                && cost > rate.amount
                && cost != Self::MISSING
        };
        rates
            .iter()
            .zip(self.0)
            .filter(exceeds)
            .map(|(rate, _)| rate)
            .min_by_key(|rate| !rate.is_per_key)
    }
}
