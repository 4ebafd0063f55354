//! A request's options, and the finisher that blocks.

use std::{
    fmt,
    panic::Location,
    time::{Duration, Instant},
};

use super::{AnyAcquire, AnyGate, AnyPermit, GateId, gate::Scope};
use crate::{
    Clock, Gate, Key, Priority, Request,
    scope::{Error, Terms, printable},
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
    pub(super) gate: AnyGate,
    pub(super) ask: Ask,
}

/// A request, as each part of a combined gate passes it on to the next.
#[derive(Clone)]
pub(super) struct Ask {
    pub(super) terms: Terms,
    location: &'static Location<'static>,
    /// A caller that blocks follows the system's clock, even inside a tokio runtime.
    pub(super) is_blocking: bool,
    /// The metrics that count this request, if it goes to a fallback.
    #[cfg(feature = "metrics")]
    pub(super) meters: Option<std::sync::Arc<super::metered::Meters>>,
    /// The gates at which the caller has a permit already.
    pub(super) held: Option<Box<[GateId]>>,
}

impl Ask {
    pub(super) fn to(self, gate: &AnyGate) -> AnyAcquire {
        AnyRequest { gate: gate.clone(), ask: self }.into_future()
    }

    pub(super) fn clock(&self) -> Clock {
        if self.is_blocking { Clock::System } else { Clock::Auto }
    }

    /// Takes the time since `start` off the timeout.
    pub(super) fn spend_since(&mut self, start: Instant) {
        let spent = self.clock().now().saturating_duration_since(start);
        self.terms.timeout = self.terms.timeout.map(|timeout| timeout.saturating_sub(spent));
    }

    #[inline(always)]
    pub(super) fn in_process<K: Key>(self, gate: Gate<K>, key: K) -> Request<'static, K> {
        let (budget, Terms { weight, priority, label, .. }) = (self.terms.budget(), self.terms);
        let origin = Origin { location: self.location, label: label.map(String::into_boxed_str) };
        Request::owned(gate.shared, key, budget, origin).weight(weight).priority(priority)
    }

    #[inline(always)]
    pub(super) fn take_key(&mut self) -> String {
        self.terms.key.take().unwrap_or_default()
    }
}

impl AnyRequest {
    #[inline(always)]
    #[track_caller]
    pub(super) fn new(gate: AnyGate, terms: Terms) -> Self {
        let ask = Ask {
            terms,
            location: Location::caller(),
            is_blocking: false,
            #[cfg(feature = "metrics")]
            meters: None,
            held: None,
        };
        Self { gate, ask }
    }

    /// The units to take, whole or not at all. The default is 1, and 0 is taken as 1.
    #[inline]
    pub fn weight(mut self, weight: usize) -> Self {
        self.ask.terms.weight = weight.max(1);
        self
    }

    /// The rank in line. A higher priority is served first, and is the last to be refused by a full line.
    #[inline]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.ask.terms.priority = priority;
        self
    }

    /// The longest wait; see [`Request::timeout`].
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.ask.terms.timeout = Some(timeout);
        self
    }

    /// When the caller's budget ends; see [`Request::deadline`].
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
        let is_wanted = match &self.gate.0 {
            Scope::Plain(gate) => gate.shared.config.wanted.holders,
            Scope::Keyed(gate) => gate.shared.config.wanted.holders,
            Scope::Node(_) => true,
        };
        if is_wanted {
            self.ask.terms.label = Some(printable(&label.to_string()));
        }
        self
    }

    /// Never joins the line: where the request would wait, it is refused as by [`Request::now`].
    ///
    /// It must still be awaited or blocked on, because a gate outside the process has to be asked.
    #[inline]
    pub fn no_wait(mut self) -> Self {
        self.ask.terms.no_wait = true;
        self
    }

    /// Takes no second permit at any of these gates, at which the caller has one already. This is how
    /// a request that passes two layers of one gate counts once.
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
        #[inline(always)]
        fn finish<K: Key>(request: Request<'static, K>, no_wait: bool) -> Result<AnyPermit, Error> {
            Ok(if no_wait { request.now() } else { request.blocking() }?.into())
        }
        let Self { gate, mut ask } = self;
        let no_wait = ask.terms.no_wait;
        match gate.0 {
            Scope::Plain(gate) => finish(ask.in_process(gate, ()), no_wait),
            Scope::Keyed(gate) => {
                let key = ask.take_key();
                finish(ask.in_process(gate, key), no_wait)
            }
            Scope::Node(node) => node.acquire_blocking(ask),
        }
    }
}

impl fmt::Debug for AnyRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyRequest").field(&self.ask.terms).finish()
    }
}
