//! A future of Rust's, for Python to wait on.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker, ready},
};

use admit::{AnyAcquire, scope::Failure};
use pyo3::{prelude::*, types::PyType};

use crate::{
    errors,
    fork::Own,
    inbox::{Inbox, Signal, waking_directly},
    lock,
    permit::Permit,
};

/// What a call on a gate answers: JSON, or nothing.
pub(crate) type Reply = Pin<Box<dyn Future<Output = Result<Option<String>, Failure>> + Send>>;

/// Enters a block with the permit that a wait has got.
pub(crate) type Enter = Box<dyn FnOnce(&Bound<'_, Permit>) -> PyResult<()> + Send>;

pub(crate) enum Work {
    Acquire {
        acquire: AnyAcquire,
        stops_when_lost: bool,
        enter: Option<Enter>,
    },
    Call(Reply),
    /// Ends when the permit's work must stop.
    Stop(Py<Permit>),
}

/// It is polled until it gives an answer, or is cancelled. A drop cancels it too.
#[pyclass(frozen, module = "admit._native")]
pub(crate) struct Pending(Mutex<State>);

struct State {
    work: Own<Work>,
    signal: Option<Arc<Signal>>,
}

impl Work {
    fn poll<'py>(&mut self, py: Python<'py>, waker: &Waker) -> Poll<PyResult<Bound<'py, PyAny>>> {
        let cx = &mut Context::from_waker(waker);
        Poll::Ready(match self {
            Self::Acquire { acquire, stops_when_lost, enter } => {
                let held = ready!(Pin::new(acquire).poll(cx)).map_err(|it| errors::of(py, it))?;
                let permit = Bound::new(py, Permit::new(held, *stops_when_lost))?;
                enter.take().map_or(Ok(()), |enter| enter(&permit)).map(|()| permit.into_any())
            }
            Self::Call(reply) => {
                let json =
                    ready!(reply.as_mut().poll(cx)).map_err(|it| errors::of(py, it.into()))?;
                Ok(json.unwrap_or_default().into_pyobject(py)?.into_any())
            }
            Self::Stop(permit) => {
                ready!(permit.get().poll_stop(cx));
                Ok(permit.bind(py).clone().into_any())
            }
        })
    }
}

impl Pending {
    pub(crate) fn new(work: Work) -> Self {
        Self(Mutex::new(State { work: Own::new(work), signal: None }))
    }

    /// Empties it, and returns its work and the future that its last poll was to complete.
    fn take(&self) -> (Option<Work>, Option<Py<PyAny>>) {
        let mut state = lock(&self.0);
        (state.work.take(), state.signal.take().and_then(|signal| signal.take_future()))
    }

    pub(crate) fn poll_with<'py>(
        &self,
        py: Python<'py>,
        waker: &Waker,
        signal: Option<Arc<Signal>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let mut work = self.take().0;
        match work.as_mut().map(|work| work.poll(py, waker)).zip(work) {
            Some((Poll::Pending, work)) => {
                *lock(&self.0) = State { work: Own::new(work), signal };
                Ok(None)
            }
            over => {
                drop(signal.map(|signal| signal.take_future()));
                match over {
                    Some((Poll::Ready(answer), _)) => answer.map(Some),
                    _ => Err(errors::plain(py, ENDED)),
                }
            }
        }
    }
}

const ENDED: &str =
    "this wait was cancelled, or was begun in another event loop or before a fork; ask again";

#[pymethods]
impl Pending {
    /// A wait that ends when the work of `permit` must stop.
    #[classmethod]
    fn until_lost(_class: &Bound<'_, PyType>, permit: Py<Permit>) -> Self {
        Self::new(Work::Stop(permit))
    }

    /// The answer, which is never `None`, if it has come.
    fn poll<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.poll_with(py, Waker::noop(), None)
    }

    /// The same, and otherwise has `inbox` give out `future` when it is time to poll again.
    fn subscribe<'py>(
        &self,
        inbox: &Inbox,
        future: Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = future.py();
        let signal = inbox.signal(future).ok_or_else(|| errors::plain(py, ENDED))?;
        self.poll_with(py, &Arc::clone(&signal).into(), Some(signal))
    }

    /// Leaves the queue, or gives back what it was granted. Returns the future that waits for it.
    pub(crate) fn cancel(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let (work, future) = self.take();
        if let Some(Work::Acquire { acquire, .. }) = work {
            waking_directly(py, || drop(acquire))?;
        }
        Ok(future)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.take();
    }
}
