//! The layer for any tower service.

use std::{
    error::Error,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use admit::{Gate, Key, Permit};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    policy::{Policy, options},
    waiting::{Approach, COMPLETED, Outcome, Waiting},
};

type BoxError = Box<dyn Error + Send + Sync>;

/// Holds a permit from a call until its future completes or is dropped.
///
/// As in tower's own layers, errors are boxed. A refusal downcasts to [`Refusal`](admit::Refusal).
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// use tower::{ServiceBuilder, ServiceExt};
///
/// let vendor = ServiceBuilder::new()
///     .layer(admit_tower::GateLayer::new(admit::Gate::new(20)).weight(|batch: &Vec<u8>| batch.len()))
///     .service_fn(|batch: Vec<u8>| async move { Ok::<_, std::io::Error>(batch.len()) });
///
/// let error = vendor.oneshot(vec![0; 21]).await.unwrap_err();
/// assert_eq!(error.downcast_ref::<admit::Refusal>().unwrap().reason(), admit::Reason::TooLarge);
/// # }
/// ```
#[must_use = "a layer limits nothing until it is applied to a service"]
pub struct GateLayer<Req, K = ()>(Arc<Policy<Req, K>>);

impl<Req> GateLayer<Req> {
    /// Makes a layer on a gate without keys.
    pub fn new(gate: Gate) -> Self {
        Self::keyed(gate, |_| ())
    }
}

impl<Req, K: Key> GateLayer<Req, K> {
    /// Makes a layer on a gate with keys. `key` chooses each request's.
    pub fn keyed(gate: Gate<K>, key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        Self(Arc::new(Policy::new(gate, Arc::new(key))))
    }

    options!(Req);

    fn policy_mut(&mut self) -> &mut Policy<Req, K> {
        Arc::make_mut(&mut self.0)
    }
}

impl<S, Req, K> Layer<S> for GateLayer<Req, K> {
    type Service = GateService<S, Req, K>;

    fn layer(&self, inner: S) -> Self::Service {
        GateService { inner, policy: Arc::clone(&self.0) }
    }
}

/// The service that [`GateLayer`] makes.
pub struct GateService<S, Req, K = ()> {
    inner: S,
    policy: Arc<Policy<Req, K>>,
}

impl<S, Req, K: Key> Service<Req> for GateService<S, Req, K>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = GateFuture<S, Req, K>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let mut approach = Approach::new(self.policy.request(&request).map(|(request, _)| request));
        let state = match approach.try_now(&mut self.inner) {
            Poll::Ready(outcome) => State::answered(outcome, &mut self.inner, request),
            Poll::Pending => {
                State::Waiting { waiting: Waiting::new(approach, &mut self.inner, request) }
            }
        };
        GateFuture { state }
    }
}

pin_project! {
    /// The future of a [`GateService`]. Dropping it gives up its place in line or its permit.
    pub struct GateFuture<S: Service<Req>, Req, K = ()> {
        #[pin]
        state: State<S, Req, K>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<S: Service<Req>, Req, K> {
        Waiting { waiting: Waiting<S, Req, K> },
        Running { #[pin] future: S::Future, permit: Option<Permit<'static>> },
        Failed { error: Option<BoxError> },
    }
}

impl<S: Service<Req, Error: Into<BoxError>>, Req, K> State<S, Req, K> {
    fn answered(outcome: Outcome<S::Error>, inner: &mut S, request: Req) -> Self {
        match outcome {
            Outcome::Call(permit) => Self::Running { future: inner.call(request), permit },
            Outcome::Refused(refusal) => Self::Failed { error: Some(refusal.into()) },
            Outcome::Failed(error) => Self::Failed { error: Some(error.into()) },
        }
    }
}

impl<S: Service<Req, Error: Into<BoxError>>, Req, K: Key> Future for GateFuture<S, Req, K> {
    type Output = Result<S::Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Projected::Waiting { waiting } => {
                    let (outcome, mut inner, request) = ready!(waiting.poll(cx));
                    state.set(State::answered(outcome, &mut inner, request));
                }
                Projected::Running { future, permit } => {
                    let result = ready!(future.poll(cx));
                    *permit = None;
                    return Poll::Ready(result.map_err(Into::into));
                }
                Projected::Failed { error } => {
                    return Poll::Ready(Err(error.take().expect(COMPLETED)));
                }
            }
        }
    }
}

impl<Req, K> Clone for GateLayer<Req, K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S: Clone, Req, K> Clone for GateService<S, Req, K> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), policy: Arc::clone(&self.policy) }
    }
}

impl<Req, K> fmt::Debug for GateLayer<Req, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GateLayer").field(&self.0).finish()
    }
}

impl<S: fmt::Debug, Req, K> fmt::Debug for GateService<S, Req, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GateService").field(&self.inner).field(&self.policy).finish()
    }
}

impl<S: Service<Req>, Req, K> fmt::Debug for GateFuture<S, Req, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateFuture").finish_non_exhaustive()
    }
}
