//! A request's options and finishers.

use std::{
    fmt,
    panic::Location,
    time::{Duration, Instant},
};

use super::{
    AnyPermit, GateId,
    ask::Ask,
    route::{Route, finish},
    routed::Routed,
};
use crate::{
    Gate, Key, Priority, Request,
    machine::{Claim, SOLE_LANE},
    rate::Costs,
    scope::{Error, Terms, printable},
    time::TimeOptions,
    watch::Origin,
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
    pub(super) route: Route,
    pub(super) options: Options,
}

/// An [`Ask`] is too large to stay in registers, so the usual in-process request never makes one.
#[derive(Debug)]
pub(super) struct Options {
    key: Option<String>,
    weight: usize,
    priority: Priority,
    times: TimeOptions,
    no_wait: bool,
    location: &'static Location<'static>,
    rare: Option<Box<RareOptions>>,
}

#[derive(Debug, Default)]
struct RareOptions {
    label: Option<String>,
    costs: Costs,
    held: Option<Box<[GateId]>>,
}

impl Options {
    /// The gate of `route`, if that is plain and the request has nothing to drop or to judge.
    #[inline(always)]
    pub(super) fn plain_gate<'a>(&self, route: &'a Route) -> Option<&'a Gate> {
        let (Route::Plain(gate), None, None) = (route, &self.key, &self.rare) else { return None };
        self.times.deadline.is_none().then_some(gate)
    }

    #[inline(always)]
    pub(super) fn take_from_fast_path(&self, gate: &Gate) -> Option<Claim> {
        gate.engine.fast_path.take(self.weight).ok()?;
        Some(Claim::new(self.weight, SOLE_LANE, false))
    }

    pub(super) fn start(mut self, route: Route) -> Routed {
        match route {
            Route::Plain(gate) if self.rare.is_none() => {
                Routed::plain(self.in_process(gate, ()), false, self.no_wait)
            }
            Route::Keyed(gate) if self.rare.is_none() => {
                let key = self.key.take().unwrap_or_default();
                Routed::keyed(self.in_process(gate, key), false, self.no_wait)
            }
            route => route.start(self.into_ask()),
        }
    }

    #[inline(never)]
    fn block(mut self, route: Route) -> Result<AnyPermit, Error> {
        match route {
            Route::Plain(gate) if self.rare.is_none() => {
                finish(self.in_process(gate, ()), self.no_wait)
            }
            Route::Keyed(gate) if self.rare.is_none() => {
                let key = self.key.take().unwrap_or_default();
                finish(self.in_process(gate, key), self.no_wait)
            }
            route => route.block(self.into_ask()),
        }
    }

    #[inline(always)]
    fn in_process<K: Key>(&self, gate: Gate<K>, key: K) -> Request<'static, K> {
        let origin = Origin { location: self.location, label: None };
        Request::owned(gate.engine, key, self.times, origin)
            .weight(self.weight)
            .priority(self.priority)
    }

    #[inline(always)]
    fn into_ask(self) -> Ask {
        let Self { key, weight, priority, times, no_wait, location, rare } = self;
        let RareOptions { label, costs, held } = rare.map(|rare| *rare).unwrap_or_default();
        let TimeOptions { timeout, deadline, min_remaining } = times;
        let terms = Terms {
            key,
            weight,
            priority,
            label,
            costs,
            timeout,
            deadline,
            min_remaining,
            no_wait,
            ..Terms::default()
        };
        Ask { location, held, ..Ask::new(terms) }
    }
}

impl AnyRequest {
    #[inline(always)]
    #[track_caller]
    pub(super) fn new(route: Route, key: Option<String>) -> Self {
        let (priority, times, location) =
            (Priority::Normal, TimeOptions::default(), Location::caller());
        Self {
            route,
            options: Options {
                key,
                weight: 1,
                priority,
                times,
                no_wait: false,
                location,
                rare: None,
            },
        }
    }

    #[inline(always)]
    fn rare(&mut self) -> &mut RareOptions {
        self.options.rare.get_or_insert_default()
    }

    /// The units to take, whole or not at all. The default is 1, and 0 is taken as 1.
    #[inline]
    pub fn weight(mut self, weight: usize) -> Self {
        self.options.weight = weight.max(1);
        self
    }

    /// What the work costs under the name `unit`; see [`Request::cost`](crate::Request::cost).
    /// Every gate that the request passes is told.
    pub fn cost(mut self, unit: impl AsRef<str>, cost: u64) -> Self {
        self.rare().costs.set(unit.as_ref(), cost);
        self
    }

    /// The rank in the queue. A higher priority is served first, and is the last to be refused by a
    /// full queue.
    #[inline]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.priority = priority;
        self
    }

    /// The longest wait; see [`Request::timeout`](crate::Request::timeout).
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.times.timeout = Some(timeout);
        self
    }

    /// When the caller's time ends; see [`Request::deadline`](crate::Request::deadline).
    #[inline]
    pub fn deadline(mut self, deadline: impl Into<Instant>) -> Self {
        self.options.times.deadline = Some(deadline.into());
        self
    }

    /// What must be left before the deadline for a permit to be of use.
    #[inline]
    pub fn min_remaining(mut self, min_remaining: Duration) -> Self {
        self.options.times.min_remaining = min_remaining;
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
            self.rare().label = Some(printable(&label.to_string()));
        }
        self
    }

    /// Never joins the queue: where the request would wait, it is refused as by
    /// [`Request::now`](crate::Request::now).
    ///
    /// It must still be awaited or blocked on, because a gate outside the process has to be asked.
    #[inline]
    pub fn no_wait(mut self) -> Self {
        self.options.no_wait = true;
        self
    }

    /// Takes no second permit at any of these gates, at which the caller has one already. This is
    /// how a request that passes two layers of one gate counts once.
    #[inline]
    pub fn except_at(mut self, held: Option<Vec<GateId>>) -> Self {
        if let Some(held) = held {
            self.rare().held = Some(held.into());
        }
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
        let Self { route, options } = self;
        let gate = options.plain_gate(&route);
        let Some(claim) = gate.and_then(|gate| options.take_from_fast_path(gate)) else {
            return options.block(route);
        };
        // They own nothing, and their drop glue is not inlined.
        std::mem::forget(options);
        Ok(route.into_permit(claim))
    }
}

impl fmt::Debug for AnyRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyRequest").field(&self.options).finish()
    }
}
