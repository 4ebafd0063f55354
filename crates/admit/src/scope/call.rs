//! A call to a store that is no request for a permit.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use super::{Failure, background::Background};
use crate::time::block_on;

type Work<T> = Pin<Box<dyn Future<Output = Result<T, Failure>> + Send>>;

/// How long a call may go unanswered.
#[derive(Clone, Copy, Debug)]
pub enum Timeout {
    /// The store decides. For Redis that is the response timeout.
    Usual,
    /// The store may make no progress for this long, or for its usual time if that is shorter. It
    /// may allow a few round trips more.
    Silence(Duration),
    /// The whole call may take this long.
    Total(Duration),
}

/// A call that is yet to be made: `.await` it, or use [`blocking`](Self::blocking).
///
/// A call that fails with [`Unavailable`](super::FailureKind::Unavailable) may still have taken
/// effect.
///
/// ```
/// use std::time::Duration;
/// use admit::scope::{Failure, SharedGate};
///
/// async fn limit_of(gate: &SharedGate) -> Result<usize, Failure> {
///     gate.limit().timeout(Duration::from_secs(1)).await
/// }
/// ```
#[must_use = "nothing is sent until this is awaited or `blocking` is called"]
pub struct Call<T> {
    start: Box<dyn FnOnce(Timeout) -> Work<T> + Send>,
    timeout: Timeout,
    /// Moves work that blocks to a thread of its own, if the call is awaited.
    offload: Option<fn(Work<T>) -> Work<T>>,
}

impl<T: Send + 'static> Call<T> {
    /// Makes a call out of the function that starts it.
    pub fn new<F>(start: impl FnOnce(Timeout) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let start = Box::new(|timeout| Box::pin(start(timeout)) as Work<T>);
        Self { start, timeout: Timeout::Usual, offload: None }
    }

    /// Says whether its future blocks the thread that polls it. If so, awaiting it starts a thread.
    pub fn may_block(self, may_block: bool) -> Self {
        let offload: fn(Work<T>) -> Work<T> =
            |work| Box::pin(async { Background::spawn(|_| block_on(work))?.await });
        Self { offload: may_block.then_some(offload), ..self }
    }
}

impl<T> Call<T> {
    /// The longest wait for the store, in place of its usual one.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.within(Timeout::Total(timeout))
    }

    /// Like [`timeout`](Self::timeout), with a choice of which time counts.
    pub fn within(self, timeout: Timeout) -> Self {
        Self { timeout, ..self }
    }

    /// Makes the call, and blocks this thread until it is answered.
    ///
    /// # Errors
    ///
    /// If the store cannot be used, or the gate is missing or damaged.
    pub fn blocking(self) -> Result<T, Failure> {
        block_on((self.start)(self.timeout))
    }
}

impl<T> IntoFuture for Call<T> {
    type Output = Result<T, Failure>;
    type IntoFuture = Reply<T>;

    fn into_future(self) -> Reply<T> {
        Reply(self.offload.unwrap_or(|work| work)((self.start)(self.timeout)))
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// The future of an awaited [`Call`], on any executor.
///
/// # Cancel safety
///
/// Once it has been polled, dropping it does not call back what was sent.
#[must_use = "a future sends nothing until it is polled"]
pub struct Reply<T>(Work<T>);

impl<T> Future for Reply<T> {
    type Output = Result<T, Failure>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
