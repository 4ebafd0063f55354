//! Waking a task or a greenlet.
//!
//! A waker may run on any thread, so it never calls Python. It puts its signal in the inbox of the
//! waiter's event loop, and writes a byte to a socket that the loop watches.

use std::{
    cell::RefCell,
    io::Write,
    net::TcpStream,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Wake,
};

use pyo3::prelude::*;

use crate::{
    arguments::Value,
    asyncio::{Loop, may_be_trio},
    fork::Own,
    gil_cell::GilCell,
    interpreter::{call, package},
};

/// The wake-ups for one event loop.
#[pyclass(frozen, module = "admit._native")]
pub(crate) struct Inbox {
    queue: Own<Arc<Mutex<Queue>>>,
    pub(crate) asyncio: Option<Loop>,
}

/// The inbox in which a task of asyncio last waited, until it closes.
static LAST: GilCell<Option<Py<Inbox>>> = GilCell::new(None);

struct Queue {
    woken: Vec<Arc<Signal>>,
    /// Any stream socket, or `None` once the loop has closed.
    socket: Option<TcpStream>,
}

/// The waker of one sleep.
pub(crate) struct Signal {
    queue: Arc<Mutex<Queue>>,
    /// Its owner empties this before letting go, so no thread of Rust's drops a Python object.
    target: GilCell<Option<(Py<Inbox>, Py<PyAny>)>>,
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// The signals that have been woken inside `waking_directly`, or `None` outside it.
    static HELD_BACK: RefCell<Option<Vec<Arc<Signal>>>> = const { RefCell::new(None) };
}

#[pymethods]
impl Inbox {
    /// Takes over `socket`, which has been detached and does not block.
    #[new]
    #[pyo3(signature = (socket, asyncio=None))]
    fn new(socket: u64, asyncio: Option<Loop>) -> Self {
        // SAFETY: the package passes only what `socket.detach` has returned, which has no owner.
        let socket = unsafe {
            #[cfg(unix)]
            let socket = std::os::fd::FromRawFd::from_raw_fd(socket as _);
            #[cfg(windows)]
            let socket = std::os::windows::io::FromRawSocket::from_raw_socket(socket as _);
            socket
        };
        let queue = Queue { woken: Vec::new(), socket: Some(socket) };
        Self { queue: Own::new(Arc::new(Mutex::new(queue))), asyncio }
    }

    /// Whether it belongs to the parent of this process.
    #[getter]
    fn inherited(&self) -> bool {
        self.queue.is_inherited()
    }

    /// The futures to complete. Read the socket first.
    fn take(&self, py: Python<'_>) -> Vec<Py<PyAny>> {
        let woken = self.queue.get().map(|queue| std::mem::take(&mut lock(queue).woken));
        woken.into_iter().flatten().filter_map(|signal| signal.take_future(py)).collect()
    }

    /// Stops the writes, so that the socket's other end can be closed.
    fn close(&self, py: Python<'_>) {
        let _last = LAST.borrow(py).take();
        if let Some(queue) = self.queue.get() {
            let _ended = std::mem::replace(&mut *lock(queue), Queue::CLOSED);
        }
    }
}

impl Queue {
    const CLOSED: Self = Self { woken: Vec::new(), socket: None };
}

impl Inbox {
    /// The inbox and the loop of the calling task, or `None` if it is a task of trio.
    pub(crate) fn of_task(py: Python<'_>) -> PyResult<Option<(Bound<'_, Self>, Value<'_>)>> {
        let last = LAST.borrow(py).as_ref().map(|last| last.bind(py).clone());
        if let Some(last) = last.filter(|last| !last.get().inherited())
            && let Some(asyncio) = &last.get().asyncio
            && let Some(running) = asyncio.running(py, !may_be_trio(py)?)?
        {
            return Ok(Some((last, running)));
        }
        let found: Option<(Bound<'_, Self>, Value<'_>)> =
            call(py, &package(py).asyncio_inbox, ())?.extract()?;
        let next = found.as_ref().map(|(inbox, _)| inbox.clone().unbind());
        let _last = std::mem::replace(&mut *LAST.borrow(py), next);
        Ok(found)
    }

    /// `None` if the inbox is inherited.
    pub(crate) fn signal(this: &Bound<'_, Self>, future: &Value<'_>) -> Option<Arc<Signal>> {
        let queue = Arc::clone(this.get().queue.get()?);
        let target = GilCell::new(Some((this.clone().unbind(), future.clone().unbind())));
        Some(Arc::new(Signal { queue, target }))
    }
}

impl Signal {
    pub(crate) fn take_future(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        let target = self.target.borrow(py).take();
        target.map(|(_, future)| future)
    }

    fn post(self: Arc<Self>) {
        let Queue { woken, socket: Some(socket) } = &mut *lock(&self.queue) else { return };
        if woken.is_empty() {
            // If the socket is full, the loop is awake already.
            let _ = socket.write(&[0]);
        }
        woken.push(Arc::clone(&self));
    }

    /// Returns false if the future's loop does not run the caller.
    fn complete_now(&self, py: Python<'_>, is_task: bool) -> PyResult<bool> {
        let (inbox, future) = match &*self.target.borrow(py) {
            Some((inbox, future)) => (inbox.clone_ref(py), future.bind(py).clone()),
            None => return Ok(true),
        };
        match &inbox.get().asyncio {
            Some(asyncio) if asyncio.running(py, is_task)?.is_some() => {
                asyncio.complete(&future).map(|()| true)
            }
            _ => Ok(false),
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let mut signal = Some(self);
        let _ = HELD_BACK.try_with(|held| {
            if let Some(held) = &mut *held.borrow_mut() {
                held.extend(signal.take());
            }
        });
        if let Some(signal) = signal {
            signal.post();
        }
    }
}

/// Runs `change`, which calls no Python. If it wakes tasks of the caller's own loop, their futures
/// are completed here, with no trip through the socket. `is_task` says that the caller is a task.
#[inline]
pub(crate) fn waking_directly(
    py: Python<'_>,
    is_task: bool,
    change: impl FnOnce(),
) -> PyResult<()> {
    let woken = HELD_BACK.with(|held| {
        held.replace(Some(Vec::new()));
        change();
        held.take().unwrap_or_default()
    });
    if woken.is_empty() { Ok(()) } else { complete_or_post(py, is_task, woken) }
}

fn complete_or_post(py: Python<'_>, is_task: bool, woken: Vec<Arc<Signal>>) -> PyResult<()> {
    let mut outcome = Ok(());
    for signal in woken {
        match signal.complete_now(py, is_task) {
            Ok(true) => {}
            Ok(false) => signal.post(),
            // Such as Ctrl-C, which must reach the caller and cost no wake-up.
            Err(error) => {
                signal.post();
                outcome = Err(error);
            }
        }
    }
    outcome
}
