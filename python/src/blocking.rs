//! Waiting as a thread.

use std::{
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use pyo3::prelude::*;

use crate::{
    interpreter::{call, package},
    pending::Pending,
};

/// How soon a wait notices Ctrl-C. A signal may go to any thread, so it cannot be waited for.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(crate) fn runs_event_loop(py: Python<'_>) -> PyResult<bool> {
    call(py, &package(py).runs_event_loop, ())?.is_truthy()
}

/// Waits for the answer without the GIL. Under gevent, only this greenlet waits.
#[pyfunction]
pub(crate) fn block<'py>(pending: &Bound<'py, Pending>) -> PyResult<Bound<'py, PyAny>> {
    let py = pending.py();
    let answer = call(py, &package(py).cooperative_wait, (pending,)).and_then(|answer| {
        if answer.is_none() { park_until_answered(py, pending.get()) } else { Ok(answer) }
    });
    answer.or_else(|error| pending.get().cancel(py).and(Err(error)))
}

fn park_until_answered<'py>(py: Python<'py>, pending: &Pending) -> PyResult<Bound<'py, PyAny>> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        if let Some(answer) = pending.poll_with(py, &waker, None)? {
            return Ok(answer);
        }
        py.detach(|| thread::park_timeout(SIGNAL_CHECK));
        py.check_signals()?;
    }
}
