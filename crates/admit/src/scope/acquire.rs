//! The future of a request to a store.

use std::{
    fmt,
    pin::Pin,
    sync::{Mutex, PoisonError},
    task::{Context, Poll},
};

use super::Error;
use crate::time::block_on;

type Work<P> = Pin<Box<dyn Future<Output = Result<P, Error>> + Send>>;

/// The future of a [`Request`](super::Request), on any executor. It never waits on the executor's
/// thread.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue, or a permit that it has not yet returned.
#[must_use = "a future takes no permit and no place in the queue until it is polled"]
// The mutex is never locked. It only makes the future `Sync`.
pub struct Acquire<P>(Mutex<Work<P>>);

impl<P> Acquire<P> {
    pub(super) fn new(work: impl Future<Output = Result<P, Error>> + Send + 'static) -> Self {
        Self(Mutex::new(Box::pin(work)))
    }

    /// Blocks this thread until it is answered.
    ///
    /// # Errors
    ///
    /// A refusal or a failure.
    pub fn blocking(self) -> Result<P, Error> {
        block_on(self)
    }
}

impl<P> Future for Acquire<P> {
    type Output = Result<P, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(cx)
    }
}

impl<P> fmt::Debug for Acquire<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").finish_non_exhaustive()
    }
}
