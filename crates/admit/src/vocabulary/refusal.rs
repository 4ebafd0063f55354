//! Why a request got no permit.

use std::{error::Error, fmt, io, num::NonZeroU32, time::Duration};

/// The cause of a [`Refusal`]. Where several apply, the first in [`Reason::ALL`] is given.
///
/// ```
/// use admit::{Gate, Reason};
///
/// let gate = Gate::new(2);
/// let refusal = gate.acquire().weight(5).now().unwrap_err();
/// assert_eq!(refusal.reason(), Reason::TooLarge);
/// assert_eq!(refusal.reason().as_str(), "too_large");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reason {
    /// The gate is closed.
    Closed,
    /// The weight is above the limit or the key's cap, or a cost is above a rate's amount, so
    /// waiting cannot help. An adaptive gate judges this by its [bound](crate::Builder::adaptive).
    TooLarge,
    /// The deadline has passed, or less than `min_remaining` is left of it.
    NoTime,
    /// There is no room now, or a waiter is ahead. Only a request that does not wait gets this.
    Full,
    /// The gate has room, but the key is at its cap. Only a request that does not wait gets this.
    KeyFull,
    /// The queue was full. The request with the lowest priority is refused, and of those the
    /// newest.
    QueueFull,
    /// The wait ended before a permit was free.
    TimedOut,
    /// The gate or the key is paused. Only a request that does not wait gets this.
    Paused,
    /// A rate of the gate or of the key has no room now, for this request or for a waiter ahead of
    /// it. Only a request that does not wait gets this.
    RateLimited,
    /// The gate has a rate of a cost, and the request gave no cost under that name.
    CostMissing,
}

impl Reason {
    /// Every reason, in order of precedence. Later versions may add to it.
    pub const ALL: &'static [Self] = &[
        Self::Closed,
        Self::TooLarge,
        Self::CostMissing,
        Self::NoTime,
        Self::Paused,
        Self::RateLimited,
        Self::Full,
        Self::KeyFull,
        Self::QueueFull,
        Self::TimedOut,
    ];

    /// A stable name in snake case, for logs and labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::TooLarge => "too_large",
            Self::NoTime => "no_time",
            Self::Full => "full",
            Self::KeyFull => "key_full",
            Self::QueueFull => "queue_full",
            Self::TimedOut => "timed_out",
            Self::Paused => "paused",
            Self::RateLimited => "rate_limited",
            Self::CostMissing => "cost_missing",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A request got no permit, so its work never started.
///
/// ```
/// use admit::{Gate, Reason};
///
/// let gate = Gate::new(0);
/// let refusal = gate.try_acquire().unwrap_err();
/// assert_eq!(refusal.reason(), Reason::Full);
/// assert!(!refusal.queued());
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Refusal {
    reason: Reason,
    queued: bool,
    key_limited: bool,
    /// Whether it is `TooLarge` for a cost, and not for its weight.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "std::ops::Not::not"))]
    cost_too_large: bool,
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    retry_after_ms: Option<NonZeroU32>,
}

impl Refusal {
    /// Makes a refusal, for another kind of gate or for a test.
    pub const fn new(reason: Reason, queued: bool) -> Self {
        Self {
            reason,
            queued,
            key_limited: matches!(reason, Reason::KeyFull),
            cost_too_large: false,
            retry_after_ms: None,
        }
    }

    /// Sets what [`key_limited`](Self::key_limited) returns.
    #[must_use]
    pub const fn with_key_limited(self, key_limited: bool) -> Self {
        Self { key_limited, ..self }
    }

    /// Makes the refusal for a cost above the amount of one of the gate's rates, or of the key's.
    pub const fn cost_too_large(queued: bool, key_limited: bool) -> Self {
        Self { cost_too_large: true, key_limited, ..Self::new(Reason::TooLarge, queued) }
    }

