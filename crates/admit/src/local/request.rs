//! A request's options, and the finishers that never wait.

use std::{
    borrow::Cow,
    fmt,
    panic::Location,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use super::{
    details::Details,
    engine::{Engine, Handle, Timing},
    fast_path::Declined,
};
use crate::{
    Key, Permit, Priority, Refusal, UNLIMITED,
    machine::{Answer, Arrival, Ask, Claim, Machine, SOLE_LANE, WaiterId},
    rate::Costs,
    time::{Due, TimeOptions},
    util::contain,
    watch::{Event, Origin},
};

/// A request for a permit, from [`Gate::acquire`](crate::Gate::acquire): set its options, and then
/// finish it in one of these ways.
///
/// | finisher | when there is no room |
/// |---|---|
/// | `.await` | waits as a task, on any executor; see [`Acquire`](crate::Acquire) |
/// | [`blocking`](Self::blocking) | waits as a thread, in the same queue |
/// | [`now`](Self::now), [`now_capped`](Self::now_capped) | is refused |
/// | [`force`](Self::force) | passes the limit |
///
/// ```
/// use std::time::{Duration, Instant};
/// use admit::{Gate, Priority};
///
/// let gate = Gate::new(8);
/// let permit = gate
///     .acquire()
///     .weight(3)
///     .priority(Priority::High)
///     .deadline(Instant::now() + Duration::from_secs(60))
///     .min_remaining(Duration::from_secs(30))
///     .blocking()?;
/// # Ok::<(), admit::Refusal>(())
/// ```
#[must_use = "a request takes no permit until it is awaited or another finisher is called"]
pub struct Request<'a, K = ()> {
    /// `None` once the request has been answered.
    pub(crate) engine: Option<Handle<'a>>,
    /// `None` once the gate has taken it.
    key: Option<K>,
    pub(crate) weight: usize,
    priority: Priority,
    pub(crate) times: TimeOptions,
    details: Details,
}

impl<'a, K: Key> Request<'a, K> {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn new(engine: &'a Arc<Engine>, key: K) -> Self {
        Self {
            engine: Some(Cow::Borrowed(engine)),
            key: Some(key),
            weight: 1,
            priority: Priority::Normal,
            times: TimeOptions::default(),
            details: Origin { location: Location::caller(), label: None }.into(),
        }
    }

    /// A request that owns its handle from the start.
    #[inline(always)]
    pub(crate) fn owned(engine: Arc<Engine>, key: K, times: TimeOptions, origin: Origin) -> Self {
        let (engine, priority) = (Some(Cow::Owned(engine)), Priority::Normal);
        Self { engine, key: Some(key), weight: 1, priority, times, details: origin.into() }
    }

    #[inline(always)]
    pub(crate) fn with_costs(mut self, costs: Costs) -> Self {
        if !costs.is_empty() {
            self.details.change_costs(|own| *own = costs);
        }
        self
    }

    /// Says what the work costs under the name `unit`, for the gate's
    /// [rates](crate::Builder::rate). Give an estimate here, and the real cost to
    /// [`Permit::settle`].
    ///
    /// A request that gives no cost for a unit that the gate limits gets
    /// [`CostMissing`](crate::Reason::CostMissing), and a cost above a rate's whole amount gets
    /// [`TooLarge`](crate::Reason::TooLarge). A cost that no rate counts is ignored. Names match in
    /// either letter case, and the last cost under a name stands.
    pub fn cost(mut self, unit: impl AsRef<str>, cost: u64) -> Self {
        self.details.change_costs(|costs| costs.set(unit.as_ref(), cost));
        self
    }

    /// How many units to take. The request gets all of them or none. The default is 1, and 0 is
    /// taken as 1.
    #[inline]
    pub fn weight(mut self, weight: usize) -> Self {
        self.weight = weight.max(1);
        self
    }

