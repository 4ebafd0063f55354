//! When a request that is dropped from outside has timed out, as far as a layer can tell.

use std::time::{Duration, Instant};

use admit::Outcome;

/// A deadline that is nearer than this says more about the caller than about the server.
const SHORTEST: Duration = Duration::from_millis(100);

/// The time as a gate with the default clock sees it.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// The times at which something outside the layer will give a request up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timing {
    pub(crate) deadline: Option<Instant>,
    /// Shortly before the layer's outer timeout ends.
    outer: Option<Instant>,
}

impl Timing {
    #[inline]
    pub(crate) fn on_arrival(deadline: Option<Instant>, outer_timeout: Option<Duration>) -> Self {
        Self { deadline, outer: outer_timeout.and_then(|left| now().checked_add(early(left))) }
    }

    /// How to judge the drop of a request that is admitted now.
    pub(crate) fn due(self) -> Due {
        if self.deadline.is_none() && self.outer.is_none() {
            return Due::Unknown;
        }
        let of_deadline = self.deadline.and_then(|deadline| {
            let (now, left) = (now(), deadline.saturating_duration_since(now()));
            (left >= SHORTEST).then(|| now + early(left))
        });
        of_deadline.into_iter().chain(self.outer).min().map_or(Due::Never, Due::At)
    }
}

/// The outer timer began before ours, so it may fire a little early.
fn early(left: Duration) -> Duration {
    left - left / 10
}

/// From when the drop of a request is a timeout.
#[derive(Clone, Copy)]
pub(crate) enum Due {
    At(Instant),
    Never,
    /// The layer knows of no timeout, but one outside it may still drop the request.
    Unknown,
}

impl Due {
    /// What it means if the request is given up now. A panic means nothing.
    pub(crate) fn outcome(self) -> Option<Outcome> {
        match self {
            _ if std::thread::panicking() => None,
            Self::At(due) if due <= now() => Some(Outcome::Overload),
            Self::At(_) | Self::Never => None,
            Self::Unknown => Some(Outcome::Abandoned),
        }
    }
}
