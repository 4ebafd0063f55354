//! A gate as one process has it.

use std::sync::{Arc, Mutex, MutexGuard};

use admit::{
    AnyGate,
    scope::{Change, Failure},
};
use pyo3::prelude::*;

use crate::{
    errors,
    fork::Own,
    interpreter::{call, package},
    lock,
    pending::Reply,
    recipe::Recipe,
    scope::Scope,
};

/// It makes its gate again at the first use in a child of `fork`.
pub(crate) struct Handle {
    pub(crate) is_shared: bool,
    pub(crate) stops_when_lost: bool,
    fallback: Option<Arc<Handle>>,
    state: Mutex<State>,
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
        let state = Mutex::new(State { recipe, made: Own::none() });
        Self { is_shared, stops_when_lost, fallback, state }
    }

    /// `use_gate` runs under a lock, so it must not call Python.
    #[inline]
    pub(crate) fn with<T>(&self, py: Python<'_>, use_gate: impl FnOnce(&Made) -> T) -> PyResult<T> {
        loop {
            let state = lock(&self.state);
            match state.made.get() {
                Some(made) => return Ok(use_gate(made)),
                None => self.make(py, state)?.map_err(|it| errors::of(py, it.into()))?,
            }
        }
    }

    /// Makes the gate now, and keeps the gate's own failure apart from Python's errors.
    pub(crate) fn make_now(&self, py: Python<'_>) -> PyResult<Result<(), Failure>> {
        self.make(py, lock(&self.state))
    }

    #[cold]
    fn make(&self, py: Python<'_>, state: MutexGuard<'_, State>) -> PyResult<Result<(), Failure>> {
        let recipe = state.recipe.clone();
        drop(state);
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
            let mut state = lock(&self.state);
            // Another thread may have been quicker.
            if state.made.get().is_none() {
                state.made = Own::new(Made { scope, any });
            }
        }))
    }

    pub(crate) fn change(&self, py: Python<'_>, change: Change) -> PyResult<Reply> {
        let scope = self.with(py, |made| made.scope.clone())?;
        lock(&self.state).recipe.remember(&change);
        Ok(scope.change(change))
    }
}
