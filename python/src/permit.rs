//! The right to run.

use std::task::{Context, Poll, Waker};

use admit::{AnyPermit, Outcome, scope::Failure};
use pyo3::{
    exceptions::{PyResourceWarning, PyRuntimeWarning},
    prelude::*,
    types::{PyDict, PyTuple},
};

use crate::{
    arguments::{self, Value},
    errors,
    fork::Own,
    gil_cell::GilCell,
    inbox::waking_directly,
    interpreter::{call, package, warn_on_drop},
};

/// The right to run. Unless a `with` block gave it, call `release`.
#[pyclass(frozen, module = "admit")]
pub(crate) struct Permit {
    /// The units that it holds.
    #[pyo3(get)]
    weight: usize,
    /// Whether the request had to wait.
    #[pyo3(get)]
    queued: bool,
    /// On Redis, a number above that of every earlier permit of the gate. Elsewhere, `None`.
    #[pyo3(get)]
    token: Option<u64>,
    slots: Box<[String]>,
    stops_when_lost: bool,
    state: GilCell<State>,
}

struct State {
    held: Own<AnyPermit>,
    wants_outcome: bool,
    was_lost: bool,
    /// Why the work must stop, once that is known.
    stop: Option<Failure>,
}

impl State {
    #[inline]
    fn new(held: AnyPermit) -> Self {
        let wants_outcome = held.wants_outcome();
        Self { held: Own::new(held), wants_outcome, was_lost: false, stop: None }
    }

    fn poll_stop(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.stop.is_none()
            && let Some(held) = self.held.get_mut()
            && let Poll::Ready(cause) = held.poll_stop(cx)
        {
            self.stop = Some(cause);
        }
        if self.stop.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// It takes the place of any waker that `poll_stop` was given.
    fn stop_now(&mut self) -> Option<&Failure> {
        let _ = self.poll_stop(&mut Context::from_waker(Waker::noop()));
        self.stop.as_ref()
    }

    fn record(&mut self, outcome: Option<Outcome>) {
        if std::mem::take(&mut self.wants_outcome)
            && let Some((held, outcome)) = self.held.get_mut().zip(outcome)
        {
            held.record(outcome);
        }
    }
}

impl Permit {
    #[inline]
    pub(crate) fn new(held: AnyPermit, stops_when_lost: bool) -> Self {
        let is_shared = held.may_be_lost();
        let token = is_shared.then(|| held.token()).flatten();
        Self {
            weight: held.weight(),
            queued: held.queued(),
            token,
            slots: if is_shared { held.slots().into() } else { Box::default() },
            stops_when_lost: stops_when_lost && token.is_some(),
            state: GilCell::new(State::new(held)),
        }
    }

    /// Makes a released permit hold `held`, which is just like the one that it held before.
    #[inline]
    pub(crate) fn refill(&self, py: Python<'_>, held: AnyPermit) {
        *self.state.borrow(py) = State::new(held);
    }

    /// Ready once the lease is lost, if the permit is still held and its work must stop.
    pub(crate) fn poll_stop(&self, py: Python<'_>, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.borrow(py);
        if state.held.get().is_some() { state.poll_stop(cx) } else { Poll::Pending }
    }

    /// Releases it at the end of work that raised `error`, or nothing.
    #[inline]
    pub(crate) fn finish(
        &self,
        py: Python<'_>,
        error: Option<&Value<'_>>,
        is_task: bool,
    ) -> PyResult<()> {
        let Some(error) = error else { return self.end(py, Some(Outcome::Success), is_task) };
        let wants_outcome = self.state.borrow(py).wants_outcome;
        let outcome = wants_outcome.then(|| call(py, &package(py).outcome_of, (error,)));
        let outcome = outcome.transpose().and_then(|outcome| {
            arguments::optional("outcome", outcome.as_ref(), arguments::outcome)
        });
        self.end(py, *outcome.as_ref().unwrap_or(&None), is_task).and(outcome.map(drop))
    }

    /// Releases it, after recording `outcome` if nothing has been recorded.
    #[inline]
    fn end(&self, py: Python<'_>, outcome: Option<Outcome>, is_task: bool) -> PyResult<()> {
        waking_directly(py, is_task, || {
            let mut state = self.state.borrow(py);
            if self.token.is_some() {
                state.stop_now();
                state.was_lost |= state.held.get().is_some_and(AnyPermit::is_lost);
            }
            state.record(outcome);
            drop(state.held.take());
        })
    }
}

#[pymethods]
impl Permit {
    /// The names of its units, such as GPUs, if the gate has slots.
    #[getter]
    fn slots<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.slots)
    }

    /// Whether its lease on Redis was lost before it was released.
    #[getter]
    fn lost(&self, py: Python<'_>) -> bool {
        let state = self.state.borrow(py);
        state.was_lost || state.held.get().is_some_and(AnyPermit::is_lost)
    }

    /// Gives the units back. A second call does nothing.
    pub(crate) fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.end(py, None, false)
    }

    /// Replaces the estimated costs with the real ones, as in `settle(tokens=830)`.
    #[pyo3(signature = (**costs))]
    fn settle(&self, py: Python<'_>, costs: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let costs = arguments::optional("costs", costs.map(Bound::as_any), arguments::costs)?;
        if let Some((held, costs)) = self.state.borrow(py).held.get().zip(costs) {
            for (unit, cost) in costs.iter() {
                held.settle(unit, cost);
            }
            return Ok(());
        }
        let message = "settle() did nothing; give it the costs before the permit is released";
        call(py, &package(py).warn, (message, py.get_type::<PyRuntimeWarning>())).map(drop)
    }

    /// Tells an adaptive gate how the work went: "success", "overload" or "abandoned". `None`
    /// means that it says nothing of the load. Only the first call counts.
    fn record(&self, py: Python<'_>, outcome: &Value<'_>) -> PyResult<()> {
        let outcome = arguments::optional("outcome", Some(outcome), arguments::outcome)?;
        self.state.borrow(py).record(outcome);
        Ok(())
    }

    fn _record_status(&self, py: Python<'_>, status: u16) {
        self.state.borrow(py).record(admit::http::outcome(status));
    }

    /// Whether it has a lease whose loss must stop the work.
    #[getter]
    pub(crate) fn _stops_when_lost(&self) -> bool {
        self.stops_when_lost
    }

    fn _finish(&self, py: Python<'_>, error: Option<&Value<'_>>) -> PyResult<()> {
        self.finish(py, error, false)
    }

    /// Raises `LeaseLost` if the work had to stop.
    #[inline]
    pub(crate) fn _check_lease(&self, py: Python<'_>) -> PyResult<()> {
        if !self.stops_when_lost {
            return Ok(());
        }
        let stop = self.state.borrow(py).stop_now().cloned();
        stop.map_or(Ok(()), |cause| Err(errors::lease_lost(py, &cause)))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let state = if self.state.borrow(py).held.get().is_some() { "held" } else { "released" };
        format!("<admit.Permit of weight {}, {state}>", self.weight)
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.state.get_mut().held.take().is_some() {
            warn_on_drop::<PyResourceWarning>(
                "a permit was garbage collected, which released it; \
                 use `with`, or keep the permit and call its release()",
            );
        }
    }
}
