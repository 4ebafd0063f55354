//! The latency of work that meets no queue, and how sure of it the gate is.

use super::SAME;

/// The standard errors within which a latency is taken for the known baseline.
const KNOWN_ERRORS: f64 = 2.5;

/// Where the baseline came from.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Proof {
    /// It is only a recent latency.
    None,
    /// A probe found it, but other gates' queue may be in it.
    Partial,
    /// A joint probe found it, or one in which latency answered fully to this gate's own cuts.
    Full,
}

pub(super) struct Baseline {
    /// In seconds.
    pub(super) latency: f64,
    pub(super) proof: Proof,
    /// The baseline as of the last probe that showed a queue, which other gates may be feeding.
    /// While there is one, a latency that does not answer to this gate's limit may still be
    /// queueing.
    pub(super) under_queue: Option<f64>,
}

impl Default for Baseline {
    fn default() -> Self {
        Self { latency: f64::INFINITY, proof: Proof::None, under_queue: None }
    }
}

impl Baseline {
    pub(super) fn is_verified(&self) -> bool {
        self.proof > Proof::None
    }

    pub(super) fn is_shared(&self) -> bool {
        self.under_queue.is_some()
    }

    /// Whether it has risen since then without a joint probe, and so may include the others' queue.
    pub(super) fn is_unproven(&self) -> bool {
        self.under_queue.is_some_and(|proven| self.latency > SAME * proven)
    }

    pub(super) fn is_near(&self, latency: f64, error: f64) -> bool {
        let doubt = SAME.max(1.0 + KNOWN_ERRORS * error);
        (doubt.recip()..doubt).contains(&(latency / self.latency))
    }
}