    /// Sets the priority. A higher one is served first, and is the last to be refused when the
    /// queue is full.
    #[inline]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// The longest wait, from the first poll, before [`TimedOut`](crate::Reason::TimedOut).
    ///
    /// With zero, the request succeeds if there is room and otherwise never joins the queue.
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.times.timeout = Some(timeout);
        self
    }

    /// The time by which the caller needs its permit. A wait ends then with
    /// [`TimedOut`](crate::Reason::TimedOut). After it, the request gets
    /// [`NoTime`](crate::Reason::NoTime), even from an idle gate.
    #[inline]
    pub fn deadline(mut self, deadline: impl Into<Instant>) -> Self {
        self.times.deadline = Some(deadline.into());
        self
    }

    /// How much time must be left before the [`deadline`](Self::deadline) for the work to be worth
    /// starting.
    ///
    /// It brings the deadline forward by that much, and does nothing without one. A grant that is
    /// collected too late goes to the next in the queue.
    #[inline]
    pub fn min_remaining(mut self, min_remaining: Duration) -> Self {
        self.times.min_remaining = min_remaining;
        self
    }

    /// Says what the permit is for, in [`Gate::holders`](crate::Gate::holders). It is formatted
    /// only if the gate tracks holders.
    #[inline]
    pub fn label(mut self, label: impl fmt::Display) -> Self {
        if self.engine().config.wanted.holders {
            self.details.set_label(label.to_string().into());
        }
        self
    }

    /// Ends the borrow of the gate. The permit that this request gives is owned too.
    #[inline]
    pub fn into_owned(self) -> Request<'static, K> {
        let Self { engine, key, weight, priority, times, details } = self;
        let engine = engine.map(|engine| Cow::Owned(engine.into_owned()));
        Request { engine, key, weight, priority, times, details }
    }

    /// Takes a permit if there is room and no waiter is ahead. It never waits.
    ///
    /// # Errors
    ///
    /// `Closed`, `TooLarge`, `CostMissing`, `NoTime`, `Paused`, `RateLimited`, `Full` or `KeyFull`;
    /// see [`Reason`](crate::Reason).
    #[inline(always)]
    pub fn now(mut self) -> Result<Permit<'a>, Refusal> {
        self.take_now()
    }

    #[inline(always)]
    pub(crate) fn take_now(&mut self) -> Result<Permit<'a>, Refusal> {
        let answer = match self.take_from_fast_path() {
            Ok(claim) => Ok(claim),
            // A greater weight might be too large, which only the machine knows.
            Err(Some(declined)) if declined.is_full() && self.weight == 1 => {
                Err(self.engine().refuse_as_full())
            }
            Err(_) => self.now_under_lock(),
        };
        self.finish(answer)
    }

    #[inline(always)]
    pub(crate) fn now_under_lock(&mut self) -> Answer {
        self.take_if_quiet().map_or_else(|| self.ask_now(UNLIMITED), Ok)
    }

    /// Like [`now`](Self::now), but also refused with `Full` if the gate's units in use would then
    /// be above `cap`. The check and the admission are one step.
    ///
    /// Use it to keep headroom for other callers, or when the bound is read from elsewhere each
    /// time.
    ///
    /// # Errors
    ///
    /// As [`now`](Self::now).
    #[inline]
    pub fn now_capped(mut self, cap: usize) -> Result<Permit<'a>, Refusal> {
        let answer = self.ask_now(cap);
        self.finish(answer)
    }

    /// Takes a permit even above the limit, to count work that is already running. It also ignores
    /// the key's cap, the queue and the deadline. The rates are charged for it even above their
    /// amounts, and a cost that it does not give counts as 0.
    ///
    /// Other requests then wait until there is room again, including waiters that have been woken
    /// but have not run yet.
    ///
    /// # Errors
    ///
    /// `Closed`, or `TooLarge` if the units in use would overflow a `usize`.
    pub fn force(mut self) -> Result<Permit<'a>, Refusal> {
        let answer = self.ask(|machine, ask| machine.force(ask).into()).into_answer();
        self.finish(answer)
    }

    /// The uncontended path. A deadline is for the machine to judge.
    #[inline(always)]
    pub(crate) fn take_from_fast_path(&self) -> Result<Claim, Option<Declined>> {
        if self.times.deadline.is_some() {
            return Err(None);
        }
        self.engine().fast_path.take(self.weight)?;
        Ok(Claim::new(self.weight, SOLE_LANE, false))
    }

    /// The uncontended path of a gate with keys, rates or a watch.
    #[inline(always)]
    pub(crate) fn take_if_quiet(&mut self) -> Option<Claim> {
        if self.times.deadline.is_some() || self.details.has_costs() {
            return None;
        }
        if self.engine().may_have_rates() {
            let key = self.key.take();
            return admit_within_rates(self.engine(), key, self.weight)
                .map_err(|key| self.key = key)
                .ok();
        }
        if self.engine().plain {
            return None;
        }
        // The parts go by value, for the reason given at `ask`.
        if self.engine().keyring.is_none() {
            let (origin, _) = self.details.take().split();
            return self
                .engine()
                .admit_watched(self.weight, origin)
                .map_err(|origin| self.details = origin.into())
                .ok();
        }
        let key = self.key.take();
        admit_without_lane(self.engine(), key, self.weight).map_err(|key| self.key = key).ok()
    }

    /// A hint that [`join_full_gate`](Self::join_full_gate) is worth a try.
    #[inline(always)]
    pub(crate) fn may_join_at_once(&self) -> bool {
        !self.engine().fast_path.has(self.weight)
            && self.engine().plain
            && !self.engine().may_have_rates()
            && !self.details.has_costs()
    }

    /// The hand-off path, for a request on a plain gate that may wait and has no deadline.
    #[inline(always)]
    pub(crate) fn join_full_gate(
        &self,
        waker: &Waker,
        due: Option<Due>,
    ) -> Option<(WaiterId, Timing)> {
        let TimeOptions { timeout, deadline, .. } = self.times;
        (deadline.is_none() && timeout != Some(Duration::ZERO))
            .then(|| self.engine().join(self.weight, self.priority, waker, due))?
    }

    /// Puts the request to the machine. This happens once at most.
    ///
    /// The parts go by value, so that the uncontended path never builds the request in memory.
    #[inline(always)]
    pub(crate) fn ask(&mut self, event: impl FnOnce(&mut Machine, Ask) -> Arrival) -> Arrival {
        let (key, details) = (self.key.take(), self.details.take());
        arrive(self.engine(), key, details, self.weight, self.priority, event)
    }

    #[inline(always)]
    fn ask_now(&mut self, cap: usize) -> Answer {
        let time = self.times.on_arrival(self.engine().config.clock);
        self.ask(
            #[inline(always)]
            move |machine, ask| machine.admit_now(ask, time, cap).into(),
        )
        .into_answer()
    }

    #[inline(always)]
    pub(crate) fn finish(&mut self, answer: Answer) -> Result<Permit<'a>, Refusal> {
        let engine = self.engine.take();
        answer.map(|claim| Permit::new(engine, claim))
    }
}

