//! What the HTTP and gRPC layers share with their services.

use std::{sync::Arc, time::Duration};

use admit::{
    Outcome, Reason, Refusal,
    http::Rejection,
    scope::{Error, Failure},
};
use bytes::Bytes;
use http::{Response, request::Parts};

use super::{Ending, grpc, plain_text};
use crate::policy::Policy;

type Classifier = dyn Fn(&Ending<'_>) -> Option<Outcome> + Send + Sync;
type Responder = dyn Fn(Refusal, &Parts) -> Response<Bytes> + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings<K> {
    pub(super) policy: Policy<Parts, K>,
    pub(super) grpc: bool,
    pub(super) retry_after: Duration,
    pub(super) on_refusal: Option<Arc<Responder>>,
    pub(super) classify: Option<Arc<Classifier>>,
}

impl<K> Settings<K> {
    pub(super) fn new(mut policy: Policy<Parts, K>, grpc: bool) -> Arc<Self> {
        if grpc {
            policy.deadline = Some(Arc::new(grpc::deadline));
        }
        let retry_after = admit::http::RETRY_AFTER;
        Arc::new(Self { policy, grpc, retry_after, on_refusal: None, classify: None })
    }

    /// The response to a request that got no permit. `deadline_first` says whether its deadline
    /// came before the layer's timeout.
    pub(super) fn reject(
        &self,
        error: Error,
        head: &Parts,
        deadline_first: bool,
    ) -> Response<Bytes> {
        let is_past_deadline = |refusal: Refusal| match refusal.reason() {
            Reason::TimedOut => deadline_first,
            reason => reason == Reason::NoTime,
        };
        let mut response = match (error.refusal(), &self.on_refusal) {
            (Some(refusal), Some(respond)) => respond(refusal, head),
            (Some(refusal), _) if self.grpc && is_past_deadline(refusal) => {
                grpc::past_deadline(refusal.retry_after())
            }
            (refusal, _) => {
                self.respond(Rejection::of(&error), refusal.and_then(|it| it.retry_after()))
            }
        };
        match error {
            Error::Refused(refusal) => _ = response.extensions_mut().insert(refusal),
            Error::Failed(failure) => _ = response.extensions_mut().insert(failure),
            _ => {}
        }
        response
    }

    /// The response to a request that lost its lease.
    pub(super) fn fail(&self, cause: Failure) -> Response<Bytes> {
        let mut response = self.respond(Rejection::Interrupted, None);
        response.extensions_mut().insert(cause);
        response
    }

    /// `retry_after` is what the gate knows, which goes before the layer's own guess.
    fn respond(&self, rejection: Rejection, retry_after: Option<Duration>) -> Response<Bytes> {
        match self.grpc {
            true => grpc::respond(rejection, retry_after),
            false => plain_text::respond(rejection, retry_after.unwrap_or(self.retry_after)),
        }
    }
}
