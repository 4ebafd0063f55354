//! A request between its admission and its response's head.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::response::Parts;

use super::{Ending, SharedPermit, layer::Settings};
use crate::policy::now;

/// A deadline that is nearer than this says more about the caller than about the server.
const SHORTEST: Duration = Duration::from_millis(100);

pub(super) struct Admitted<K> {
    /// `None` once its outcome has been recorded.
    permit: Option<SharedPermit>,
    settings: Arc<Settings<K>>,
    /// From when a drop is a timeout.
    due: Option<Instant>,
}

impl<K> Admitted<K> {
    #[inline]
    pub(super) fn new(
        permit: SharedPermit,
        settings: &Arc<Settings<K>>,
        deadline: Option<Instant>,
    ) -> Self {
        // The caller's timer began before ours, so it may hang up a little early.
        let due = deadline.and_then(|deadline| {
            let left = deadline.saturating_duration_since(now());
            (left >= SHORTEST).then(|| deadline - left / 10)
        });
        Self { permit: Some(permit), settings: Arc::clone(settings), due }
    }

    /// Records the outcome, and returns the permit.
    #[inline]
    pub(super) fn end(&mut self, head: Option<&Parts>, timed_out: bool) -> Option<SharedPermit> {
        let (permit, Settings { classify, grpc, .. }) = (self.permit.take()?, &*self.settings);
        if let Some(outcome) = classify(&Ending { head, timed_out, grpc: *grpc }) {
            permit.record(outcome);
        }
        Some(permit)
    }
}

impl<K> Drop for Admitted<K> {
    fn drop(&mut self) {
        let is_due = self.permit.is_some() && self.due.is_some_and(|due| due <= now());
        if is_due && !std::thread::panicking() {
            self.end(None, true);
        }
    }
}
