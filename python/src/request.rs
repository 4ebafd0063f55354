//! What `gate.acquire(...)` returns.

use std::sync::Arc;

use pyo3::{
    exceptions::{PyRuntimeError, PyRuntimeWarning, PyTypeError},
    intern,
    prelude::*,
    types::PyTuple,
};

use crate::{
    arguments::Value,
    asking::{Asked, Options},
    block::Block,
    errors,
    gil_cell::GilCell,
    handle::Handle,
    interpreter::{call, warn_on_drop},
    permit::Permit,
    ready::Done,
};

const UNUSED: &str = "gate.acquire() takes no permit by itself; \
                      use it in `with` or `async with`, await it, or call its wait()";

/// A request for one permit. Use it in `with` or `async with`, await it, or call `wait`.
#[pyclass(frozen, module = "admit")]
pub(crate) struct Request {
    gate: Arc<Handle>,
    stage: GilCell<Stage>,
}

enum Stage {
    Unused(Options),
    /// It is the coroutine of a task, and passes the task's calls on to this iterator.
    Running(Py<PyAny>),
    Entered(Block),
    Used,
}

impl Request {
    pub(crate) fn new(gate: Arc<Handle>, options: Options) -> Self {
        Self { gate, stage: GilCell::new(Stage::Unused(options)) }
    }

    /// Returns the last stage, so that it is dropped after the borrow.
    fn set(&self, py: Python<'_>, stage: Stage) -> Stage {
        std::mem::replace(&mut *self.stage.borrow(py), stage)
    }

    fn options(&self, py: Python<'_>) -> PyResult<Options> {
        match self.set(py, Stage::Used) {
            Stage::Unused(options) => Ok(options),
            other => {
                self.set(py, other);
                let message = "a request is for one permit; call gate.acquire() again";
                Err(PyRuntimeError::new_err(message))
            }
        }
    }

    fn ask<'py>(&self, py: Python<'py>) -> PyResult<Asked<'py>> {
        self.options(py)?.ask(py, &self.gate)
    }

    fn enter(&self, permit: &Bound<'_, Permit>, is_async: bool) -> PyResult<()> {
        self.set(permit.py(), Stage::Entered(Block::enter(permit, is_async)?));
        Ok(())
    }

    fn exit(&self, error: &Value<'_>, is_async: bool) -> PyResult<()> {
        match self.set(error.py(), Stage::Used) {
            Stage::Entered(block) => block.exit(error, is_async),
            _ => Err(PyRuntimeError::new_err("this request has no block to exit")),
        }
    }

    fn running(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        let Stage::Running(iterator) = &*self.stage.borrow(py) else { return None };
        Some(iterator.clone_ref(py))
    }
}

#[pymethods]
impl Request {
    /// Blocks this thread until it has the permit.
    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Permit>> {
        self.options(py)?.wait(py, &self.gate)
    }

    fn __enter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Permit>> {
        let permit = self.wait(py)?;
        self.enter(&permit, false).map(|()| permit)
    }

    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Value<'_>,
        error: &Value<'_>,
        _traceback: &Value<'_>,
    ) -> PyResult<()> {
        self.exit(error, false)
    }

    fn __aenter__<'py>(this: &Bound<'py, Self>) -> PyResult<Value<'py>> {
        let (py, request) = (this.py(), this.clone().unbind());
        this.get().ask(py)?.awaitable(py, move |permit| request.get().enter(permit, true))
    }

    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __aexit__(
        &self,
        _kind: &Value<'_>,
        error: &Value<'_>,
        _traceback: &Value<'_>,
    ) -> PyResult<Py<Done>> {
        self.exit(error, true).and_then(|()| Done::get(error.py()))
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Value<'py>> {
        let awaitable = self.ask(py)?.awaitable(py, |_| Ok(()))?;
        call(py, awaitable.getattr(intern!(py, "__await__"))?.as_unbound(), ())
    }

    /// With `throw` and `close`, this makes it a coroutine, which `asyncio.create_task` needs.
    #[pyo3(signature = (value, /))]
    fn send<'py>(&self, value: &Value<'py>) -> PyResult<Value<'py>> {
        let py = value.py();
        let iterator =
            self.running(py).map_or_else(|| self.__await__(py).map(Bound::unbind), Ok)?;
        let step = match value.is_none() {
            true => call(py, &iterator.getattr(py, intern!(py, "__next__"))?, ()),
            false => call(py, &iterator.getattr(py, intern!(py, "send"))?, (value,)),
        };
        // An iterator that has ended may still refer to the permit.
        self.set(py, if step.is_ok() { Stage::Running(iterator) } else { Stage::Used });
        step
    }

    #[pyo3(signature = (*error))]
    fn throw<'py>(&self, error: &Bound<'py, PyTuple>) -> PyResult<Value<'py>> {
        let py = error.py();
        match self.running(py) {
            Some(iterator) => call(py, &iterator.getattr(py, intern!(py, "throw"))?, error.clone()),
            None => self.close(py).and(Err(errors::thrown(error)?)),
        }
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if let Some(iterator) = self.running(py) {
            call(py, &iterator.getattr(py, intern!(py, "close"))?, ())?;
        }
        let _unused = self.options(py);
        Ok(())
    }

    /// The permit if it is given at once, and otherwise the wait for it.
    fn _ask<'py>(&self, py: Python<'py>) -> PyResult<Value<'py>> {
        match self.ask(py)? {
            Asked::Admitted(permit) => Ok(permit.into_any()),
            waiting => waiting.awaitable(py, |_| Ok(())),
        }
    }

    /// `if gate.acquire(blocking=False):` would always be true, and take no permit.
    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err(UNUSED))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if matches!(self.stage.get_mut(), Stage::Unused(_)) {
            warn_on_drop::<PyRuntimeWarning>(UNUSED);
        }
    }
}
