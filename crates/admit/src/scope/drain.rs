//! Waiting for a shared gate to empty.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    thread,
    time::{Duration, Instant},
};

use super::{Failure, FailureKind, Status, background::Background};

/// A drain is rare and nothing hangs on its last millisecond, so it simply looks again.
const INTERVAL: Duration = Duration::from_millis(50);

/// A wait for a gate to be closed and empty. `.await` it or call [`blocking`](Self::blocking).
#[must_use = "nothing waits for the drain until this is awaited or `blocking` is called"]
pub struct Drain {
    status: Box<dyn Fn(Duration) -> Result<Status, Failure> + Send + Sync>,
    timeout: Duration,
}

impl Drain {
    /// `status` is given the time that is left. It needs to list the holders only when none is.
    pub(super) fn new(
        status: impl Fn(Duration) -> Result<Status, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self { status: Box::new(status), timeout: Duration::MAX }
    }

    /// The longest wait.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Blocks this thread until the gate has drained.
    ///
    /// # Errors
    ///
    /// [`NotDrained`](FailureKind::NotDrained), which lists the holders, if the timeout passes
    /// first.
    pub fn blocking(self) -> Result<(), Failure> {
        self.wait(&|| false)
    }

    fn wait(self, stop: &dyn Fn() -> bool) -> Result<(), Failure> {
        let start = Instant::now();
        loop {
            let left = self.timeout.saturating_sub(start.elapsed());
            let Status { closed, stats, holders, .. } = (self.status)(left)?;
            if closed && stats.in_use == 0 {
                return Ok(());
            }
            if left.is_zero() || stop() {
                let text = crate::vocabulary::still_held(stats.in_use, closed, &holders);
                return Err(Failure::new(FailureKind::NotDrained, text));
            }
            thread::park_timeout(left.min(INTERVAL));
        }
    }
}

impl IntoFuture for Drain {
    type Output = Result<(), Failure>;
    type IntoFuture = Drained;

    fn into_future(self) -> Drained {
        Drained(Background::spawn(move |stop| self.wait(stop)))
    }
}

impl fmt::Debug for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drain").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// The future of an awaited [`Drain`], on any executor. Dropping it changes nothing in the gate.
#[derive(Debug)]
#[must_use = "a future waits for nothing until it is polled"]
pub struct Drained(Result<Background<Result<(), Failure>>, Failure>);

impl Future for Drained {
    type Output = Result<(), Failure>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(self.0.as_mut().map_err(|failure| failure.clone())?).poll(cx)
    }
}
