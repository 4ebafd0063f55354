//! A blocking wait as a future.

use std::{
    fmt,
    pin::Pin,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Waker},
    thread::{self, Thread},
};

use super::{Failure, FailureKind};

/// Runs a wait on a thread of its own. Dropping it asks the wait to stop.
pub(super) struct Background<T> {
    shared: Arc<Shared<T>>,
    thread: Thread,
}

struct Shared<T> {
    stop: AtomicBool,
    slot: Mutex<(Option<T>, Option<Waker>)>,
}

impl<T> Shared<T> {
    fn slot(&self) -> std::sync::MutexGuard<'_, (Option<T>, Option<Waker>)> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send + 'static> Background<T> {
    /// `wait` is given a test for whether it should stop. Its thread is unparked when that turns
    /// true.
    pub(super) fn spawn(
        wait: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
    ) -> Result<Self, Failure> {
        let shared = Arc::new(Shared { stop: false.into(), slot: Mutex::new((None, None)) });
        let theirs = Arc::clone(&shared);
        let thread = thread::Builder::new().name("admit-wait".into()).spawn(move || {
            let value = wait(&|| theirs.stop.load(SeqCst));
            let (_, waker) = std::mem::replace(&mut *theirs.slot(), (Some(value), None));
            if let Some(waker) = waker {
                waker.wake();
            }
        });
        let failure =
            |error| format!("cannot start a thread to wait on: {error}; have fewer wait at once");
        let thread =
            thread.map_err(|error| Failure::new(FailureKind::Unavailable, failure(error)))?;
        Ok(Self { shared, thread: thread.thread().clone() })
    }
}

impl<T> Future for Background<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let waker = Some(cx.waker().clone());
        let (value, _old) = std::mem::replace(&mut *self.shared.slot(), (None, waker));
        value.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        self.thread.unpark();
    }
}

impl<T> fmt::Debug for Background<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Background").finish_non_exhaustive()
    }
}
