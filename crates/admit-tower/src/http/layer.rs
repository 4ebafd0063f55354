//! The HTTP and gRPC layers.

use std::{fmt, sync::Arc, time::Duration};

use admit::{AnyGate, Gate, Key, Outcome, Refusal};
use bytes::Bytes;
use http::{Response, request::Parts};
use tower_layer::Layer;

use super::{Ending, HttpService, settings::Settings};
use crate::policy::{Policy, options};

/// Limits an HTTP server. It goes straight into `Router::layer`, since a refusal is a response.
///
/// | refusal | response |
/// |---|---|
/// | [`TooLarge`](admit::Reason::TooLarge) | 413, with no `Retry-After` |
/// | [by the caller's own key](Refusal::key_limited), also after a wait | 429 with `Retry-After` |
/// | `RateLimited`, which needs [`no_wait`](Self::no_wait) | 429 with `Retry-After` |
/// | [`CostMissing`](admit::Reason::CostMissing) | 500, with no `Retry-After` |
/// | any other | 503 with `Retry-After` |
///
/// So a paused gate gives 503, and a paused key 429. If the pause has an end, `Retry-After` is
/// [the time that is left](Refusal::retry_after).
///
/// A host or cluster gate can also fail. The response is then 400 if the gate cannot store the
/// request's key, and otherwise 503.
///
/// The body is one fixed sentence, with nothing from the request or the gate. The [`Refusal`] or
/// the [`Failure`](admit::scope::Failure) is in the response's extensions, for your logs.
///
/// The permit is held until the response's body ends, fails or is dropped, and for as long as the
/// handler keeps a [`SharedPermit`](crate::SharedPermit).
///
/// ```
/// use admit::{Gate, Priority};
/// use admit_tower::HttpLayer;
///
/// let gate = Gate::builder(100).per_key(10).max_waiting(1000).build()?;
/// let layer = HttpLayer::keyed(gate, |head| head.headers.get("x-tenant").cloned())
///     .weight(|head| if head.uri.path() == "/export" { 5 } else { 1 })
///     .priority(|head| if head.method == "POST" { Priority::High } else { Priority::Normal })
///     .bypass(|head| head.uri.path() == "/health");
/// let app: axum::Router = axum::Router::new().layer(layer);
/// # Ok::<(), admit::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use = "a layer limits nothing until it is applied to a service"]
pub struct HttpLayer<K = ()>(Arc<Settings<K>>);

impl<K: Key> HttpLayer<K> {
    /// The `Retry-After` of the built-in responses, rounded up to whole seconds. The default is 1
    /// s. For a rate, or a pause that has an end, the time that is left takes its place.
    pub fn retry_after(mut self, after: Duration) -> Self {
        Arc::make_mut(&mut self.0).retry_after = after;
        self
    }
}

/// Limits a gRPC server. It goes into tonic's `Server::layer`.
///
/// It is an [`HttpLayer`] that takes each deadline from `grpc-timeout`, and refuses with a status:
///
/// | refusal | status |
/// |---|---|
/// | [`TooLarge`](admit::Reason::TooLarge) | `FAILED_PRECONDITION` |
/// | [`NoTime`](admit::Reason::NoTime), or a wait that the deadline ended | `DEADLINE_EXCEEDED` |
/// | [by the caller's own key](Refusal::key_limited) | `RESOURCE_EXHAUSTED` |
/// | [`RateLimited`](admit::Reason::RateLimited) | `RESOURCE_EXHAUSTED` |
/// | [`CostMissing`](admit::Reason::CostMissing) | `INTERNAL` |
/// | any other | `UNAVAILABLE` |
///
/// For a rate, or a pause that has an end, `grpc-retry-pushback-ms` is the time that is left.
///
/// If a host or cluster gate fails, the status is `INVALID_ARGUMENT` for a key that it cannot
/// store, and otherwise `UNAVAILABLE`.
///
/// tonic applies `Server::timeout` outside every layer. If the gate is adaptive, give the same
/// value to [`outer_timeout`](Self::outer_timeout), so that the gate knows exactly which requests
/// timed out. Without it, the gate judges a dropped request by how long it ran.
///
/// ```
/// use std::time::Duration;
///
/// let timeout = Duration::from_secs(2);
/// let layer = admit_tower::GrpcLayer::new(admit::Gate::new(100))
///     .outer_timeout(timeout)
///     .min_remaining(Duration::from_millis(50))
///     .bypass(|head| head.uri.path().starts_with("/grpc.health.v1.Health/"));
/// let server = tonic::transport::Server::builder().timeout(timeout).layer(layer);
/// ```
#[derive(Clone)]
#[must_use = "a layer limits nothing until it is applied to a service"]
pub struct GrpcLayer<K = ()>(Arc<Settings<K>>);

macro_rules! http_layer {
    ($layer:ident, grpc: $grpc:literal) => {
        impl $layer {
            /// Makes a layer on a gate without keys.
            pub fn new(gate: Gate) -> Self {
                Self::keyed(gate, |_| ())
            }

            /// Makes a layer on a gate of any scope. Its requests have no key.
            pub fn any(gate: impl Into<AnyGate>) -> Self {
                Self(Settings::new(Policy::any(gate.into(), None), $grpc))
            }
        }

        impl $layer<String> {
            /// Makes a layer on a gate of any scope. `key` chooses each request's.
            pub fn any_keyed(
                gate: impl Into<AnyGate>,
                key: impl Fn(&Parts) -> String + Send + Sync + 'static,
            ) -> Self {
                Self(Settings::new(Policy::any(gate.into(), Some(Arc::new(key))), $grpc))
            }
        }

        impl<K: Key> $layer<K> {
            /// Makes a layer on a gate with keys. `key` chooses each request's.
            pub fn keyed(gate: Gate<K>, key: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
                Self(Settings::new(Policy::in_process(gate, Arc::new(key)), $grpc))
            }

            options!(Parts);

            /// Answers refusals with your own response. It is not called when the gate itself
            /// fails.
            pub fn on_refusal<B: Into<Bytes>>(
                mut self,
                respond: impl Fn(Refusal, &Parts) -> Response<B> + Send + Sync + 'static,
            ) -> Self {
                let respond = move |refusal, head: &Parts| respond(refusal, head).map(Into::into);
                Arc::make_mut(&mut self.0).on_refusal = Some(Arc::new(respond));
                self
            }

            /// Chooses what an adaptive gate [records](admit::Permit::record) at each response's
            /// head, in place of [`Ending::default_outcome`].
            pub fn classify(
                mut self,
                classify: impl Fn(&Ending<'_>) -> Option<Outcome> + Send + Sync + 'static,
            ) -> Self {
                Arc::make_mut(&mut self.0).classify = Some(Arc::new(classify));
                self
            }

            fn policy_mut(&mut self) -> &mut Policy<Parts, K> {
                &mut Arc::make_mut(&mut self.0).policy
            }
        }

        impl<S, K> Layer<S> for $layer<K> {
            type Service = HttpService<S, K>;

            fn layer(&self, inner: S) -> Self::Service {
                HttpService { inner, settings: Arc::clone(&self.0) }
            }
        }

        impl<K> fmt::Debug for $layer<K> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($layer)).field(&self.0.policy).finish()
            }
        }
    };
}

http_layer!(HttpLayer, grpc: false);
http_layer!(GrpcLayer, grpc: true);
