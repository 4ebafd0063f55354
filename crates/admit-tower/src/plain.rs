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
    classify::{Classify, Failure},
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
pub struct GateLayer<Req, K = (), C = ()>(Arc<Policy<Req, K>>, C);

impl<Req> GateLayer<Req> {
    /// Makes a layer on a gate without keys.
    pub fn new(gate: Gate) -> Self {
        Self::keyed(gate, |_| ())
    }
}

impl<Req, K: Key> GateLayer<Req, K> {
    /// Makes a layer on a gate with keys. `key` chooses each request's.
    pub fn keyed(gate: Gate<K>, key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        Self(Arc::new(Policy::new(gate, Arc::new(key))), ())
    }
}

impl<Req, K: Key, C> GateLayer<Req, K, C> {
    options!(Req);

    /// Chooses what an adaptive gate [records](Permit::record) for each result.
    ///
    /// By default a response is a `Success`. An error is an `Overload` if it or a cause of it is a
    /// timeout of tower, tokio or `std::io`, or tower's `Overloaded`. Any other records nothing.
    pub fn classify<Response, F>(self, classify: F) -> GateLayer<Req, K, F>
    where
        F: Fn(Result<&Response, &Failure>) -> Option<admit::Outcome> + Clone,
    {
        GateLayer(self.0, classify)
    }

    fn policy_mut(&mut self) -> &mut Policy<Req, K> {
        Arc::make_mut(&mut self.0)
    }
}

impl<S, Req, K, C: Clone> Layer<S> for GateLayer<Req, K, C> {
    type Service = GateService<S, Req, K, C>;

    fn layer(&self, inner: S) -> Self::Service {
        GateService { inner, layer: self.clone() }
    }
}

/// The service that [`GateLayer`] makes.
pub struct GateService<S, Req, K = (), C = ()> {
    inner: S,
    layer: GateLayer<Req, K, C>,
}

impl<S, Req, K: Key, C: Classify<S::Response>> Service<Req> for GateService<S, Req, K, C>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = GateFuture<S, Req, K, C>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let mut approach =
            Approach::new(self.layer.0.request(&request).map(|(request, _)| request));
        let state = match approach.try_now(&mut self.inner) {
            Poll::Ready(outcome) => State::answered(outcome, &mut self.inner, request),
            Poll::Pending => {
                State::Waiting { waiting: Waiting::new(approach, &mut self.inner, request) }
            }
        };
        GateFuture { state, classify: self.layer.1.clone() }
    }
}

pin_project! {
    /// The future of a [`GateService`]. Dropping it gives up its place in line or its permit.
    #[must_use = "a future does nothing until it is polled"]
    pub struct GateFuture<S: Service<Req>, Req, K = (), C = ()> {
        #[pin]
        state: State<S, Req, K>,
        classify: C,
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

impl<S, Req, K: Key, C: Classify<S::Response>> Future for GateFuture<S, Req, K, C>
where
    S: Service<Req, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut state = this.state;
        loop {
            match state.as_mut().project() {
                Projected::Waiting { waiting } => {
                    let (outcome, mut inner, request) = ready!(waiting.poll(cx));
                    state.set(State::answered(outcome, &mut inner, request));
                }
                Projected::Running { future, permit } => {
                    let result = ready!(future.poll(cx)).map_err(Into::into);
                    if let Some(mut permit) = permit.take()
                        && let Some(outcome) =
                            this.classify.classify(result.as_ref().map_err(|error| &**error))
                    {
                        permit.record(outcome);
                    }
                    return Poll::Ready(result);
                }
                Projected::Failed { error } => {
                    return Poll::Ready(Err(error.take().expect(COMPLETED)));
                }
            }
        }
    }
}

impl<Req, K, C: Clone> Clone for GateLayer<Req, K, C> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), self.1.clone())
    }
}

impl<S: Clone, Req, K, C: Clone> Clone for GateService<S, Req, K, C> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<Req, K, C> fmt::Debug for GateLayer<Req, K, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GateLayer").field(&self.0).finish()
    }
}

impl<S: fmt::Debug, Req, K, C> fmt::Debug for GateService<S, Req, K, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GateService").field(&self.inner).field(&self.layer.0).finish()
    }
}

impl<S: Service<Req>, Req, K, C> fmt::Debug for GateFuture<S, Req, K, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateFuture").finish_non_exhaustive()
    }
}
