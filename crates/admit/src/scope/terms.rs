//! A request's options.

use std::time::{Duration, Instant};

use super::{
    Change, Failure,
    text::{MAX_KEY, MAX_LABEL, check_text},
};
use crate::{
    Clock, Priority,
    time::{Time, TimeOptions},
};

/// What a request asks of a [`Store`](super::Store). Its times follow the system's clock.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let mut terms = admit::scope::Terms::default();
/// assert_eq!((terms.weight, terms.end_of_wait()), (1, None));
///
/// terms.timeout = Some(Duration::from_secs(5));
/// assert!(terms.end_of_wait().unwrap() > Instant::now());
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// The units to take, whole or not at all. It is at least 1.
    pub weight: usize,
    /// Whom the request is for. A request with no key has no cap.
    pub key: Option<String>,
    /// What the permit is for, to show to operators.
    pub label: Option<String>,
    /// What it costs, for the gate's rates.
    pub costs: crate::rate::Costs,
    /// The rank in the queue.
    pub priority: Priority,
    /// The longest wait, after which the request is refused with `TimedOut`.
    pub timeout: Option<Duration>,
    /// When the caller's time ends. A permit is of no use later, so the refusal is `NoTime`.
    pub deadline: Option<Instant>,
    /// What must be left before the deadline for a permit to be of use.
    pub min_remaining: Duration,
    /// Whether to refuse with `Full` or `KeyFull` where the request would otherwise wait.
    pub no_wait: bool,
    /// The ticket of the holder whose job makes this request. No admission depends on it.
    pub parent: Option<u64>,
    /// Settings to declare in the same step that makes the request's ticket. No later declaration
    /// then loosens them until that ticket has gone.
    pub declaration: Option<std::sync::Arc<Change>>,
}

impl Default for Terms {
    #[inline]
    fn default() -> Self {
        Self {
            weight: 1,
            key: None,
            label: None,
            costs: crate::rate::Costs::new(),
            priority: Priority::Normal,
            timeout: None,
            deadline: None,
            min_remaining: Duration::ZERO,
            no_wait: false,
            parent: None,
            declaration: None,
        }
    }
}

impl Terms {
    /// When a wait that starts now must end, by the timeout or by the deadline. `None` is never.
    pub fn end_of_wait(&self) -> Option<Instant> {
        self.times().end_of_wait(Clock::System)
    }

    #[inline(always)]
    pub(crate) fn times(&self) -> TimeOptions {
        let Self { timeout, deadline, min_remaining, .. } = *self;
        TimeOptions { timeout, deadline, min_remaining }
    }
}

impl Terms {
    pub(crate) fn for_key(key: String) -> Self {
        Self { key: Some(key), ..Self::default() }
    }

    /// Checks that the key, the label and the costs can be stored.
    pub fn check(&self) -> Result<(), Failure> {
        self.costs.check()?;
        check_text("key", self.key.as_deref().unwrap_or_default(), MAX_KEY)?;
        check_text("label", self.label.as_deref().unwrap_or_default(), MAX_LABEL)
    }

    /// What the time `now` means for a wait that ends at `end`.
    pub fn time(&self, end: Option<Instant>, now: Instant) -> Time {
        self.times().at(now, end)
    }
}
