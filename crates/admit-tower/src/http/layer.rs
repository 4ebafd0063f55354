//! The HTTP and gRPC layers, and their settings.

use std::{fmt, sync::Arc, time::Duration};

use admit::{Gate, Key, Outcome, Refusal};
use bytes::Bytes;
use http::{Response, request::Parts};
use tower_layer::Layer;

use super::{Ending, HttpService, grpc, refusal::Responder};
use crate::policy::{Policy, options};

type Classifier = dyn Fn(&Ending<'_>) -> Option<Outcome> + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings<K> {
    pub(super) policy: Policy<Parts, K>,
    pub(super) responder: Responder,
    pub(super) classify: Arc<Classifier>,
    pub(super) grpc: bool,
}

impl<K> Settings<K> {
    fn new(policy: Policy<Parts, K>, responder: Responder) -> Arc<Self> {
        let grpc = matches!(responder, Responder::Grpc);
        let classify: Arc<Classifier> = Arc::new(|ending| ending.default_outcome());
        Arc::new(Self { policy, responder, classify, grpc })
    }
}

/// Limits an HTTP server. It goes straight into `Router::layer`, since a refusal is a response.
///
/// | refusal | response |
/// |---|---|
/// | [`TooLarge`](admit::Reason::TooLarge) | 413, with no `Retry-After` |
/// | [by the caller's own key](Refusal::key_limited), also after a wait | 429 with `Retry-After` |
/// | any other | 503 with `Retry-After` |
///
/// The body is one fixed sentence, with nothing from the request, and the [`Refusal`] is in the
/// response's extensions. The permit is held until the
/// response's body ends, fails or is dropped, and for as long as the handler keeps a
/// [`SharedPermit`](crate::SharedPermit).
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
    /// Makes a layer on a gate with keys. `key` chooses each request's.
    pub fn keyed(gate: Gate<K>, key: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
        let responder = Responder::Http { retry_after: Duration::from_secs(1) };
        Self(Settings::new(Policy::new(gate, Arc::new(key)), responder))
    }

    /// The `Retry-After` of the built-in responses, rounded up to whole seconds. The default is 1 s.
    pub fn retry_after(mut self, after: Duration) -> Self {
        if let Responder::Http { retry_after } = &mut Arc::make_mut(&mut self.0).responder {
            *retry_after = after;
        }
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
/// | any other | `UNAVAILABLE` |
///
/// ```
/// use std::time::Duration;
///
/// let layer = admit_tower::GrpcLayer::new(admit::Gate::new(100))
///     .min_remaining(Duration::from_millis(50))
///     .bypass(|head| head.uri.path().starts_with("/grpc.health.v1.Health/"));
/// let server = tonic::transport::Server::builder().layer(layer);
/// ```
#[derive(Clone)]
#[must_use = "a layer limits nothing until it is applied to a service"]
pub struct GrpcLayer<K = ()>(Arc<Settings<K>>);

impl<K: Key> GrpcLayer<K> {
    /// Makes a layer on a gate with keys. `key` chooses each request's.
    pub fn keyed(gate: Gate<K>, key: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
        let policy = Policy::new(gate, Arc::new(key));
        Self(Settings::new(policy, Responder::Grpc)).deadline(grpc::deadline)
    }
}

macro_rules! http_layer {
    ($layer:ident) => {
        impl $layer {
            /// Makes a layer on a gate without keys.
            pub fn new(gate: Gate) -> Self {
                Self::keyed(gate, |_| ())
            }
        }

        impl<K: Key> $layer<K> {
            options!(Parts);

            /// Answers refusals with your own response.
            pub fn on_refusal<B: Into<Bytes>>(
                mut self,
                respond: impl Fn(Refusal, &Parts) -> Response<B> + Send + Sync + 'static,
            ) -> Self {
                let respond = move |refusal, head: &Parts| respond(refusal, head).map(Into::into);
                Arc::make_mut(&mut self.0).responder = Responder::Custom(Arc::new(respond));
                self
            }

            /// Chooses what an adaptive gate [records](admit::Permit::record) at each response's head,
            /// in place of [`Ending::default_outcome`].
            pub fn classify(
                mut self,
                classify: impl Fn(&Ending<'_>) -> Option<Outcome> + Send + Sync + 'static,
            ) -> Self {
                Arc::make_mut(&mut self.0).classify = Arc::new(classify);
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

http_layer!(HttpLayer);
http_layer!(GrpcLayer);
