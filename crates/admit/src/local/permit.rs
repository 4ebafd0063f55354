//! The right to run.

use std::{borrow::Cow, fmt, mem::ManuallyDrop, sync::Arc};

use super::engine::{Engine, Handle};
use crate::{Attached, Outcome, Refusal, machine::Claim};

/// The right to run. Dropping it gives its units back to the gate, on any thread and also during a
/// panic.
///
/// Bind it to a name. `let _ = ...` drops it at once.
///
/// ```
/// let gate = admit::Gate::new(4);
/// let permit = gate.acquire().weight(3).now()?.into_owned();
/// assert_eq!(gate.available(), 1);
///
/// std::thread::spawn(move || drop(permit)).join().unwrap();
/// assert_eq!(gate.available(), 4);
/// # Ok::<(), admit::Refusal>(())
/// ```
#[must_use = "dropping a permit releases it at once, so the work runs with no bound"]
pub struct Permit<'a> {
    /// `None` once the claim has moved elsewhere. `drop` takes it, which leaves the compiler no
    /// drop glue to add, and so keeps the release small enough to inline.
    engine: ManuallyDrop<Option<Handle<'a>>>,
    claim: Claim,
}

impl<'a> Permit<'a> {
    #[inline(always)]
    pub(crate) fn new(engine: Option<Handle<'a>>, claim: Claim) -> Self {
        Self { engine: ManuallyDrop::new(engine), claim }
    }

    /// What this permit holds, if it is a permit of `gate`.
    pub(crate) fn claim_on(&self, gate: &Arc<Engine>) -> Option<Claim> {
        self.engine
            .as_ref()
            .filter(|own| Arc::ptr_eq(own, gate))
            .map(|own| own.with_a_lane(self.claim))
    }

    #[inline]
    pub(crate) fn gate(&self) -> Option<&Arc<Engine>> {
        self.engine.as_deref()
    }

    /// Leaves the release to whoever has copied the claim.
    pub(crate) fn disarm(mut self) {
        self.engine.take();
    }

    /// The units held.
    #[inline]
    pub fn weight(&self) -> usize {
        self.claim.weight
    }

    /// Whether the request had to wait.
    #[inline]
    pub fn queued(&self) -> bool {
        self.claim.queued()
    }

    /// Tells an [adaptive](crate::Builder::adaptive) gate how the work went, timed from its
    /// admission.
    ///
    /// Only the first call counts, and on a fixed gate none does. A permit that is dropped without
    /// one teaches the gate nothing, which is right for work that was cancelled or was the caller's
    /// own mistake.
    #[inline]
    pub fn record(&mut self, outcome: Outcome) {
        if let Some(engine) = self.engine.as_ref().filter(|engine| engine.config.wanted.adaptive) {
            engine.record(self.claim, outcome);
        }
    }

