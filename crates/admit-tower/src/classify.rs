//! What a plain service's result says of its load, for an adaptive gate.

use std::{error::Error, io};

use admit::Outcome;

pub(crate) type DynError = dyn Error + Send + Sync + 'static;

/// Says what a [`GateLayer`](crate::GateLayer) records for each result.
///
/// It is implemented by `()`, which is the default, and by the closures that
/// [`classify`](crate::GateLayer::classify) takes. Name it to write code that is generic over a
/// layer:
///
/// ```
/// use admit_tower::{Classify, GateLayer, GateService};
/// use tower::{Layer, Service};
///
/// fn limit<S, C>(service: S, layer: &GateLayer<String, (), C>) -> GateService<S, String, (), C>
/// where
///     S: Service<String>,
///     C: Classify<S::Response>,
/// {
///     layer.layer(service)
/// }
/// ```
pub trait Classify<Response>: Clone {
    /// The outcome to record, or `None` if the result says nothing of the service's load.
    fn classify(&self, result: Result<&Response, &DynError>) -> Option<Outcome>;
}

/// The default.
impl<Response> Classify<Response> for () {
    fn classify(&self, result: Result<&Response, &DynError>) -> Option<Outcome> {
        let Err(error) = result else { return Some(Outcome::Success) };
        outcome_of_error(error)
    }
}

impl<Response, F> Classify<Response> for F
where
    F: Fn(Result<&Response, &DynError>) -> Option<Outcome> + Clone,
{
    fn classify(&self, result: Result<&Response, &DynError>) -> Option<Outcome> {
        self(result)
    }
}

/// The message with which tonic reports its timeouts, under the status `CANCELLED`.
pub(crate) const TONIC_TIMEOUT: &str = "Timeout expired";

pub(crate) fn outcome_of_error(error: &DynError) -> Option<Outcome> {
    let mut causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    causes.any(is_overload).then_some(Outcome::Overload)
}

fn is_overload(error: &(dyn Error + 'static)) -> bool {
    // A gate's refusal that has become an `io::Error` is about that gate.
    let is_timeout = |error: &io::Error| {
        error.kind() == io::ErrorKind::TimedOut
            && !error.get_ref().is_some_and(|e| e.is::<admit::Refusal>())
    };
    error.is::<tower::timeout::error::Elapsed>()
        || error.is::<tower::load_shed::error::Overloaded>()
        || error.is::<tokio::time::error::Elapsed>()
        || error.downcast_ref::<io::Error>().is_some_and(is_timeout)
        // By its text, since naming its type would tie this crate to one version of tonic.
        || error.to_string().contains(TONIC_TIMEOUT)
}
