//! Asking a gate for a permit, as a thread or as a task.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use admit::{AnyAcquire, Priority, rate::Costs};
use pyo3::{exceptions::PyRuntimeError, intern, prelude::*};

use crate::{
    blocking::{block, runs_event_loop},
    errors,
    handle::Handle,
    pending::{Enter, Pending, Work},
    permit::Permit,
    ready::Ready,
};

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) key: Option<String>,
    pub(crate) weight: usize,
    pub(crate) priority: Priority,
    pub(crate) timeout: Option<Duration>,
    pub(crate) no_wait: bool,
    pub(crate) costs: Costs,
    pub(crate) label: Option<String>,
    pub(crate) stops_when_lost: Option<bool>,
}

/// A request after its first poll.
pub(crate) enum Asked<'py> {
    Admitted(Bound<'py, Permit>),
    Waiting(AnyAcquire, bool),
}

impl Options {
    #[inline]
    fn into_future(self, gate: &admit::AnyGate) -> AnyAcquire {
        let request = self.key.map_or_else(|| gate.acquire(), |key| gate.acquire_for(key));
        let mut request = request.weight(self.weight).priority(self.priority);
        if let Some(timeout) = self.timeout {
            request = request.timeout(timeout);
        }
        if self.no_wait {
            request = request.no_wait();
        }
        for (unit, cost) in self.costs.iter() {
            request = request.cost(unit, cost);
        }
        if let Some(label) = self.label {
            request = request.label(label);
        }
        request.into_future()
    }

    #[inline]
    pub(crate) fn ask<'py>(self, py: Python<'py>, gate: &Handle) -> PyResult<Asked<'py>> {
        let stops_when_lost = self.stops_when_lost.unwrap_or(gate.stops_when_lost);
        let mut acquire = gate.with(py, |made| self.into_future(&made.any))?;
        match Pin::new(&mut acquire).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(held)) => {
                Bound::new(py, Permit::new(held, stops_when_lost)).map(Asked::Admitted)
            }
            Poll::Ready(Err(error)) => Err(errors::of(py, error)),
            Poll::Pending => Ok(Asked::Waiting(acquire, stops_when_lost)),
        }
    }

    /// Blocks this thread, unless it runs an event loop and would have to join the queue.
    #[inline]
    pub(crate) fn wait<'py>(self, py: Python<'py>, gate: &Handle) -> PyResult<Bound<'py, Permit>> {
        let may_queue = !self.no_wait && self.timeout != Some(Duration::ZERO);
        if !(gate.is_shared && may_queue && runs_event_loop(py)?) {
            return match self.ask(py, gate)? {
                Asked::Admitted(permit) => Ok(permit),
                Asked::Waiting(..) if !gate.is_shared && runs_event_loop(py)? => Err(would_hang()),
                waiting => waiting.block(py),
            };
        }
        // Only the store can say whether there is room, and its answer is worth waiting for.
        let answer = Self { no_wait: true, ..self }.ask(py, gate).and_then(|it| it.block(py));
        answer.map_err(|error| if is_for_lack_of_room(py, &error) { would_hang() } else { error })
    }
}

fn is_for_lack_of_room(py: Python<'_>, error: &PyErr) -> bool {
    use admit::Reason::{Full, KeyFull, Paused, RateLimited};
    let reason = error.value(py).getattr(intern!(py, "reason"));
    reason.and_then(|reason| reason.extract::<String>()).is_ok_and(|reason| {
        [Full, KeyFull, Paused, RateLimited].iter().any(|known| known.as_str() == reason)
    })
}

fn would_hang() -> PyErr {
    PyRuntimeError::new_err(
        "the gate has no room, and waiting for it would stop this thread's event loop; \
         use `async with` or `await` in place of `with` or wait()",
    )
}

impl<'py> Asked<'py> {
    fn block(self, py: Python<'py>) -> PyResult<Bound<'py, Permit>> {
        match self {
            Self::Admitted(permit) => Ok(permit),
            Self::Waiting(acquire, stops_when_lost) => {
                let work = Work::Acquire { acquire, stops_when_lost, enter: None };
                Ok(block(&Bound::new(py, Pending::new(work))?)?.cast_into()?)
            }
        }
    }

    /// An awaitable that gives the permit, after passing it to `enter`.
    #[inline]
    pub(crate) fn awaitable(
        self,
        py: Python<'py>,
        enter: impl FnOnce(&Bound<'_, Permit>) -> PyResult<()> + Send + 'static,
    ) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Admitted(permit) => {
                enter(&permit).and_then(|()| Ok(Ready::with(&permit)?.into_any()))
            }
            Self::Waiting(acquire, stops_when_lost) => {
                let enter = Some(Box::new(enter) as Enter);
                let pending = Pending::new(Work::Acquire { acquire, stops_when_lost, enter });
                Ok(Bound::new(py, pending)?.into_any())
            }
        }
    }
}
