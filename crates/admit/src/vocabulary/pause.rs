//! When a pause ends.

use std::{fmt, time::Duration};

/// When a pause ends, in microseconds of the clock that its gate follows.
///
/// ```
/// use std::time::Duration;
/// use admit::scope::PausedUntil;
///
/// let until = PausedUntil::NOT_PAUSED.extended(1000, Duration::from_secs(2));
/// assert_eq!(until.left(1_501_000), Some(Duration::from_millis(500)));
/// assert!(!until.is_paused(2_001_000));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PausedUntil(pub u64);

impl PausedUntil {
    /// There is no pause.
    pub const NOT_PAUSED: Self = Self(0);
    /// The pause has no end. Lua can count this far.
    pub const FOR_EVER: Self = Self(1 << 52);

    /// The later of this end, and that of a pause of `length` which starts `now`.
    #[must_use]
    pub fn extended(self, now: u64, length: Duration) -> Self {
        let end = u128::from(now) + length.as_nanos().div_ceil(1000);
        let end = Self(end.min(Self::FOR_EVER.0.into()) as u64);
        if length.is_zero() { self } else { self.max(end) }
    }

    /// Whether the pause lasts at the time `now`.
    #[inline]
    pub fn is_paused(self, now: u64) -> bool {
        now < self.0
    }

    /// How much is left of the pause, if it lasts and has an end.
    pub fn left(self, now: u64) -> Option<Duration> {
        (self.is_paused(now) && self < Self::FOR_EVER).then(|| Duration::from_micros(self.0 - now))
    }
}

impl fmt::Display for PausedUntil {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
