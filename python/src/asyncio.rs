//! One loop of asyncio. A wait calls it from here, since a layer of Python would cost as much as
//! the standard library's whole semaphore.

use pyo3::{exceptions::PyException, intern, prelude::*, types::PySet};

use crate::{
    arguments::Value,
    interpreter::{call, package},
};

/// It is made from the attributes of the package's `LoopFacts`.
#[derive(FromPyObject)]
pub(crate) struct Loop {
    /// A reference would keep an abandoned loop from being collected.
    address: usize,
    /// The waits that are cancelled when the loop closes.
    pub(crate) waits: Py<PySet>,
    running_loop: Py<PyAny>,
    current_task: Py<PyAny>,
    /// Methods that are not bound, since binding one allocates.
    create_future: Py<PyAny>,
    set_result: Py<PyAny>,
}

impl Loop {
    /// The loop, if it runs the caller in a task. `is_task` says that some loop does.
    ///
    /// Without a task, the caller may be a signal handler, and the loop may be asleep.
    pub(crate) fn running<'py>(
        &self,
        py: Python<'py>,
        is_task: bool,
    ) -> PyResult<Option<Value<'py>>> {
        let running = call(py, &self.running_loop, ())?;
        let is_running = running.as_ptr().addr() == self.address
            && (is_task || !call(py, &self.current_task, (&running,))?.is_none());
        Ok(is_running.then_some(running))
    }

    /// A future of the running loop, marked as `await` marks one that it passes to its task.
    pub(crate) fn future<'py>(&self, running: &Value<'py>) -> PyResult<Value<'py>> {
        let py = running.py();
        let future = call(py, &self.create_future, (running,))?;
        future.setattr(intern!(py, "_asyncio_future_blocking"), true)?;
        Ok(future)
    }

    pub(crate) fn complete(&self, future: &Value<'_>) -> PyResult<()> {
        let py = future.py();
        call(py, &self.set_result, (future, py.None())).map(drop).or_else(|error| {
            // Its task has been cancelled, and will give the units back.
            let is_done = future.call_method0(intern!(py, "done"))?.is_truthy()?;
            if is_done && error.is_instance_of::<PyException>(py) { Ok(()) } else { Err(error) }
        })
    }
}

/// Whether the caller may be a task of trio, which can run as a guest inside a loop of asyncio.
pub(crate) fn may_be_trio(py: Python<'_>) -> PyResult<bool> {
    package(py).modules.bind(py).contains(intern!(py, "trio"))
}
