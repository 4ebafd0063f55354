//! A request's options and finishers.

use std::{
    fmt,
    marker::PhantomData,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Acquire, Deferred, Error, Mode, Store, Terms, admission};
use crate::Priority;

/// A request to a [`StoreGate`](super::StoreGate): options, then `.await`,
/// [`blocking`](Self::blocking) or [`now`](Self::now).
///
/// ```
/// use std::time::Duration;
/// use admit::scope::{Error, SharedGate, StorePermit};
///
/// async fn enter(gate: &SharedGate) -> Result<StorePermit, Error> {
///     gate.acquire_for("acme").label("nightly").timeout(Duration::from_secs(5)).await
/// }
/// ```
#[must_use = "a request takes no permit until it is awaited or another finisher is called"]
pub struct Request<S, M> {
    store: Arc<S>,
    terms: Terms,
    mode: PhantomData<M>,
}

impl<S: Store, M: Mode> Request<S, M> {
    pub(super) fn new(store: Arc<S>, terms: Terms) -> Self {
        Self { store, terms, mode: PhantomData }
    }

    /// The units to take, whole or not at all. The default is 1, and 0 is taken as 1.
    pub fn weight(self, weight: usize) -> Self {
        self.with(|terms| terms.weight = weight.max(1))
    }

    /// What the request is estimated to cost, for the gate's [rates](crate::Rate) of that unit.
    pub fn cost(self, unit: impl AsRef<str>, cost: u64) -> Self {
        self.with(|terms| terms.costs.set(unit.as_ref(), cost))
    }

    /// The rank in the queue. A higher priority is served first, and is the last to be refused by a
    /// full queue.
    pub fn priority(self, priority: Priority) -> Self {
        self.with(|terms| terms.priority = priority)
    }

    /// The longest wait. With zero, the request never joins the queue.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|terms| terms.timeout = Some(timeout))
    }

    /// When the caller's time ends, by the system's clock; see [`crate::Request::deadline`].
    pub fn deadline(self, deadline: impl Into<Instant>) -> Self {
        self.with(|terms| terms.deadline = Some(deadline.into()))
    }

    /// What must be left before the deadline for a permit to be of use.
    pub fn min_remaining(self, min_remaining: Duration) -> Self {
        self.with(|terms| terms.min_remaining = min_remaining)
    }

    /// Says what the permit is for: at most 200 bytes, with no control characters.
    pub fn label(self, label: impl fmt::Display) -> Self {
        self.with(|terms| terms.label = Some(label.to_string()))
    }

    /// Never joins the queue: where the request would wait, it is refused as by [`now`](Self::now).
    pub fn no_wait(self) -> Self {
        self.with(|terms| terms.no_wait = true)
    }

    fn with(mut self, set: impl FnOnce(&mut Terms)) -> Self {
        set(&mut self.terms);
        self
    }

    /// Takes a permit if there is room and no waiter is ahead. It never joins the queue.
    ///
    /// A host gate returns the result. Other gates may have to ask a server, so they return an
    /// [`Acquire`] to await or to block on.
    pub fn now(self) -> M::Now<S::Permit> {
        let Self { store, terms, .. } = self.no_wait();
        M::now(store, terms)
    }

    /// Blocks this thread until it gets a permit.
    ///
    /// # Errors
    ///
    /// A refusal, as from [`crate::Request::blocking`], or a failure.
    pub fn blocking(self) -> Result<S::Permit, Error> {
        admission::acquire_blocking(&*self.store, self.terms)
    }
}

impl<S: Store, M> IntoFuture for Request<S, M> {
    type Output = Result<S::Permit, Error>;
    type IntoFuture = Acquire<S::Permit>;

    fn into_future(self) -> Self::IntoFuture {
        Deferred::now(self.store, self.terms)
    }
}

impl<S, M> fmt::Debug for Request<S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.terms).finish()
    }
}
