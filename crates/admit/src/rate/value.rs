//! A rate, and the bounds on one.

use std::{error::Error, fmt, time::Duration};

/// The most rates that a gate has.
pub const MAX_RATES: usize = 8;
/// The greatest amount of a rate. A cost above it counts as one more than this.
pub const MAX_AMOUNT: u64 = 1_000_000_000_000_000;
/// A time that never comes. Lua can count this far.
pub const NEVER: u64 = 1 << 52;

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(31 * 86_400);
const MAX_UNIT: usize = 32;

/// A bound on what starts in any span of one period: so many admissions, or so much of a cost.
///
/// ```
/// use std::time::Duration;
/// use admit::Rate;
///
/// let tokens = Rate::new(20_000, Duration::from_secs(60)).of("tokens");
/// assert_eq!("tokens=20k/min".parse(), Ok(tokens));
/// assert_eq!("500 per minute".parse::<Rate>()?.to_string(), "500/min");
/// # Ok::<(), admit::RateError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a rate bounds nothing until it is given to a gate"]
pub struct Rate {
    pub(super) amount: u64,
    /// In microseconds, like `margin`.
    pub(super) period: u64,
    pub(super) margin: u64,
    pub(super) unit: Option<Box<str>>,
    pub(super) is_per_key: bool,
    pub(super) is_paced: bool,
}

/// A rate or a cost is not allowed. The message shows one that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RateError(pub(super) String);

fn micros(length: Duration) -> u64 {
    length.as_nanos().div_ceil(1000).min(NEVER.into()) as u64
}

impl Rate {
    /// At most `amount` admissions in any span of `period`, which is from 1 ms to 31 days.
    pub fn new(amount: u64, period: Duration) -> Self {
        let period = micros(period);
        Self {
            amount,
            period,
            margin: period / 100,
            unit: None,
            is_per_key: false,
            is_paced: false,
        }
    }

    /// Counts the cost that requests give under this name, in place of admissions. The name has 1
    /// to 32 ASCII letters, digits, `_` and `-`, in either case.
    pub fn of(self, unit: impl AsRef<str>) -> Self {
        Self { unit: Some(unit.as_ref().to_ascii_lowercase().into()), ..self }
    }

    /// Gives each key this much of its own.
    pub fn per_key(self) -> Self {
        Self { is_per_key: true, ..self }
    }

    /// Also spaces the admissions evenly: after a cost of `c`, the next waits `c / amount` of the
    /// period.
    pub fn paced(self) -> Self {
        Self { is_paced: true, ..self }
    }

    /// How much longer than the period a charge counts. It covers the time from an admission until
    /// a vendor's own clock sees the call. The default is 1% of the period.
    pub fn margin(self, margin: Duration) -> Self {
        Self { margin: micros(margin), ..self }
    }

    /// How much may start in one period.
    pub fn amount(&self) -> u64 {
        self.amount
    }

    /// The period.
    pub fn period(&self) -> Duration {
        Duration::from_micros(self.period)
    }

    /// The period and the margin together, for which a charge counts.
    pub fn span(&self) -> Duration {
        Duration::from_micros(self.period + self.margin)
    }

    /// The name of the cost that it counts, or `None` if it counts admissions.
    pub fn unit(&self) -> Option<&str> {
        self.unit.as_deref()
    }

    /// Whether each key has this much of its own.
    pub fn is_per_key(&self) -> bool {
        self.is_per_key
    }

    /// Whether it spaces the admissions evenly.
    pub fn is_paced(&self) -> bool {
        self.is_paced
    }

    /// Whether the two count the same thing over the same period. One such rate replaces the other,
    /// and takes over what has been spent of it.
    pub fn replaces(&self, other: &Self) -> bool {
        (self.period, self.is_per_key, &self.unit) == (other.period, other.is_per_key, &other.unit)
    }

    /// Checks that a gate can have these rates.
    pub fn check_all(rates: &[Self]) -> Result<(), RateError> {
        if rates.len() > MAX_RATES {
            let count = rates.len();
            return Err(RateError(format!(
                "a gate cannot have {count} rates; give at most {MAX_RATES}"
            )));
        }
        for (index, rate) in rates.iter().enumerate() {
            rate.check()?;
            if let Some(other) = rates[..index].iter().find(|other| rate.replaces(other)) {
                let message =
                    format!("the rates {other} and {rate} count the same thing; give one of them");
                return Err(RateError(message));
            }
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), RateError> {
        self.unit().map_or(Ok(()), check_unit)?;
        let (period, margin) = (self.period(), Duration::from_micros(self.margin));
        let problem = if !(SHORTEST..=LONGEST).contains(&period) {
            format!("a period of {period:?}; give 1 ms to 31 days, as in 500/min")
        } else if margin > LONGEST {
            format!("a margin of {margin:?}; give at most 31 days")
        } else if self.amount > MAX_AMOUNT {
            format!("an amount of {}; give at most 10^15, or a shorter period", self.amount)
        } else {
            return Ok(());
        };
        Err(RateError(format!("a rate cannot have {problem}")))
    }

    /// Its name and its value among a shared gate's settings. Rates that replace each other have
    /// one name.
    pub fn to_setting(&self) -> (String, String) {
        let (unit, spender) =
            (self.unit().unwrap_or("*"), if self.is_per_key { "key" } else { "gate" });
        let value = format!("{} {} {}", self.amount, self.margin, u8::from(self.is_paced));
        (format!("rate {unit} {} {spender}", self.period), value)
    }

    pub(crate) fn from_setting(name: &str, value: &str) -> Option<Self> {
        let words = Vec::from_iter(name.split(' ').chain(value.split(' ')));
        let ["rate", unit, period, spender, amount, margin, paced] = words[..] else { return None };
        let rate = Self {
            amount: amount.parse().ok()?,
            period: period.parse().ok()?,
            margin: margin.parse().ok()?,
            unit: (unit != "*").then(|| unit.into()),
            is_per_key: spender == "key",
            is_paced: paced == "1",
        };
        rate.check().is_ok().then_some(rate)
    }
}

pub(super) fn check_unit(unit: &str) -> Result<(), RateError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if (1..=MAX_UNIT).contains(&unit.len()) && unit.chars().all(is_allowed) {
        return Ok(());
    }
    let shown: String = unit.chars().take(40).collect();
    Err(RateError(format!(
        "{shown:?} cannot name a cost; use 1 to {MAX_UNIT} ASCII letters, digits, '_' and '-', as in tokens"
    )))
}

impl fmt::Display for RateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for RateError {}
