//! A request on its way through the parts of a combined gate.

use std::{panic::Location, time::Instant};

use super::{Answer, GateId, routed::Routed};
use crate::{Clock, Gate, Key, Request, scope::Terms, watch::Origin};

/// A gate that another is made of.
pub(super) trait Part: std::fmt::Debug + Send + Sync + 'static {
    fn acquire(&self, ask: Ask) -> Routed;

    fn acquire_blocking(&self, ask: Ask) -> Answer;

    #[cfg(feature = "metrics")]
    fn last_limit(&self) -> Option<usize>;
}

/// A request, as each part of a combined gate passes it on to the next.
#[derive(Clone)]
pub(super) struct Ask {
    pub(super) terms: Terms,
    pub(super) location: &'static Location<'static>,
    /// A caller that blocks follows the system's clock, even inside a tokio runtime.
    pub(super) is_blocking: bool,
    /// The metrics that count this request, if it goes to a fallback.
    #[cfg(feature = "metrics")]
    pub(super) meters: Option<std::sync::Arc<super::meters::Meters>>,
    /// The gates at which the caller has a permit already.
    pub(super) held: Option<Box<[GateId]>>,
}

impl Ask {
    #[inline(always)]
    #[track_caller]
    pub(super) fn new(terms: Terms) -> Self {
        Self {
            terms,
            location: Location::caller(),
            is_blocking: false,
            #[cfg(feature = "metrics")]
            meters: None,
            held: None,
        }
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
        let (times, Terms { weight, priority, label, costs, .. }) =
            (self.terms.times(), self.terms);
        let origin = Origin { location: self.location, label: label.map(String::into_boxed_str) };
        Request::owned(gate.engine, key, times, origin)
            .weight(weight)
            .priority(priority)
            .with_costs(costs)
    }

    #[inline(always)]
    pub(super) fn take_key(&mut self) -> String {
        self.terms.key.take().unwrap_or_default()
    }
}
