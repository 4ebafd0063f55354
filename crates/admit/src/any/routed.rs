//! The future of a request whose gate has been found.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Mutex, PoisonError},
    task::{Context, Poll, ready},
};

use super::{Answer, AnyPermit, BoxFuture};
use crate::{Acquire, Clock, Key, Request, scope::Error};

pub(super) struct Routed(State);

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
    fn new(request: Request<'static, K>, is_blocking: bool, no_wait: bool) -> Self {
        let clock = if is_blocking { Clock::System } else { request.engine().config.clock };
        Self { acquire: request.into_future(), clock, no_wait }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let permit = match self.no_wait {
            true => ready!(self.acquire.poll_now(cx, self.clock)),
            false => ready!(self.acquire.poll_by(cx, self.clock)),
        };
        Poll::Ready(Ok(permit?.into()))
    }
}

impl Routed {
    pub(super) fn plain(request: Request<'static, ()>, is_blocking: bool, no_wait: bool) -> Self {
        Self(State::Plain(InProcess::new(request, is_blocking, no_wait)))
    }

    pub(super) fn keyed(
        request: Request<'static, String>,
        is_blocking: bool,
        no_wait: bool,
    ) -> Self {
        Self(State::Keyed(InProcess::new(request, is_blocking, no_wait)))
    }

    pub(super) fn boxed(future: impl Future<Output = Answer> + Send + 'static) -> Self {
        Self(State::Boxed(Mutex::new(Box::pin(future))))
    }

    /// Gives up, with `None`, if `stop` completes while there is no answer.
    pub(super) async fn unless(mut self, stop: impl Future<Output = ()>) -> Option<Answer> {
        let mut stop = pin!(stop);
        poll_fn(|cx| match Pin::new(&mut self).poll(cx) {
            Poll::Ready(answer) => Poll::Ready(Some(answer)),
            Poll::Pending => stop.as_mut().poll(cx).map(|()| None),
        })
        .await
    }
}

impl Future for Routed {
    type Output = Result<AnyPermit, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            State::Plain(acquire) => acquire.poll(cx),
            State::Keyed(acquire) => acquire.poll(cx),
            State::Boxed(future) => {
                future.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(cx)
            }
        }
    }
}
