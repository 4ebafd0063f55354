//! What `gate.acquire(...)` returns.

use std::sync::{Arc, Mutex};

use pyo3::{
    PyTraverseError, PyVisit,
    exceptions::{PyRuntimeError, PyRuntimeWarning, PyStopIteration, PyTypeError},
    intern,
    prelude::*,
    types::PyTuple,
};

use crate::{
    arguments::Value,
    asking::{Asked, Options},
    block::Block,
    handle::Handle,
    interpreter::{call, warn_on_drop},
    lock,
    pending::{Pending, Work},
    permit::Permit,
    ready::Ready,
};

const UNUSED: &str = "gate.acquire() takes no permit by itself; \
                      use it in `with` or `async with`, await it, or call its wait()";

/// A request for one permit. Use it in `with` or `async with`, await it, or call `wait`.
#[pyclass(frozen, module = "admit")]
pub(crate) struct Request {
    gate: Arc<Handle>,
    stage: Mutex<Stage>,
}

#[derive(Default)]
enum Stage {
    Unused(Options),
    /// It is the coroutine of a task, and passes the task's calls on to this one.
    Running(Py<PyAny>),
    Entered(Block),
    #[default]
    Used,
}

impl Request {
    pub(crate) fn new(gate: Arc<Handle>, options: Options) -> Self {
        Self { gate, stage: Mutex::new(Stage::Unused(options)) }
    }

    /// Returns the last stage, so that it is dropped without the lock.
    fn set(&self, stage: Stage) -> Stage {
        std::mem::replace(&mut *lock(&self.stage), stage)
    }

    fn options(&self) -> PyResult<Options> {
        match self.set(Stage::Used) {
            Stage::Unused(options) => Ok(options),
            other => {
                self.set(other);
                let message = "a request is for one permit; call gate.acquire() again";
                Err(PyRuntimeError::new_err(message))
            }
        }
    }

    fn enter(&self, permit: &Bound<'_, Permit>, is_async: bool) -> PyResult<()> {
        Block::enter(permit, is_async).map(|block| drop(self.set(Stage::Entered(block))))
    }

    fn running(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        let Stage::Running(coroutine) = &*lock(&self.stage) else { return None };
        Some(coroutine.clone_ref(py))
    }
}

#[pymethods]
impl Request {
    /// Blocks this thread until it has the permit.
    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Permit>> {
        self.options()?.wait(py, &self.gate)
    }

    fn __enter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Permit>> {
        let permit = self.wait(py)?;
        self.enter(&permit, false).map(|()| permit)
    }

    #[pyo3(signature = (_class, error, _traceback, /))]
    fn __exit__(
        &self,
        _class: &Value<'_>,
        error: &Value<'_>,
        _traceback: &Value<'_>,
    ) -> PyResult<()> {
        match self.set(Stage::Used) {
            Stage::Entered(block) => block.exit(error),
            _ => Err(PyRuntimeError::new_err("this request has no block to exit")),
        }
    }

    fn __aenter__<'py>(this: &Bound<'py, Self>) -> PyResult<Value<'py>> {
        let (py, request) = (this.py(), this.clone().unbind());
        let asked = this.get().options()?.ask(py, &this.get().gate)?;
        asked.awaitable(py, move |permit| request.get().enter(permit, true))
    }

    #[pyo3(signature = (class, error, traceback, /))]
    fn __aexit__(
        &self,
        class: &Value<'_>,
        error: &Value<'_>,
        traceback: &Value<'_>,
    ) -> PyResult<Py<Ready>> {
        self.__exit__(class, error, traceback).and_then(|()| Ready::none(error.py()))
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Value<'py>> {
        let awaitable = self.options()?.ask(py, &self.gate)?.awaitable(py, |_| Ok(()))?;
        awaitable.call_method0(intern!(py, "__await__"))
    }

    /// With `throw` and `close`, this makes it a coroutine, which `asyncio.create_task` needs.
    #[pyo3(signature = (value, /))]
    fn send<'py>(&self, value: &Value<'py>) -> PyResult<Value<'py>> {
        let py = value.py();
        let coroutine = match self.running(py) {
            Some(coroutine) => coroutine,
            None => match self.options()?.ask(py, &self.gate)? {
                Asked::Admitted(permit) => {
                    return Err(PyStopIteration::new_err((permit.unbind(),)));
                }
                waiting => waiting.awaitable(py, |_| Ok(()))?.unbind(),
            },
        };
        self.set(Stage::Running(coroutine.clone_ref(py)));
        call(py, &coroutine.getattr(py, intern!(py, "send"))?, (value,))
    }

    #[pyo3(signature = (*error))]
    fn throw<'py>(&self, error: &Bound<'py, PyTuple>) -> PyResult<Value<'py>> {
        let py = error.py();
        let Some(coroutine) = self.running(py) else {
            self.close(py)?;
            let value = error.get_item(1).ok().filter(|value| !value.is_none());
            return Err(PyErr::from_value(value.map_or_else(|| error.get_item(0), Ok)?));
        };
        call(py, &coroutine.getattr(py, intern!(py, "throw"))?, error.clone())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        match self.running(py) {
            Some(coroutine) => call(py, &coroutine.getattr(py, "close")?, ()).map(drop),
            None => Ok(drop(self.options())),
        }
    }

    /// The permit if it is given at once, and otherwise the wait for it.
    fn _ask<'py>(&self, py: Python<'py>) -> PyResult<Value<'py>> {
        Ok(match self.options()?.ask(py, &self.gate)? {
            Asked::Admitted(permit) => permit.into_any(),
            Asked::Waiting(acquire, stops_when_lost) => {
                let work = Work::Acquire { acquire, stops_when_lost, enter: None };
                Bound::new(py, Pending::new(work))?.into_any()
            }
        })
    }

    /// `if gate.acquire(blocking=False):` would always be true, and take no permit.
    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err(UNUSED))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match self.stage.try_lock().as_deref() {
            Ok(Stage::Running(coroutine)) => visit.call(coroutine),
            _ => Ok(()),
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if matches!(self.stage.get_mut(), Ok(Stage::Unused(_))) {
            warn_on_drop::<PyRuntimeWarning>(UNUSED);
        }
    }
}
