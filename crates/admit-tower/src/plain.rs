//! The layer for any tower service.

use std::{
    error::Error,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use admit::{AnyGate, Gate, Key, scope};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    SharedPermit,
    classify::{Classify, DynError},
    nesting::within,
    policy::{Policy, options},
    timing::{Due, Timing},
    waiting::{COMPLETED, Outcome, Waiting},
};

type BoxError = Box<dyn Error + Send + Sync>;

/// Holds a permit from a call until its future completes or is dropped.
///
/// As in tower's own layers, errors are boxed. A refusal downcasts to [`Refusal`](admit::Refusal),
/// and a failure of a host or cluster gate to [`Failure`](scope::Failure).
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// use tower::{ServiceBuilder, ServiceExt};
///
/// let vendor = ServiceBuilder::new()
///     .layer(admit_tower::GateLayer::new(admit::Gate::new(20))
///         .weight(|batch: &Vec<u8>| batch.len()))
///     .service_fn(|batch: Vec<u8>| async move { Ok::<_, std::io::Error>(batch.len()) });
///
/// let error = vendor.oneshot(vec![0; 21]).await.unwrap_err();
/// assert_eq!(error.downcast_ref::<admit::Refusal>().unwrap().reason(), admit::Reason::TooLarge);
/// # }
/// ```
///
/// # Around an HTTP client
///
/// Two things about this layer surprise those who put it around an HTTP client:
///
/// - **A call waits for at most 500 ms by default**, and is then refused. That suits a server,
///   which should shed load. A client usually wants to queue, so set a longer
///   [`timeout`](Self::timeout).
/// - **The permit is released when the response's head arrives**, because the client's future
///   completes then. The body may go on streaming, uncounted.
///
/// To count each request until its body has ended, use [`HttpLayer`](crate::HttpLayer), which works
/// around a client too. A refusal is then a response that has the `Refusal` in its extensions.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let url = format!("http://{}/", listener.local_addr()?);
/// # let files = axum::Router::new().fallback("a large file");
/// # tokio::spawn(axum::serve(listener, files).into_future());
/// use std::time::Duration;
/// use http_body_util::BodyExt;
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use tower::{Layer, ServiceExt};
///
/// let gate = admit::Gate::new(8);
/// let layer = admit_tower::HttpLayer::new(gate.clone()).timeout(Duration::MAX);
/// let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
///
/// let response = client.oneshot(http::Request::get(url).body(String::new())?).await?;
/// if let Some(&refusal) = response.extensions().get::<admit::Refusal>() {
///     return Err(refusal.into());
/// }
/// assert_eq!(gate.stats().in_use, 1); // The head has come, and the download still counts.
/// response.collect().await?;
/// assert_eq!(gate.stats().in_use, 0);
/// # Ok(()) }
/// ```
#[must_use = "a layer limits nothing until it is applied to a service"]
pub struct GateLayer<Req, K = (), C = ()>(Arc<Policy<Req, K>>, C);

impl<Req> GateLayer<Req> {
    /// Makes a layer on a gate without keys.
    pub fn new(gate: Gate) -> Self {
        Self::keyed(gate, |_| ())
    }

    /// Makes a layer on a gate of any scope. Its requests have no key.
    pub fn any(gate: impl Into<AnyGate>) -> Self {
        Self(Arc::new(Policy::any(gate.into(), None)), ())
    }
}

impl<Req> GateLayer<Req, String> {
    /// Makes a layer on a gate of any scope. `key` chooses each request's.
    pub fn any_keyed(
        gate: impl Into<AnyGate>,
        key: impl Fn(&Req) -> String + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Policy::any(gate.into(), Some(Arc::new(key)))), ())
    }
}

impl<Req, K: Key> GateLayer<Req, K> {
    /// Makes a layer on a gate with keys. `key` chooses each request's.
    pub fn keyed(gate: Gate<K>, key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        Self(Arc::new(Policy::in_process(gate, Arc::new(key))), ())
    }
}

impl<Req, K: Key, C> GateLayer<Req, K, C> {
    options!(Req);

    /// Chooses what an adaptive gate [records](admit::Permit::record) for each result.
    ///
    /// By default a response is a `Success`. An error is an `Overload` if it or a cause of it is a
    /// timeout of tower, tokio, tonic or `std::io`, or tower's `Overloaded`. Any other records
    /// nothing.
    ///
    /// A call that is dropped at its [`deadline`](Self::deadline) or its
    /// [`outer_timeout`](Self::outer_timeout) has no result, and is always an `Overload`. If it has
    /// neither, a drop is [`Abandoned`](admit::Outcome::Abandoned).
    pub fn classify<Response, F>(self, classify: F) -> GateLayer<Req, K, F>
    where
        F: Fn(Result<&Response, &DynError>) -> Option<admit::Outcome> + Clone,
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
        let (mut approach, timing) = self.layer.0.approach(&request, None, None::<&str>);
        let state = match approach.try_now(&mut self.inner) {
            Poll::Ready(outcome) => State::answered(outcome, &mut self.inner, (request, timing)),
            Poll::Pending => State::Waiting {
                waiting: Waiting::new(approach, &mut self.inner, (request, timing)),
            },
        };
        GateFuture { state, classify: self.layer.1.clone() }
    }
}

pin_project! {
    /// The future of a [`GateService`]. Dropping it gives up its place in the queue or its permit.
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
        Waiting { waiting: Waiting<S, (Req, Timing), K> },
        Running { #[pin] future: S::Future, admitted: Admitted },
        Failed { error: Option<BoxError> },
    }
}

struct Admitted {
    /// `None` if the call bypassed the gate, and once it has completed.
    permit: Option<SharedPermit>,
    due: Due,
}

impl Drop for Admitted {
    fn drop(&mut self) {
        if let Some(permit) = &self.permit
            && let Some(outcome) = self.due.outcome()
        {
            permit.record(outcome);
        }
    }
}

impl<S: Service<Req, Error: Into<BoxError>>, Req, K> State<S, Req, K> {
    fn answered(
        outcome: Outcome<S::Error>,
        inner: &mut S,
        (request, timing): (Req, Timing),
    ) -> Self {
        let error = match outcome {
            Outcome::Call(admission) => {
                let permit = admission.map(|admission| admission.permit);
                let mut admitted = Admitted { permit, due: timing.due() };
                let future = within(&mut admitted.permit, || inner.call(request));
                return Self::Running { future, admitted };
            }
            Outcome::NotAdmitted(scope::Error::Refused(refusal)) => refusal.into(),
            Outcome::NotAdmitted(scope::Error::Failed(failure)) => failure.into(),
            Outcome::NotAdmitted(error) => error.into(),
            Outcome::NotReady(error) => error.into(),
        };
        Self::Failed { error: Some(error) }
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
                    let (outcome, mut inner, call) = ready!(waiting.poll(cx));
                    state.set(State::answered(outcome, &mut inner, call));
                }
                Projected::Running { future, admitted } => {
                    if let Some(cause) = admitted.permit.as_ref().and_then(|p| p.poll_stop(cx)) {
                        admitted.due = Due::Never;
                        state.set(State::Failed { error: Some(cause.into()) });
                        continue;
                    }
                    let result = ready!(within(&mut admitted.permit, || future.poll(cx)))
                        .map_err(Into::into);
                    if let Some(permit) = admitted.permit.take()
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