#[inline(never)]
fn admit_without_lane<K: Key>(
    engine: &Engine,
    mut key: Option<K>,
    weight: usize,
) -> Result<Claim, Option<K>> {
    engine.admit_without_lane(&mut key, weight).ok_or(key)
}

#[inline(never)]
fn admit_within_rates<K: Key>(
    engine: &Engine,
    key: Option<K>,
    weight: usize,
) -> Result<Claim, Option<K>> {
    let Some(claim) = key.as_ref().and_then(|key| engine.admit_within_rates(key, weight)) else {
        return Err(key);
    };
    // The gate has a copy of its own. A panic of this one must not lose the claim.
    contain(|| drop(key));
    Ok(claim)
}

#[inline(never)]
fn arrive<K: Key>(
    engine: &Engine,
    mut key: Option<K>,
    details: Details,
    weight: usize,
    priority: Priority,
    event: impl FnOnce(&mut Machine, Ask) -> Arrival,
) -> Arrival {
    let (origin, costs) = details.split();
    let (now, mut adapted) = (engine.watch_time(), None);
    let arrival = engine.with_lane(
        &mut key,
        #[inline(always)]
        |state, lane| {
            let ask = Ask { weight, lane, priority };
            let arrival = state.machine.with_costs(
                costs,
                #[inline(always)]
                |machine| event(machine, ask),
            );
            if let Some(now) = now
                && let Some(adaptive) = &mut state.adaptive
            {
                adapted = adaptive.arrived(arrival, weight, &mut state.machine, now);
            }
            state
                .note(now, |records, now| records.arrived(arrival, origin, weight, now))
                .unwrap_or(arrival)
        },
    );
    // If the gate knew the key, this copy is left over. Its panic must not lose the claim.
    contain(|| drop(key));
    if let Some(event) = adapted {
        engine.report(event);
    }
    if let Arrival::Answered(Err(refusal)) = arrival {
        engine.report(Event::Refused(refusal));
    }
    arrival
}

const ANSWERED: &str = "`Acquire` was polled after it completed";

impl<K> Request<'_, K> {
    #[inline(always)]
    pub(crate) fn engine(&self) -> &Engine {
        self.engine.as_ref().expect(ANSWERED)
    }
}

impl<K> fmt::Debug for Request<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("weight", &self.weight)
            .field("priority", &self.priority)
            .field("timeout", &self.times.timeout)
            .field("deadline", &self.times.deadline)
            .field("min_remaining", &self.times.min_remaining)
            .finish_non_exhaustive()
    }
}
