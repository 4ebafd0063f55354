//! What a plain service's result says of its load, for an adaptive gate.

use std::{error::Error, io};

use admit::Outcome;

pub(crate) type Failure = dyn Error + Send + Sync + 'static;

/// Unnameable, since a closure is the way to make one.
pub trait Classify<Response>: Clone {
    fn classify(&self, result: Result<&Response, &Failure>) -> Option<Outcome>;
}

/// The default.
impl<Response> Classify<Response> for () {
    fn classify(&self, result: Result<&Response, &Failure>) -> Option<Outcome> {
        let Err(error) = result else { return Some(Outcome::Success) };
        let mut causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
        causes.any(is_overload).then_some(Outcome::Overload)
    }
}

impl<Response, F> Classify<Response> for F
where
    F: Fn(Result<&Response, &Failure>) -> Option<Outcome> + Clone,
{
    fn classify(&self, result: Result<&Response, &Failure>) -> Option<Outcome> {
        self(result)
    }
}

fn is_overload(error: &(dyn Error + 'static)) -> bool {
    error.is::<tower::timeout::error::Elapsed>()
        || error.is::<tower::load_shed::error::Overloaded>()
        || error.is::<tokio::time::error::Elapsed>()
        || error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::TimedOut)
}
