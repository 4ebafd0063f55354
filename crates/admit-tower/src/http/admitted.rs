//! A request between its admission and its response's head.

use std::{any::Any, sync::Arc, task::Context};

use admit::Outcome;
use bytes::Bytes;

use http::{Extensions, Response, response::Parts};

use super::{Ending, settings::Settings};
use crate::{
    SharedPermit,
    classify::{DynError, outcome_of_error},
    timing::{Due, Timing},
    waiting::Admission,
};

pub(super) struct Admitted<K> {
    /// `None` if the request bypassed the gate, and once the response's body has it.
    pub(super) permit: Option<SharedPermit>,
    /// If its outcome is yet to be classified: how, and from when a drop is a timeout.
    unclassified: Option<(Arc<Settings<K>>, Due)>,
}

impl<K> Admitted<K> {
    #[inline]
    pub(super) fn new(
        admission: Option<Admission>,
        settings: &Arc<Settings<K>>,
        timing: Timing,
    ) -> Self {
        let is_wanted =
            |admission: &Admission| admission.wants_outcome || settings.classify.is_some();
        let unclassified =
            admission.as_ref().is_some_and(is_wanted).then(|| (Arc::clone(settings), timing.due()));
        Self { permit: admission.map(|admission| admission.permit), unclassified }
    }

    /// Lets the handler and inner layers find the permit.
    #[inline(always)]
    pub(super) fn offer_to(&self, extensions: &mut Extensions) {
        if let Some(permit) = &self.permit {
            extensions.insert(permit.clone());
        }
    }

    /// The response with which the request must end now, because its lease is lost.
    #[inline]
    pub(super) fn poll_stop(&mut self, cx: &mut Context<'_>) -> Option<Response<Bytes>> {
        let cause = self.permit.as_ref()?.poll_stop(cx)?;
        // Every permit that may be a lease wants an outcome, so the settings are here.
        self.unclassified.take().map(|(settings, _)| settings.fail(cause))
    }

    /// Records the outcome of the inner service's result.
    #[inline]
    pub(super) fn end<B, E: Any>(
        &mut self,
        result: Result<Response<B>, E>,
    ) -> Result<Response<B>, E> {
        let Some(&(_, due)) = self.unclassified.as_ref() else { return result };
        let result = result.map(Response::into_parts);
        match &result {
            Ok((head, _)) => self.classify(Some(head), None),
            Err(error) => match (error as &dyn Any).downcast_ref::<Box<DynError>>() {
                Some(error) => self.classify(None, outcome_of_error(&**error)),
                // An error of another type cannot be read, so it is judged by when it came.
                None => self.classify(None, due.outcome()),
            },
        }
        result.map(|(head, body)| Response::from_parts(head, body))
    }

    fn classify(&mut self, head: Option<&Parts>, without_head: Option<Outcome>) {
        let (Some((settings, _)), Some(permit)) = (self.unclassified.take(), &self.permit) else {
            return;
        };
        let ending = Ending { head, without_head, grpc: settings.grpc };
        let outcome = match &settings.classify {
            Some(classify) => classify(&ending),
            None => ending.default_outcome(),
        };
        if let Some(outcome) = outcome {
            permit.record(outcome);
        }
    }
}

impl<K> Drop for Admitted<K> {
    #[inline]
    fn drop(&mut self) {
        if let Some(outcome) = self.unclassified.as_ref().and_then(|&(_, due)| due.outcome()) {
            self.classify(None, Some(outcome));
        }
    }
}
