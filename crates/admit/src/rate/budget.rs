//! What a gate or a key has spent of all its rates.

use std::time::Duration;

use super::{
    costs::Amounts,
    receipt::Adjustment,
    value::{NEVER, Rate},
    window::Window,
};

/// Whose budget it is, and so which of the rates it counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spender {
    /// The rates that are not for each key.
    Gate,
    /// The rates that are.
    Key,
}

/// A window for each of a gate's rates, in their order. One that is missing is empty.
///
/// ```
/// use admit::rate::{Budget, Costs, Spender};
///
/// let rates = ["1/s margin 0s".parse()?];
/// let (mut budget, amounts) = (Budget::default(), Costs::new().amounts(&rates));
/// budget.charge(&rates, Spender::Gate, &amounts, 5);
/// assert_eq!(budget.shortage(&rates, Spender::Gate, &amounts, 9).unwrap().until, 1_000_005);
/// # Ok::<(), admit::RateError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget(pub Vec<Window>);

/// Why a request does not fit a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortage {
    /// When every rate will have room for it, or [`NEVER`].
    pub until: u64,
    /// The index of the rate that has room last.
    pub rate: usize,
}

/// A rate, with what is used of it now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RateUsage {
    /// The name of the cost, or `None` for admissions.
    pub unit: Option<String>,
    /// How much may start in one period.
    pub amount: u64,
    /// The period.
    #[cfg_attr(feature = "serde", serde(rename = "period_seconds"))]
    #[cfg_attr(feature = "serde", serde(with = "crate::vocabulary::serde_forms::seconds"))]
    pub period: Duration,
    /// For how much longer than the period a charge counts.
    #[cfg_attr(feature = "serde", serde(rename = "margin_seconds"))]
    #[cfg_attr(feature = "serde", serde(with = "crate::vocabulary::serde_forms::seconds"))]
    pub margin: Duration,
    /// Whether each key has the amount to itself.
    pub per_key: bool,
    /// Whether admissions are spaced evenly.
    pub paced: bool,
    /// What counts against it now. It is `None` for a rate for each key, which has no one figure.
    pub used: Option<u64>,
}

impl RateUsage {
    /// The rate itself.
    pub fn rate(&self) -> Rate {
        let (unit, rate) =
            (self.unit.as_deref().map(Box::from), Rate::new(self.amount, self.period));
        Rate { unit, is_per_key: self.per_key, is_paced: self.paced, ..rate }.margin(self.margin)
    }
}

impl Shortage {
    /// How long that is from `now`, if it ends.
    pub fn left(self, now: u64) -> Option<Duration> {
        (self.until < NEVER).then(|| Duration::from_micros(self.until.saturating_sub(now)))
    }
}

impl Spender {
    #[inline]
    fn counts(self, rate: &Rate) -> bool {
        rate.is_per_key == (self == Self::Key)
    }
}

static EMPTY: Window = Window {
    charges: std::collections::VecDeque::new(),
    total: 0,
    reserved: 0,
    paced_until: 0,
    scarce_until: 0,
};

impl Budget {
    #[inline]
    fn window(&self, index: usize) -> &Window {
        self.0.get(index).unwrap_or(&EMPTY)
    }

    #[inline]
    fn update(
        &mut self,
        rates: &[Rate],
        spender: Spender,
        mut update: impl FnMut(&mut Window, &Rate, usize),
    ) {
        for (index, rate) in rates.iter().enumerate().filter(|(_, rate)| spender.counts(rate)) {
            if self.0.len() <= index {
                self.0.reserve_exact(index + 1 - self.0.len());
                self.0.resize_with(index + 1, Window::default);
            }
            update(&mut self.0[index], rate, index);
        }
    }

    /// Why `amounts` do not fit now, if they do not.
    #[inline]
    pub fn shortage(
        &self,
        rates: &[Rate],
        spender: Spender,
        amounts: &Amounts,
        now: u64,
    ) -> Option<Shortage> {
        let rates = rates.iter().enumerate().filter(|(_, rate)| spender.counts(rate));
        let all = rates.map(|(n, rate)| Shortage {
            until: self.window(n).room_at(rate, amounts.0[n], now),
            rate: n,
        });
        all.filter(|shortage| shortage.until > now).max()
    }

