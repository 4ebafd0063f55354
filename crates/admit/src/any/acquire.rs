//! The future of a request.

use std::{
    fmt,
    pin::Pin,
    sync::{Mutex, PoisonError},
    task::{Context, Poll, ready},
};

use super::{Answer, AnyPermit, BoxFuture};
use crate::{Acquire, Clock, Key, Request, scope::Error};

/// The future of an awaited [`AnyRequest`](crate::AnyRequest), on any executor. It arrives at the
/// gate when it is first polled.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue, and any permit that it has not yet returned.
///
/// ```
/// # smol::block_on(async {
/// let gate = admit::AnyGate::from(admit::Gate::new(1));
/// let acquire: admit::AnyAcquire = gate.acquire().into_future();
/// assert!(acquire.await.is_ok());
/// # });
/// ```
#[must_use = "a future takes no permit and no place in the queue until it is polled"]
pub struct AnyAcquire(State);

enum State {
    Plain(InProcess<()>),
    Keyed(InProcess<String>),
    /// The mutex is never locked. It only makes the future `Sync`.
    Boxed(Mutex<BoxFuture<'static, Answer>>),
}

struct InProcess<K> {
    acquire: Acquire<'static, K>,
    clock: Clock,
    no_wait: bool,
}

impl<K: Key> InProcess<K> {
    #[inline(always)]
    fn new(request: Request<'static, K>, is_blocking: bool, no_wait: bool) -> Self {
        let clock = if is_blocking { Clock::System } else { request.engine().config.clock };
        Self { acquire: request.into_future(), clock, no_wait }
    }

    #[inline(always)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let permit = match self.no_wait {
            true => ready!(self.acquire.poll_now(cx, self.clock)),
            false => ready!(self.acquire.poll_by(cx, self.clock)),
        };
        Poll::Ready(Ok(permit?.into()))
    }
}

impl AnyAcquire {
    #[inline(always)]
    pub(super) fn plain(request: Request<'static, ()>, is_blocking: bool, no_wait: bool) -> Self {
        Self(State::Plain(InProcess::new(request, is_blocking, no_wait)))
    }

    #[inline(always)]
    pub(super) fn keyed(
        request: Request<'static, String>,
        is_blocking: bool,
        no_wait: bool,
    ) -> Self {
        Self(State::Keyed(InProcess::new(request, is_blocking, no_wait)))
    }

    #[inline(never)]
    pub(super) fn boxed(future: impl Future<Output = Answer> + Send + 'static) -> Self {
        Self(State::Boxed(Mutex::new(Box::pin(future))))
    }
}

impl Future for AnyAcquire {
    type Output = Result<AnyPermit, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            State::Plain(acquire) => acquire.poll(cx),
            State::Keyed(acquire) => poll_keyed(acquire, cx),
            State::Boxed(future) => {
                future.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(cx)
            }
        }
    }
}

/// It takes the lock anyway, so inlining it would only make every caller larger.
#[inline(never)]
fn poll_keyed(acquire: &mut InProcess<String>, cx: &mut Context<'_>) -> Poll<Answer> {
    acquire.poll(cx)
}

impl fmt::Debug for AnyAcquire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyAcquire").finish_non_exhaustive()
    }
}
