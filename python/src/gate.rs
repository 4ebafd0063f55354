//! The base of the package's gates, with the methods that must be fast.

use std::{sync::Arc, time::Duration};

use admit::scope::FailureKind;
use pyo3::{
    exceptions::{PyRuntimeError, PyValueError},
    prelude::*,
    types::PyDict,
};

use crate::{
    arguments::{self, Value, optional},
    asking::Options,
    block::Block,
    errors,
    gil_cell::GilCell,
    handle::Handle,
    open_blocks::{Caller, Frame, OpenBlocks, Task, current_task},
    pending::{Pending, Reply, Work},
    permit::Permit,
    ready::Done,
    recipe::Recipe,
    request::Request,
    scope::Scope,
    settings::Keywords,
};

#[pyclass(frozen, subclass, module = "admit._native")]
pub(crate) struct Gate {
    handle: Arc<Handle>,
    blocks: GilCell<OpenBlocks>,
    /// An uncontended block that has ended, whose objects the next one may use.
    ended: GilCell<Option<Block>>,
}

impl Gate {
    #[inline]
    fn entrant(&self, py: Python<'_>) -> PyResult<(Frame, Option<Task>)> {
        let frame = Caller::current(py).frame;
        let needs_task = self.blocks.borrow(py).needs_task(frame);
        Ok((frame, needs_task.then(|| current_task(py)).transpose()?))
    }

    #[inline]
    fn enter(&self, py: Python<'_>, (frame, task): (Frame, Option<Task>), block: Block) {
        self.blocks.borrow(py).push(frame, task, block);
    }

    #[inline]
    fn uncontended(&self, py: Python<'_>) -> PyResult<Option<Block>> {
        let Some(held) = self.handle.try_uncontended(py) else { return Ok(None) };
        let ended = self.ended.borrow(py).take();
        Block::uncontended(py, held, ended).map(Some)
    }

    #[inline]
    fn exit(&self, error: &Value<'_>, is_async: bool) -> PyResult<()> {
        let py = error.py();
        let caller = Caller::current(py);
        let mut block = self.blocks.borrow(py).pop(&caller);
        if block.is_none() {
            let task = current_task(py)?;
            block = self.blocks.borrow(py).pop_of_task(task);
        }
        let block =
            block.ok_or_else(|| PyRuntimeError::new_err("this gate has no block to exit"))?;
        block.exit(error, is_async)?;
        if block.is_uncontended() {
            let _older = self.ended.borrow(py).replace(block);
        }
        Ok(())
    }

    fn call(&self, py: Python<'_>, start: impl FnOnce(&Scope) -> Reply) -> PyResult<Pending> {
        self.handle.with(py, |made| Pending::new(Work::Call(start(&made.scope))))
    }
}

#[pymethods]
impl Gate {
    #[new]
    #[pyo3(signature = (recipe, fallback=None))]
    fn new(py: Python<'_>, recipe: &Recipe, fallback: Option<&Bound<'_, Self>>) -> PyResult<Self> {
        let fallback = fallback.map(|fallback| Arc::clone(&fallback.get().handle));
        let handle = Handle::new(recipe.clone(), fallback);
        match handle.make(py)? {
            // Someone else may create the gate before it is used.
            Err(failure) if failure.kind() != FailureKind::NotFound => {
                Err(errors::of(py, failure.into()))
            }
            _ => Ok(Self {
                handle: Arc::new(handle),
                blocks: GilCell::default(),
                ended: GilCell::default(),
            }),
        }
    }

    /// Makes a request for a permit, to use in `with` or `async with`, or to await.
    ///
    /// It takes `weight` units for `key`, and is charged `cost` under the gate's rates. It raises
    /// `TimedOut` after `timeout`. With `blocking=False`, it raises `Refused` rather than wait.
    #[pyo3(signature = (
        key=None, *, weight=None, priority=None, timeout=None, blocking=true, cost=None, label=None,
        on_lost=None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keyword arguments")]
    fn acquire(
        &self,
        key: Option<&Value<'_>>,
        weight: Option<&Value<'_>>,
        priority: Option<&Value<'_>>,
        timeout: Option<&Value<'_>>,
        blocking: bool,
        cost: Option<&Value<'_>>,
        label: Option<&Value<'_>>,
        on_lost: Option<&Value<'_>>,
    ) -> PyResult<Request> {
        if !blocking && timeout.is_some() {
            let message = "a request with blocking=False never waits; leave out the timeout";
            return Err(PyValueError::new_err(message));
        }
        let options = Options {
            key: optional("key", key, arguments::word)?,
            weight: optional("weight", weight, arguments::count)?.unwrap_or(1),
            priority: optional("priority", priority, arguments::priority)?.unwrap_or_default(),
            timeout: optional("timeout", timeout, arguments::time)?,
            no_wait: !blocking,
            costs: optional("cost", cost, arguments::costs)?.unwrap_or_default(),
            label: optional("label", label, arguments::text)?,
            stops_when_lost: optional("on_lost", on_lost, arguments::on_lost)?,
        };
        Ok(Request::new(Arc::clone(&self.handle), options))
    }

    fn __enter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Permit>> {
        let entrant = self.entrant(py)?;
        let block = match self.uncontended(py)? {
            Some(block) => block,
            None => Block::enter(&Options::default().wait(py, &self.handle)?, false)?,
        };
        let permit = block.permit(py);
        self.enter(py, entrant, block);
        Ok(permit)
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
        let py = this.py();
        let entrant = this.get().entrant(py)?;
        if let Some(block) = this.get().uncontended(py)?
            && let Some(ready) = block.ready(py)
        {
            this.get().enter(py, entrant, block);
            return Ok(ready);
        }
        let gate = this.clone().unbind();
        Options::default().ask(py, &this.get().handle)?.awaitable(py, move |permit| {
            Block::enter(permit, true).map(|block| gate.get().enter(permit.py(), entrant, block))
        })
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

    fn _stats(&self, py: Python<'_>) -> PyResult<Pending> {
        self.call(py, Scope::stats)
    }

    fn _rates(&self, py: Python<'_>) -> PyResult<Pending> {
        self.call(py, Scope::rates)
    }

    fn _status(&self, py: Python<'_>) -> PyResult<Pending> {
        self.call(py, Scope::status)
    }

    fn _warning(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.handle.with(py, |made| made.scope.warning())
    }

    fn _drained(&self, timeout: &Value<'_>) -> PyResult<Pending> {
        let longest = optional("timeout", Some(timeout), arguments::time)?;
        self.call(timeout.py(), |scope| scope.drained(longest.unwrap_or(Duration::MAX)))
    }

    #[pyo3(signature = (**keywords))]
    fn _change(&self, py: Python<'_>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Pending> {
        let reply = self.handle.change(py, Keywords(keywords).change()?)?;
        Ok(Pending::new(Work::Call(reply)))
    }
}
