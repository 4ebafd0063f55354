//! The service behind the HTTP and gRPC layers, and its future.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use admit::Key;
use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{ResponseBody, SharedPermit, layer::Settings};
use crate::waiting::{Answer, COMPLETED, Waiting, arrive};

/// The service that [`HttpLayer`](crate::HttpLayer) and [`GrpcLayer`](crate::GrpcLayer) make.
pub struct HttpService<S, K = ()> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings<K>>,
}

impl<S, K: Key, In, Out> Service<Request<In>> for HttpService<S, K>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: Body<Data = Bytes>,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = HttpFuture<S, In, K>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let Some((request, deadline_first)) = self.settings.policy.request(&head) else {
            let future = self.inner.call(Request::from_parts(head, body));
            return HttpFuture { state: State::Running { future, permit: None } };
        };
        // The query is left out of the label, since it may hold secrets.
        let request = request.label(format_args!("{} {}", head.method, head.uri.path()));
        let call = Call { head, body, deadline_first };
        let state = match arrive(request) {
            Ok(answer) => call.answered(answer, &mut self.inner, &self.settings),
            Err(acquire) => State::Waiting {
                waiting: Waiting::new(acquire, &mut self.inner, call),
                settings: Arc::clone(&self.settings),
            },
        };
        HttpFuture { state }
    }
}

struct Call<In> {
    head: Parts,
    body: In,
    deadline_first: bool,
}

impl<In> Call<In> {
    /// A refusal drops the request's body, which frees its share of an HTTP/2 window.
    #[inline]
    fn answered<S: Service<Request<In>>, K>(
        mut self,
        answer: Answer,
        inner: &mut S,
        settings: &Settings<K>,
    ) -> State<S, In, K> {
        match answer {
            Ok(permit) => {
                let permit = Some(SharedPermit::attach(permit, &mut self.head.extensions));
                State::Running {
                    future: inner.call(Request::from_parts(self.head, self.body)),
                    permit,
                }
            }
            Err(refusal) => {
                let response = settings.responder.respond(refusal, &self.head, self.deadline_first);
                State::Refused { response: Some(response) }
            }
        }
    }
}

pin_project! {
    /// The future of an [`HttpService`]. Dropping it gives up its place in line or its permit.
    pub struct HttpFuture<S: Service<Request<In>>, In, K = ()> {
        #[pin]
        state: State<S, In, K>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<S: Service<Request<In>>, In, K> {
        Waiting { waiting: Waiting<S, Call<In>, K>, settings: Arc<Settings<K>> },
        Running { #[pin] future: S::Future, permit: Option<SharedPermit> },
        Refused { response: Option<Response<Bytes>> },
    }
}

impl<S, K: Key, In, Out: Body> Future for HttpFuture<S, In, K>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Projected::Waiting { waiting, settings } => {
                    let (answer, mut inner, call) = ready!(waiting.poll(cx));
                    let next = call.answered(answer, &mut inner, settings);
                    state.set(next);
                }
                Projected::Running { future, permit } => {
                    let result = ready!(future.poll(cx));
                    let permit = permit.take();
                    let admitted = |body| ResponseBody::admitted(body, permit);
                    return Poll::Ready(result.map(|response| response.map(admitted)));
                }
                Projected::Refused { response } => {
                    let response = response.take().expect(COMPLETED);
                    return Poll::Ready(Ok(response.map(ResponseBody::refused)));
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