    /// Replaces the estimate that the request gave as its [`cost`](crate::Request::cost) under the
    /// name `unit`. The last call stands. It never waits, and is never refused.
    ///
    /// What it gives back is free for others at once. An excess is charged now, even above the
    /// rate's amount, and later requests wait for it. It does nothing if no rate counts `unit`, or
    /// if the gate had no rate of any cost when it admitted the request.
    ///
    /// Permits that were [split](Self::split) from one request share its costs, and any of them can
    /// settle those. A permit that is [attached](Self::attach) or in a [`Ledger`](crate::Ledger)
    /// can no longer be settled, so its last cost stands.
    ///
    /// ```
    /// let gate = admit::Gate::builder(8).rate("tokens=20k/min".parse()?).build()?;
    /// let permit = gate.acquire().cost("tokens", 1200).now()?;
    /// permit.settle("tokens", 830);
    /// assert_eq!(gate.rates()[0].used, Some(830));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn settle(&self, unit: impl AsRef<str>, cost: u64) {
        if let Some((engine, receipt)) = self.gate().zip(self.claim.receipt()) {
            engine.settle(receipt, unit.as_ref(), cost);
        }
    }

    /// Gives back all but `weight` units at once. 0 is taken as 1, and a weight that is no smaller
    /// does nothing.
    ///
    /// ```
    /// let memory = admit::Gate::new(1000);
    /// let mut permit = memory.acquire().weight(800).now()?; // the most that it could need
    /// permit.shrink_to(120); // what it turned out to need
    /// assert_eq!(memory.available(), 880);
    /// # Ok::<(), admit::Refusal>(())
    /// ```
    pub fn shrink_to(&mut self, weight: usize) {
        if let Some(engine) = self.engine.as_ref().filter(|_| weight.max(1) < self.claim.weight) {
            engine.shrink(&mut self.claim, weight.max(1));
        }
    }

    /// Takes `more` units, now or not at all. It works on a closed gate too. It is no new
    /// admission, so rates neither count it nor hold it back.
    ///
    /// It passes the waiters, since one of them may need the very units that this holder cannot
    /// give back until it has grown. So holders that grow without end can starve the waiters.
    ///
    /// ```
    /// let memory = admit::Gate::new(1000);
    /// let mut permit = memory.acquire().weight(100).now()?;
    /// permit.try_grow(400)?;
    /// assert_eq!((permit.weight(), permit.try_grow(501).is_err()), (500, true));
    /// # Ok::<(), admit::Refusal>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Full` or `KeyFull` if the units are not free now, `Paused` if the gate or the key is
    /// paused, or `TooLarge` if the new weight could never fit. The permit is then as it was, and
    /// the gate's stats count no refusal.
    pub fn try_grow(&mut self, more: usize) -> Result<(), Refusal> {
        self.engine
            .as_ref()
            .filter(|_| more > 0)
            .map_or(Ok(()), |engine| engine.grow(&mut self.claim, more))
    }

    /// Moves `weight` of the units into a new permit, or returns `None` unless both would have
    /// some.
    ///
    /// An adaptive gate and the metrics do not time the new permit, because it is part of the same
    /// work.
    ///
    /// ```
    /// let gate = admit::Gate::new(8);
    /// let mut batch = gate.acquire().weight(3).now()?;
    /// let item = batch.split(1).unwrap();
    /// assert!(batch.split(2).is_none());
    /// batch.merge(item).unwrap();
    /// assert_eq!(batch.weight(), 3);
    /// # Ok::<(), admit::Refusal>(())
    /// ```
    #[must_use = "dropping the new permit releases its units at once"]
    pub fn split(&mut self, weight: usize) -> Option<Self> {
        let engine = self.engine.as_ref().filter(|_| (1..self.claim.weight).contains(&weight))?;
        Some(Self::new(Some(engine.clone()), engine.split(&mut self.claim, weight)))
    }

    /// Takes over the units of `other`. The costs of `other` stay spent, and
    /// [`settle`](Self::settle) goes on to mean this permit's own.
    ///
    /// # Errors
    ///
    /// `other` comes back if it is a permit of another gate, or for another key.
    pub fn merge<'b>(&mut self, other: Permit<'b>) -> Result<(), Permit<'b>> {
        let gate = self
            .engine
            .as_deref()
            .filter(|&own| other.gate().is_some_and(|theirs| Arc::ptr_eq(own, theirs)));
        if !gate.is_some_and(|gate| gate.merge(&mut self.claim, other.claim)) {
            return Err(other);
        }
        other.disarm();
        Ok(())
    }

    /// Ties this permit to `value`, such as a future or a stream, for as long as that runs.
    pub fn attach<T>(self, value: T) -> Attached<T, Self> {
        Attached::new(value, self)
    }

    /// Ends the borrow of the gate, so that the permit can move into a task or outlive every
    /// handle.
    #[inline(always)]
    pub fn into_owned(mut self) -> Permit<'static> {
        let engine = self.engine.take().map(|engine| Cow::Owned(engine.into_owned()));
        Permit::new(engine, self.claim)
    }
}

impl Drop for Permit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.engine.take() {
            Some(Cow::Borrowed(engine)) => engine.release(self.claim),
            Some(Cow::Owned(engine)) => release_owned(engine, self.claim),
            None => {}
        }
    }
}

#[inline(never)]
fn release_owned(engine: Arc<Engine>, claim: Claim) {
    engine.release(claim);
}

impl fmt::Debug for Permit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("weight", &self.weight())
            .field("queued", &self.queued())
            .finish_non_exhaustive()
    }
}
