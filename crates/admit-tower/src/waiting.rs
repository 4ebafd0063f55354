//! Getting a call through the gate and up to a ready service, for every kind of service.
//!
//! The inner service is made ready only after admission. Readiness can be a reservation, as in
//! `Buffer`, and a waiter that held one would keep out other keys and health checks.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use admit::{Acquire, AnyAcquire, AnyPermit, Key, Refusal, scope::Error};
use tower_service::Service;

use crate::{SharedPermit, permit::Outer};

pub(crate) const COMPLETED: &str = "a response's future was polled after it completed";

pub(crate) enum Outcome<E> {
    /// Call the service, which is ready. There is no permit if the request bypassed the gate.
    Call(Option<Admission>),
    /// The gate refused the request, or failed.
    NotAdmitted(Error),
    NotReady(E),
}

pub(crate) struct Admission {
    pub(crate) permit: SharedPermit,
    /// Whether an adaptive gate may be behind the permit.
    pub(crate) wants_outcome: bool,
}

impl Admission {
    #[inline(always)]
    pub(crate) fn new(own: Option<AnyPermit>, outer: Option<Box<Outer>>, stops: bool) -> Self {
        let wants_outcome = own.as_ref().is_some_and(AnyPermit::wants_outcome);
        Self { permit: SharedPermit::new(own, outer, stops), wants_outcome }
    }
}

/// Where a call stands with the gate.
pub(crate) enum Stage<K> {
    InProcess(Acquire<'static, K>),
    Any(AnyAcquire),
    /// It has no permit of its own if it has an outer layer's.
    Admitted(Option<AnyPermit>),
    Refused(Refusal),
    Bypassed,
}

pub(crate) struct Approach<K> {
    pub(crate) stage: Stage<K>,
    pub(crate) outer: Option<Box<Outer>>,
    pub(crate) stops_on_lost_lease: bool,
}

impl<K: Key> Approach<K> {
    /// For a call that has no lease.
    pub(crate) fn at(stage: Stage<K>) -> Self {
        Self { stage, outer: None, stops_on_lost_lease: false }
    }
    /// Polls once, in `call`, so that a request that need not wait is never boxed. One that must
    /// wait has its place in the queue, and leaves its waker at its next poll.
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
        let answer = match &mut self.stage {
            Stage::InProcess(acquire) => {
                Some(ready!(Pin::new(acquire).poll(cx)).map(AnyPermit::from).map_err(Error::from))
            }
            Stage::Any(acquire) => Some(ready!(Pin::new(acquire).poll(cx))),
            Stage::Refused(refusal) => Some(Err((*refusal).into())),
            Stage::Admitted(_) | Stage::Bypassed => None,
        };
        match answer {
            Some(Ok(permit)) => self.stage = Stage::Admitted(Some(permit)),
            Some(Err(error)) => return Poll::Ready(Outcome::NotAdmitted(error)),
            None => {}
        }
        if let Err(error) = ready!(service.poll_ready(cx)) {
            return Poll::Ready(Outcome::NotReady(error));
        }
        let Stage::Admitted(own) = &mut self.stage else { return Poll::Ready(Outcome::Call(None)) };
        let admission = Admission::new(own.take(), self.outer.take(), self.stops_on_lost_lease);
        Poll::Ready(Outcome::Call(Some(admission)))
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
