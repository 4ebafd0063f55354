//! Waking a task or a greenlet.
//!
//! A waker may run on any thread, so it never calls Python. It puts its signal in the inbox of the
//! waiter's event loop, and writes a byte to a socket that the loop watches.

use std::{
    cell::RefCell,
    io::Write,
    net::TcpStream,
    sync::{Arc, Mutex},
    task::Wake,
};

use pyo3::prelude::*;

use crate::{fork::Own, interpreter::call, lock};

/// The wake-ups for one event loop.
#[pyclass(frozen, module = "admit._native")]
pub(crate) struct Inbox {
    queue: Own<Arc<Mutex<Queue>>>,
    /// Completes a future and returns true, if the caller is a task of that future's loop.
    complete_now: Option<Py<PyAny>>,
}

/// Unlike this module's other locks, its lock is taken without the GIL too.
struct Queue {
    woken: Vec<Arc<Signal>>,
    /// Any stream socket, or `None` once the loop has closed.
    socket: Option<TcpStream>,
}

/// The waker of one sleep.
pub(crate) struct Signal {
    queue: Arc<Mutex<Queue>>,
    /// Its owner empties this before letting go, so no thread of Rust's drops a Python object.
    target: Mutex<Option<Target>>,
}

struct Target {
    future: Py<PyAny>,
    complete_now: Option<Py<PyAny>>,
}

thread_local! {
    /// The signals that have been woken inside `waking_directly`, or `None` outside it.
    static HELD_BACK: RefCell<Option<Vec<Arc<Signal>>>> = const { RefCell::new(None) };
}

#[pymethods]
impl Inbox {
    /// Takes over `socket`, which has been detached and does not block.
    #[new]
    #[pyo3(signature = (socket, complete_now=None))]
    fn new(socket: u64, complete_now: Option<Py<PyAny>>) -> Self {
        // SAFETY: the package passes only what `socket.detach` has returned, which has no owner.
        let socket = unsafe {
            #[cfg(unix)]
            let socket = std::os::fd::FromRawFd::from_raw_fd(socket as _);
            #[cfg(windows)]
            let socket = std::os::windows::io::FromRawSocket::from_raw_socket(socket as _);
            socket
        };
        let queue = Queue { woken: Vec::new(), socket: Some(socket) };
        Self { queue: Own::new(Arc::new(Mutex::new(queue))), complete_now }
    }

    /// Whether it belongs to the parent of this process.
    #[getter]
    fn inherited(&self) -> bool {
        self.queue.is_inherited()
    }

    /// The futures to complete. Read the socket first.
    fn take(&self) -> Vec<Py<PyAny>> {
        let woken = self.queue.get().map(|queue| std::mem::take(&mut lock(queue).woken));
        woken.into_iter().flatten().filter_map(|signal| signal.take_future()).collect()
    }

    /// Stops the writes, so that the socket's other end can be closed.
    fn close(&self) {
        if let Some(queue) = self.queue.get() {
            let _ended = std::mem::replace(&mut *lock(queue), Queue::CLOSED);
        }
    }
}

impl Queue {
    const CLOSED: Self = Self { woken: Vec::new(), socket: None };
}

impl Inbox {
    /// `None` if the inbox is inherited.
    pub(crate) fn signal(&self, future: Bound<'_, PyAny>) -> Option<Arc<Signal>> {
        let complete_now = self.complete_now.as_ref().map(|it| it.clone_ref(future.py()));
        let target = Mutex::new(Some(Target { future: future.unbind(), complete_now }));
        Some(Arc::new(Signal { queue: Arc::clone(self.queue.get()?), target }))
    }
}

impl Signal {
    pub(crate) fn take_future(&self) -> Option<Py<PyAny>> {
        let target = lock(&self.target).take();
        target.map(|target| target.future)
    }

    fn post(self: Arc<Self>) {
        let Queue { woken, socket: Some(socket) } = &mut *lock(&self.queue) else { return };
        if woken.is_empty() {
            // If the socket is full, the loop is awake already.
            let _ = socket.write(&[0]);
        }
        woken.push(Arc::clone(&self));
    }

    fn complete_now(&self, py: Python<'_>) -> PyResult<bool> {
        let (future, complete_now) = match &*lock(&self.target) {
            Some(Target { future, complete_now: Some(complete_now) }) => {
                (future.clone_ref(py), complete_now.clone_ref(py))
            }
            target => return Ok(target.is_none()),
        };
        call(py, &complete_now, (future,))?.is_truthy()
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
/// are completed here, with no trip through the socket.
pub(crate) fn waking_directly<T>(py: Python<'_>, change: impl FnOnce() -> T) -> PyResult<T> {
    let (result, woken) = HELD_BACK.with(|held| {
        held.replace(Some(Vec::new()));
        (change(), held.take())
    });
    let mut outcome = Ok(result);
    for signal in woken.into_iter().flatten() {
        match signal.complete_now(py) {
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
