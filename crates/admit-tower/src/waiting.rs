//! Getting a call through the gate and up to a ready service, for every kind of service.
//!
//! The inner service is made ready only after admission. Readiness can be a reservation, as in
//! `Buffer`, and a waiter that held one would keep out other keys and health checks.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use admit::{Acquire, Key, Permit, Refusal, Request};
use tower_service::Service;

pub(crate) const COMPLETED: &str = "a response's future was polled after it completed";

pub(crate) enum Outcome<E> {
    /// Call the service, which is ready. There is no permit if the request bypassed the gate.
    Call(Option<Permit<'static>>),
    Refused(Refusal),
    Failed(E),
}

pub(crate) struct Approach<K> {
    acquire: Option<Acquire<'static, K>>,
    permit: Option<Permit<'static>>,
}

impl<K: Key> Approach<K> {
    #[inline(always)]
    pub(crate) fn new(request: Option<Request<'static, K>>) -> Self {
        Self { acquire: request.map(Request::into_future), permit: None }
    }

    /// Polls once, in `call`, so that a request that need not wait clones and allocates nothing.
    /// One that must wait has its place in line, and leaves its waker at its next poll.
    #[inline(always)]
    pub(crate) fn try_now<R, S: Service<R>>(&mut self, service: &mut S) -> Poll<Outcome<S::Error>> {
        self.poll(service, &mut Context::from_waker(Waker::noop()))
    }

    #[inline(always)]
    fn poll<R, S: Service<R>>(
        &mut self,
        service: &mut S,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<S::Error>> {
        if let Some(acquire) = &mut self.acquire {
            match ready!(Pin::new(acquire).poll(cx)) {
                Ok(permit) => (self.acquire, self.permit) = (None, Some(permit)),
                Err(refusal) => return Poll::Ready(Outcome::Refused(refusal)),
            }
        }
        service
            .poll_ready(cx)
            .map(|ready| ready.map_or_else(Outcome::Failed, |()| Outcome::Call(self.permit.take())))
    }
}

/// A call that could not go ahead at once.
pub(crate) struct Waiting<S, Call, K>(Option<Box<(Approach<K>, S, Call)>>);

impl<S, Call, K: Key> Waiting<S, Call, K> {
    /// Takes the service, which may have begun to get ready, and leaves a clone in its place.
    pub(crate) fn new(approach: Approach<K>, service: &mut S, call: Call) -> Self
    where
        S: Clone,
    {
        Self(Some(Box::new((approach, std::mem::replace(service, service.clone()), call))))
    }

    pub(crate) fn poll<R>(&mut self, cx: &mut Context<'_>) -> Poll<(Outcome<S::Error>, S, Call)>
    where
        S: Service<R>,
    {
        let (approach, service, _) = &mut **self.0.as_mut().expect(COMPLETED);
        let outcome = ready!(approach.poll(service, cx));
        let (_, service, call) = *self.0.take().expect(COMPLETED);
        Poll::Ready((outcome, service, call))
    }
}
