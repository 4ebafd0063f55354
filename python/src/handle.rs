//! A gate as one process has it.

use std::{sync::Arc, time::Duration};

use admit::{
    AnyGate, AnyPermit,
    scope::{Change, Failure, Pause},
};
use pyo3::prelude::*;

use crate::{
    errors,
    fork::Own,
    gil_cell::GilCell,
    interpreter::{call, package},
    pending::Reply,
    recipe::Recipe,
    scope::Scope,
};

/// It makes its gate again at the first use in a child of `fork`.
pub(crate) struct Handle {
    pub(crate) is_shared: bool,
    pub(crate) stops_when_lost: bool,
    fallback: Option<Arc<Handle>>,
    state: GilCell<State>,
}

struct State {
    recipe: Recipe,
    made: Own<Made>,
}

pub(crate) struct Made {
    pub(crate) scope: Scope,
    /// With the fallback behind it.
    pub(crate) any: AnyGate,
}

impl Handle {
    pub(crate) fn new(recipe: Recipe, fallback: Option<Arc<Self>>) -> Self {
        let (is_shared, stops_when_lost) = (recipe.is_shared(), recipe.stops_when_lost);
        let state = GilCell::new(State { recipe, made: Own::none() });
        Self { is_shared, stops_when_lost, fallback, state }
    }

    /// `use_gate` runs during a borrow, so it must not call Python.
    #[inline]
    pub(crate) fn with<T>(&self, py: Python<'_>, use_gate: impl FnOnce(&Made) -> T) -> PyResult<T> {
        loop {
            if let Some(made) = self.state.borrow(py).made.get() {
                return Ok(use_gate(made));
            }
            self.make(py)?.map_err(|it| errors::of(py, it.into()))?;
        }
    }

    /// Makes the gate now, and keeps the gate's own failure apart from Python's errors.
    #[cold]
    pub(crate) fn make(&self, py: Python<'_>) -> PyResult<Result<(), Failure>> {
        let recipe = self.state.borrow(py).recipe.clone();
        let fallback = self.fallback.as_ref().map(|it| it.with(py, |made| made.any.clone()));
        let fallback = fallback.transpose()?;
        let made = if self.is_shared {
            call(py, &package(py).release_at_worker_exit, ())?;
            py.detach(|| recipe.make())
        } else {
            recipe.make()
        };
        Ok(made.map(|scope| {
            let any = fallback.into_iter().fold(scope.any(), AnyGate::or_if_unavailable);
            let mut state = self.state.borrow(py);
            // Another thread may have been quicker.
            if state.made.get().is_none() {
                state.made = Own::new(Made { scope, any });
            }
        }))
    }

    /// One unit, if the gate is in this process and can give it without its lock.
    #[inline]
    pub(crate) fn try_uncontended(&self, py: Python<'_>) -> Option<AnyPermit> {
        let state = self.state.borrow(py);
        let Scope::Plain(gate) = &state.made.get()?.scope else { return None };
        gate.try_fast_path().map(AnyPermit::from)
    }

    pub(crate) fn change(&self, py: Python<'_>, change: Change) -> PyResult<Reply> {
        let reply = self.with(py, |made| made.scope.change(change.clone()))?;
        let reply = reply.map_err(|it| errors::of(py, it.into()))?;
        self.state.borrow(py).recipe.remember(&change);
        // A vendor's `Retry-After` must hold during an outage too. A pause with no end stays away
        // from the fallback, since another process could not resume it there.
        let pause = change.key.as_ref().map_or(change.pause, |key| key.pause);
        let is_passed_on = pause.is_some_and(|pause| pause != Pause::For(Duration::MAX));
        let Some(fallback) = self.fallback.as_ref().filter(|_| is_passed_on) else {
            return Ok(reply);
        };
        let is_timed = pause != Some(Pause::Resume);
        let Ok(of_fallback) = fallback.with(py, |made| made.scope.change(change))? else {
            return Ok(reply);
        };
        Ok(Box::pin(async move {
            match (of_fallback.await, reply.await) {
                (Ok(done), Err(failure)) if is_timed && failure.is_outage() => Ok(done),
                (_, answer) => answer,
            }
        }))
    }
}