    /// Sets `amounts` aside for a grant.
    pub fn reserve(&mut self, rates: &[Rate], spender: Spender, amounts: &Amounts) {
        self.update(rates, spender, |window, _, n| window.reserved += amounts.0[n]);
    }

    /// Undoes that, since the grant is collected or withdrawn.
    pub fn unreserve(&mut self, rates: &[Rate], spender: Spender, amounts: &Amounts) {
        self.update(rates, spender, |window, _, n| {
            window.reserved = window.reserved.saturating_sub(amounts.0[n])
        });
    }

    /// Spends `amounts` at the time `now`.
    #[inline]
    pub fn charge(&mut self, rates: &[Rate], spender: Spender, amounts: &Amounts, now: u64) {
        self.update(rates, spender, |window, rate, n| window.charge(rate, amounts.0[n], now));
    }

    /// Changes what was spent under the name `unit`, or with `None` the admissions.
    pub fn adjust(
        &mut self,
        rates: &[Rate],
        spender: Spender,
        unit: Option<&str>,
        adjustment: Adjustment,
    ) {
        let unit = unit.map(str::to_ascii_lowercase);
        self.update(rates, spender, |window, rate, _| match adjustment {
            _ if rate.unit() != unit.as_deref() => {}
            Adjustment::Charge { cost, at } => window.charge(rate, cost, at),
            Adjustment::Refund { cost, at } => window.refund(rate, cost, at),
        });
    }

    /// Moves each window to the rate of `new` that [replaces](Rate::replaces) its rate of `old`.
    /// Nothing is reserved afterwards, so the caller must judge its grants again.
    pub fn follow(&mut self, old: &[Rate], new: &[Rate]) {
        let mut take = |rate: &Rate| {
            let index = old.iter().position(|old| rate.replaces(old))?;
            Some(Window { reserved: 0, ..std::mem::take(self.0.get_mut(index)?) })
        };
        self.0 = new.iter().map(|rate| take(rate).unwrap_or_default()).collect();
    }

    /// From when on it can be forgotten.
    #[inline]
    pub fn empty_at(&self, rates: &[Rate]) -> u64 {
        self.0.iter().zip(rates).map(|(window, rate)| window.empty_at(rate)).max().unwrap_or(0)
    }

    /// Notes that the gate's budget has held up the front waiter. That rate is then scarce until a
    /// period after it has room.
    pub fn note_scarce(&mut self, rates: &[Rate], shortage: Shortage, now: u64) {
        let rate = &rates[shortage.rate];
        let until = shortage.until.min(now + rate.period + rate.margin) + rate.period;
        self.update(rates, Spender::Gate, |window, _, n| {
            if n == shortage.rate {
                window.scarce_until = window.scarce_until.max(until);
            }
        });
    }

    /// Whether one of the gate's rates is scarce. Keys are then served by their turns alone.
    #[inline]
    pub fn is_scarce(&self, now: u64) -> bool {
        self.0.iter().any(|window| now < window.scarce_until)
    }

    /// How far a grant of `amounts` puts back the turn of a key with a share of 1, if the gate has
    /// a rate. It is the time in which the scarcest rate earns that cost, in sixteenths of a
    /// microsecond.
    pub fn round(&self, rates: &[Rate], amounts: &Amounts) -> Option<u64> {
        let own = rates.iter().enumerate().filter(|(_, rate)| !rate.is_per_key);
        let (n, rate) = own.rev().max_by_key(|&(n, _)| self.window(n).scarce_until)?;
        Some((16.0 * rate.time_for(amounts.0[n].min(rate.amount.max(1)))) as u64)
    }

    /// The gate's rates, with what is used of them at the time `now`.
    pub fn usage(&self, rates: &[Rate], now: u64) -> Vec<RateUsage> {
        let usage = |(n, rate): (usize, &Rate)| RateUsage {
            unit: rate.unit().map(String::from),
            amount: rate.amount,
            period: rate.period(),
            margin: Duration::from_micros(rate.margin),
            per_key: rate.is_per_key,
            paced: rate.is_paced,
            used: (!rate.is_per_key).then(|| self.window(n).used(rate, now)),
        };
        rates.iter().enumerate().map(usage).collect()
    }
}
