//! Getting a call through the gate, for every kind of service.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use admit::{Acquire, Key, Permit, Refusal, Request};

pub(crate) type Answer = Result<Permit<'static>, Refusal>;

/// Polls once, in `call`, so that a request that need not wait clones and allocates nothing.
/// One that must wait has its place in line, and leaves its waker at its next poll.
#[inline]
pub(crate) fn arrive<K: Key>(request: Request<'static, K>) -> Result<Answer, Acquire<'static, K>> {
    let mut acquire = request.into_future();
    match Pin::new(&mut acquire).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(answer) => Ok(answer),
        Poll::Pending => Err(acquire),
    }
}

/// A call in line, with the service that reported ready for it.
pub(crate) struct Waiting<S, Req, K>(Option<Box<(Acquire<'static, K>, S, Req)>>);

impl<S, Req, K: Key> Waiting<S, Req, K> {
    /// Takes the ready service, and leaves a clone in its place.
    pub(crate) fn new(acquire: Acquire<'static, K>, service: &mut S, request: Req) -> Self
    where
        S: Clone,
    {
        let ready = std::mem::replace(service, service.clone());
        Self(Some(Box::new((acquire, ready, request))))
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(Answer, S, Req)> {
        let (acquire, ..) = &mut **self.0.as_mut().expect(COMPLETED);
        let answer = ready!(Pin::new(acquire).poll(cx));
        let (_, service, request) = *self.0.take().expect(COMPLETED);
        Poll::Ready((answer, service, request))
    }
}

pub(crate) const COMPLETED: &str = "a response's future was polled after it completed";