    /// Sets what [`queued`](Self::queued) returns.
    #[must_use]
    pub const fn with_queued(self, queued: bool) -> Self {
        Self { queued, ..self }
    }

    /// Sets what [`retry_after`](Self::retry_after) returns, rounded up to a millisecond. It is
    /// never zero.
    #[must_use]
    pub fn with_retry_after(self, wait: Option<Duration>) -> Self {
        let millis =
            |wait: Duration| wait.as_nanos().div_ceil(1_000_000).clamp(1, u32::MAX.into()) as u32;
        Self { retry_after_ms: wait.map(millis).and_then(NonZeroU32::new), ..self }
    }

    /// How long until asking again may help, if the gate knows. For [`Paused`](Reason::Paused),
    /// [`RateLimited`](Reason::RateLimited) and [`TimedOut`](Reason::TimedOut), that is the time
    /// until its pauses have ended and its rates have room, other waiters aside. It is 49 days at
    /// most.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after_ms.map(|millis| Duration::from_millis(millis.get().into()))
    }

    /// The cause.
    pub const fn reason(&self) -> Reason {
        self.reason
    }

    /// Whether the request waited in the queue before it was refused.
    pub const fn queued(&self) -> bool {
        self.queued
    }

    /// Whether the cap, the pause or a rate of the request's own key stood in its way, so that room
    /// in the gate would not have helped. It tells "you send too much" from "we are busy".
    pub const fn key_limited(&self) -> bool {
        self.key_limited
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("reason", &self.reason)
            .field("queued", &self.queued)
            .field("key_limited", &self.key_limited)
            .field("retry_after", &self.retry_after())
            .finish()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.reason, self.key_limited) {
            (Reason::Closed, _) => "the gate is closed and admits no more work",
            (Reason::TooLarge, _) if self.cost_too_large => {
                "a cost is above the whole amount of a rate; ask for less or raise the rate"
            }
            (Reason::CostMissing, _) => {
"the request gives no cost for one of the gate's rates; give a cost under each name that they count"
            }
            (Reason::RateLimited, false) => "a rate of the gate is used up; wait for a permit or try again later",
            (Reason::RateLimited, true) => "a rate of the key is used up; wait for a permit or try again later",
            (Reason::TooLarge, false) => {
                "the weight is above the gate's limit; ask for less or raise the limit"
            }
            (Reason::TooLarge, true) => {
                "the weight is above the key's cap; ask for less or raise the cap"
            }
            (Reason::NoTime, _) => "too little time is left before the deadline; allow more",
            (Reason::Paused, false) => "the gate is paused; wait for a permit or try again later",
            (Reason::Paused, true) => "the key is paused; wait for a permit or try again later",
            (Reason::Full, _) => "the gate is full; wait for a permit or try again later",
            (Reason::KeyFull, _) => "the key is at its cap; wait for a permit or try again later",
            (Reason::QueueFull, _) => "the gate's queue is full; try again later",
            (Reason::TimedOut, false) => "the wait for a permit timed out; try again later",
            (Reason::TimedOut, true) => {
                "the wait for a permit timed out behind the key's cap; try again later"
            }
        })
    }
}

impl Error for Refusal {}

/// The error wraps the refusal. Its kind is `TimedOut` for `TimedOut` and `NoTime`, `InvalidInput`
/// for `TooLarge`, `ConnectionRefused` for `Closed`, and otherwise `ResourceBusy`.
impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal.reason {
            Reason::Closed => io::ErrorKind::ConnectionRefused,
            Reason::TooLarge | Reason::CostMissing => io::ErrorKind::InvalidInput,
            Reason::NoTime | Reason::TimedOut => io::ErrorKind::TimedOut,
            // Not `WouldBlock`, which async code takes as a promise that it will be woken.
            Reason::Full
            | Reason::KeyFull
            | Reason::QueueFull
            | Reason::Paused
            | Reason::RateLimited => io::ErrorKind::ResourceBusy,
        };
        Self::new(kind, refusal)
    }
}
