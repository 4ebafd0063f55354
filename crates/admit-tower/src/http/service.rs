//! The service behind the HTTP and gRPC layers, and its future.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use admit::{AnyPermit, Key};
use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{ResponseBody, admitted::Admitted, grpc, settings::Settings};
use crate::{
    SharedPermit,
    nesting::within,
    timing::Timing,
    waiting::{Admission, Approach, COMPLETED, Outcome, Stage, Waiting},
};

/// The service that [`HttpLayer`](crate::HttpLayer) and [`GrpcLayer`](crate::GrpcLayer) make.
pub struct HttpService<S, K = ()> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings<K>>,
}

impl<S, K: Key, In, Out> Service<Request<In>> for HttpService<S, K>
where
    S: Service<Request<In>, Response = Response<Out>, Error: 'static> + Clone,
    Out: Body<Data = Bytes>,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = HttpFuture<S, In, K>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        // The usual request is never taken apart, which would copy its head several times.
        let policy = &self.settings.policy;
        let is_first_layer = request.extensions().get::<SharedPermit>().is_none();
        let Some(permit) = is_first_layer.then(|| policy.admit_at_once()).flatten() else {
            return self.call_in_steps(request, None);
        };
        let state = match self.inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => return self.call_in_steps(request, Some(permit)),
            Poll::Ready(Err(error)) => State::NotCalled { result: Some(Box::new(Err(error))) },
            Poll::Ready(Ok(())) => {
                let timing = Timing::on_arrival(None, policy.outer_timeout);
                let mut admitted = Admitted::new(
                    Some(Admission::new(Some(permit), None, false)),
                    &self.settings,
                    timing,
                );
                admitted.offer_to(request.extensions_mut());
                State::Running {
                    future: within(&mut admitted.permit, || self.inner.call(request)),
                    admitted,
                }
            }
        };
        HttpFuture { state }
    }
}

impl<S: Clone, K: Key> HttpService<S, K> {
    /// `permit` is the request's, if it has one already and waits only for the inner service.
    #[inline(never)]
    fn call_in_steps<In>(
        &mut self,
        request: Request<In>,
        permit: Option<AnyPermit>,
    ) -> HttpFuture<S, In, K>
    where
        S: Service<Request<In>>,
    {
        let (mut head, body) = request.into_parts();
        if self.settings.grpc {
            grpc::note_deadline(&mut head);
        }
        let policy = &self.settings.policy;
        let (mut approach, timing) = match permit {
            None => policy.approach(&head, head.extensions.get(), Some(Label(&head))),
            own => {
                (Approach::at(Stage::Admitted(own)), Timing::on_arrival(None, policy.outer_timeout))
            }
        };
        let deadline_first = timing.deadline.is_some_and(|deadline| policy.comes_first(deadline));
        let call = Call { head, body, timing, deadline_first };
        let state = match approach.try_now(&mut self.inner) {
            Poll::Ready(outcome) => call.answered(outcome, &mut self.inner, &self.settings),
            Poll::Pending => State::Waiting {
                waiting: Waiting::new(approach, &mut self.inner, call),
                settings: Arc::clone(&self.settings),
            },
        };
        HttpFuture { state }
    }
}

/// The query is left out, since it may hold secrets.
struct Label<'a>(&'a Parts);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0.method, self.0.uri.path())
    }
}

struct Call<In> {
    head: Parts,
    body: In,
    timing: Timing,
    deadline_first: bool,
}

impl<In> Call<In> {
    /// A refusal drops the request's body, which frees its share of an HTTP/2 window.
    #[inline(always)]
    fn answered<S: Service<Request<In>>, K>(
        mut self,
        outcome: Outcome<S::Error>,
        inner: &mut S,
        settings: &Arc<Settings<K>>,
    ) -> State<S, In, K> {
        let result = match outcome {
            Outcome::Call(admission) => {
                let mut admitted = Admitted::new(admission, settings, self.timing);
                admitted.offer_to(&mut self.head.extensions);
                let request = Request::from_parts(self.head, self.body);
                let future = within(&mut admitted.permit, || inner.call(request));
                return State::Running { future, admitted };
            }
            Outcome::NotAdmitted(error) => {
                Ok(settings.reject(error, &self.head, self.deadline_first))
            }
            Outcome::NotReady(error) => Err(error),
        };
        State::NotCalled { result: Some(Box::new(result)) }
    }
}

pin_project! {
    /// The future of an [`HttpService`]. Dropping it gives up its place in the queue or its permit.
    #[must_use = "a future does nothing until it is polled"]
    pub struct HttpFuture<S: Service<Request<In>>, In, K = ()> {
        #[pin]
        state: State<S, In, K>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<S: Service<Request<In>>, In, K> {
        Waiting { waiting: Waiting<S, Call<In>, K>, settings: Arc<Settings<K>> },
        Running { #[pin] future: S::Future, admitted: Admitted<K> },
        NotCalled { result: Option<Box<Result<Response<Bytes>, S::Error>>> },
    }
}

impl<S, K: Key, In, Out: Body> Future for HttpFuture<S, In, K>
where
    S: Service<Request<In>, Response = Response<Out>, Error: 'static>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Projected::Waiting { waiting, settings } => {
                    let (outcome, mut inner, call) = ready!(waiting.poll(cx));
                    let next = call.answered(outcome, &mut inner, settings);
                    state.set(next);
                }
                Projected::Running { future, admitted } => {
                    if let Some(response) = admitted.poll_stop(cx) {
                        state.set(State::NotCalled { result: Some(Box::new(Ok(response))) });
                        continue;
                    }
                    let result = ready!(within(&mut admitted.permit, || future.poll(cx)));
                    let (result, permit) = (admitted.end(result), admitted.permit.take());
                    let keep_permit = |body| ResponseBody::admitted(body, permit);
                    return Poll::Ready(result.map(|response| response.map(keep_permit)));
                }
                Projected::NotCalled { result } => {
                    let result = *result.take().expect(COMPLETED);
                    return Poll::Ready(result.map(|response| response.map(ResponseBody::refused)));
                }
            }
        }
    }
}

impl<S: Clone, K> Clone for HttpService<S, K> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), settings: Arc::clone(&self.settings) }
    }
}

impl<S: fmt::Debug, K> fmt::Debug for HttpService<S, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HttpService").field(&self.inner).field(&self.settings.policy).finish()
    }
}

impl<S: Service<Request<In>>, In, K> fmt::Debug for HttpFuture<S, In, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpFuture").finish_non_exhaustive()
    }
}
