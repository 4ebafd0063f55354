//! A request's options and finishers.

use std::{
    fmt,
    time::{Duration, Instant},
};

use super::{AnyAcquire, AnyPermit, GateId, ask::Ask, route::Route};
use crate::{
    Priority,
    scope::{Error, Terms, printable},
};

/// A request for an [`AnyPermit`]: options, then `.await` or [`blocking`](Self::blocking).
///
/// ```
/// use admit::{AnyGate, Gate, Reason};
///
/// let gate = AnyGate::from(Gate::new(4));
/// let _export = gate.acquire().weight(3).label("export").blocking()?;
///
/// let error = gate.acquire().weight(2).no_wait().blocking().unwrap_err();
/// assert_eq!(error.refusal().unwrap().reason(), Reason::Full);
/// # Ok::<(), admit::scope::Error>(())
/// ```
#[must_use = "a request takes no permit until it is awaited or `blocking` is called"]
pub struct AnyRequest {
    route: Route,
    ask: Ask,
}

impl AnyRequest {
    #[inline(always)]
    #[track_caller]
    pub(super) fn new(route: Route, terms: Terms) -> Self {
        Self { route, ask: Ask::new(terms) }
    }

    /// The units to take, whole or not at all. The default is 1, and 0 is taken as 1.
    #[inline]
    pub fn weight(mut self, weight: usize) -> Self {
        self.ask.terms.weight = weight.max(1);
        self
    }

    /// What the work costs under the name `unit`; see [`Request::cost`](crate::Request::cost).
    /// Every gate that the request passes is told.
    pub fn cost(mut self, unit: impl AsRef<str>, cost: u64) -> Self {
        self.ask.terms.costs.set(unit.as_ref(), cost);
        self
    }

    /// The rank in the queue. A higher priority is served first, and is the last to be refused by a
    /// full queue.
    #[inline]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.ask.terms.priority = priority;
        self
    }

    /// The longest wait; see [`Request::timeout`](crate::Request::timeout).
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.ask.terms.timeout = Some(timeout);
        self
    }

    /// When the caller's time ends; see [`Request::deadline`](crate::Request::deadline).
    #[inline]
    pub fn deadline(mut self, deadline: impl Into<Instant>) -> Self {
        self.ask.terms.deadline = Some(deadline.into());
        self
    }

    /// What must be left before the deadline for a permit to be of use.
    #[inline]
    pub fn min_remaining(mut self, min_remaining: Duration) -> Self {
        self.ask.terms.min_remaining = min_remaining;
        self
    }

    /// Says what the permit is for, in the gate's list of holders. It is cut to 200 bytes and its
    /// control characters are replaced, so no label makes a request fail.
    #[inline]
    pub fn label(mut self, label: impl fmt::Display) -> Self {
        let is_wanted = match &self.route {
            Route::Plain(gate) => gate.engine.config.wanted.holders,
            Route::Keyed(gate) => gate.engine.config.wanted.holders,
            Route::Node(_) => true,
        };
        if is_wanted {
            self.ask.terms.label = Some(printable(&label.to_string()));
        }
        self
    }

    /// Never joins the queue: where the request would wait, it is refused as by
    /// [`Request::now`](crate::Request::now).
    ///
    /// It must still be awaited or blocked on, because a gate outside the process has to be asked.
    #[inline]
    pub fn no_wait(mut self) -> Self {
        self.ask.terms.no_wait = true;
        self
    }

    /// Takes no second permit at any of these gates, at which the caller has one already. This is
    /// how a request that passes two layers of one gate counts once.
    #[inline]
    pub fn except_at(mut self, held: Option<Vec<GateId>>) -> Self {
        self.ask.held = held.map(Vec::into_boxed_slice);
        self
    }

    /// Blocks this thread until the request is answered, by the system's clock.
    ///
    /// Do not call it from an async task: it stalls the executor's thread.
    ///
    /// # Errors
    ///
    /// A refusal, or a failure of a gate outside the process.
    #[inline(always)]
    pub fn blocking(self) -> Result<AnyPermit, Error> {
        self.route.block(self.ask)
    }
}

impl IntoFuture for AnyRequest {
    type Output = Result<AnyPermit, Error>;
    type IntoFuture = AnyAcquire;

    #[inline(always)]
    fn into_future(self) -> AnyAcquire {
        self.route.start(self.ask)
    }
}

impl fmt::Debug for AnyRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyRequest").field(&self.ask.terms).finish()
    }
}
