//! A future of Rust's, for Python to wait on.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use admit::{AnyAcquire, scope::Failure};
use pyo3::{
    exceptions::PyStopIteration,
    intern,
    prelude::*,
    types::{PyTuple, PyType},
};

use crate::{
    arguments::Value,
    errors,
    fork::Own,
    gil_cell::GilCell,
    inbox::{Inbox, Signal, waking_directly},
    interpreter::{call, package},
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

/// It is awaited, or polled until it gives an answer. A drop cancels it.
#[pyclass(frozen, module = "admit._native")]
pub(crate) struct Pending {
    state: GilCell<State>,
    /// While a task of asyncio awaits it, the inbox of that task's loop, and the loop.
    awaiter: GilCell<Option<(Py<Inbox>, Py<PyAny>)>>,
}

struct State {
    work: Own<Box<Work>>,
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
                ready!(permit.get().poll_stop(py, cx));
                Ok(permit.bind(py).clone().into_any())
            }
        })
    }
}

impl Pending {
    pub(crate) fn new(work: Work) -> Self {
        let state = GilCell::new(State { work: Own::new(work.into()), signal: None });
        Self { state, awaiter: GilCell::default() }
    }

    /// Empties it, and returns its work and the future that its last poll was to complete.
    fn take(&self, py: Python<'_>) -> (Option<Box<Work>>, Option<Py<PyAny>>) {
        let (work, signal) = {
            let mut state = self.state.borrow(py);
            (state.work.take(), state.signal.take())
        };
        (work, signal.and_then(|signal| signal.take_future(py)))
    }

    fn give_up(&self, py: Python<'_>, is_task: bool) -> PyResult<Option<Py<PyAny>>> {
        let (work, future) = self.take(py);
        if let Some(Work::Acquire { acquire, .. }) = work.map(|work| *work) {
            waking_directly(py, is_task, || drop(acquire))?;
        }
        Ok(future)
    }

    /// One step of a task of asyncio: the answer, or else the future that the task must wait for.
    fn step<'py>(&self, py: Python<'py>) -> PyResult<Result<Value<'py>, Value<'py>>> {
        let has_slept = self.state.borrow(py).signal.is_some();
        if has_slept && let Some(answer) = self.poll(py)? {
            return Ok(Ok(answer));
        }
        let (inbox, running) = match &*self.awaiter.borrow(py) {
            Some((inbox, running)) => (inbox.bind(py).clone(), running.bind(py).clone()),
            None => return Err(errors::plain(py, ENDED)),
        };
        let asyncio = inbox.get().asyncio.as_ref().ok_or_else(|| errors::plain(py, ENDED))?;
        let future = asyncio.future(&running)?;
        Ok(self.subscribe(&inbox, &future)?.ok_or(future))
    }

    /// Ends a task's wait, whether or not it has its answer.
    fn stop_awaiting(this: &Bound<'_, Self>) -> PyResult<()> {
        let awaiter = this.get().awaiter.borrow(this.py()).take();
        if let Some(asyncio) = awaiter.as_ref().and_then(|(inbox, _)| inbox.get().asyncio.as_ref())
        {
            asyncio.waits.bind(this.py()).discard(this)?;
        }
        this.get().give_up(this.py(), true).map(drop)
    }

    pub(crate) fn poll_with<'py>(
        &self,
        py: Python<'py>,
        waker: &Waker,
        signal: Option<Arc<Signal>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let mut work = self.take(py).0;
        match work.as_mut().map(|work| work.poll(py, waker)).zip(work) {
            Some((Poll::Pending, work)) => {
                *self.state.borrow(py) = State { work: Own::new(work), signal };
                Ok(None)
            }
            over => {
                drop(signal.map(|signal| signal.take_future(py)));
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
        inbox: &Bound<'py, Inbox>,
        future: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = future.py();
        let signal = Inbox::signal(inbox, future).ok_or_else(|| errors::plain(py, ENDED))?;
        self.poll_with(py, &Arc::clone(&signal).into(), Some(signal))
    }

    /// Leaves the queue, or gives back what it was granted. Returns the future that waits for it.
    pub(crate) fn cancel(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.give_up(py, false)
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Value<'py>> {
        let py = this.py();
        let Some((inbox, running)) = Inbox::of_task(py)? else {
            return call(py, &package(py).trio_wait, (this,))?
                .call_method0(intern!(py, "__await__"));
        };
        if let Some(asyncio) = &inbox.get().asyncio {
            asyncio.waits.bind(py).add(this)?;
        }
        let _last = this.get().awaiter.borrow(py).replace((inbox.unbind(), running.unbind()));
        Ok(this.clone().into_any())
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(this: &Bound<'py, Self>) -> PyResult<Value<'py>> {
        let end = match this.get().step(this.py()) {
            Ok(Err(future)) => return Ok(future),
            Ok(Ok(answer)) => PyStopIteration::new_err((answer.unbind(),)),
            Err(error) => error,
        };
        Self::stop_awaiting(this).and(Err(end))
    }

    #[pyo3(signature = (_value, /))]
    fn send<'py>(this: &Bound<'py, Self>, _value: &Value<'py>) -> PyResult<Value<'py>> {
        Self::__next__(this)
    }

    #[pyo3(signature = (*error))]
    fn throw(this: &Bound<'_, Self>, error: &Bound<'_, PyTuple>) -> PyResult<()> {
        Self::stop_awaiting(this).and(Err(errors::thrown(error)?))
    }

    fn close(this: &Bound<'_, Self>) -> PyResult<()> {
        Self::stop_awaiting(this)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.state.get_mut().signal.is_some() {
            Python::try_attach(|py| drop(self.take(py)));
        }
    }
}
