//! The names, labels and descriptions of the series. Dashboards depend on them, so none may change.

use metrics::{Key, Label, Recorder, Unit};

use crate::{Reason, vocabulary::FailureKind};

/// What reports the series.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Gate,
    /// It can also fail, fall back and lose a lease.
    AnyGate {
        knows_limit: bool,
    },
}

/// A counter.
#[derive(Clone, Copy)]
pub(crate) enum Total {
    Admitted,
    Queued,
    Cancelled,
    Fallbacks,
    LostLeases,
    Refused(Reason),
    Failures(FailureKind),
}

/// A gauge.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    Limit,
    InUse,
    Waiting,
}

/// A histogram.
#[derive(Clone, Copy)]
pub(crate) enum Timing {
    Wait,
    Hold,
}

/// A name, and its description.
type Text = (&'static str, &'static str);

fn key((name, _): Text, gate: &str, label: Option<(&'static str, &'static str)>) -> Key {
    let label = label.map(|(name, value)| Label::from_static_parts(name, value));
    Key::from_parts(
        name,
        Vec::from_iter([Label::new("gate", gate.to_owned())].into_iter().chain(label)),
    )
}

impl Source {
    pub(super) fn totals(self) -> Vec<Total> {
        let mut totals = vec![Total::Admitted, Total::Queued, Total::Cancelled];
        totals.extend(Reason::ALL.iter().copied().map(Total::Refused));
        if self != Self::Gate {
            totals.extend([Total::Fallbacks, Total::LostLeases]);
            totals.extend(FailureKind::ALL.map(Total::Failures));
        }
        totals
    }

    pub(super) fn describe(self, recorder: &dyn Recorder) {
        for (name, text) in self.totals().into_iter().map(Total::text) {
            recorder.describe_counter(name.into(), None, text.into());
        }
        for (name, text) in Level::ALL.map(Level::text) {
            recorder.describe_gauge(name.into(), None, text.into());
        }
        for (name, text) in Timing::ALL.map(Timing::text) {
            recorder.describe_histogram(name.into(), Some(Unit::Seconds), text.into());
        }
    }
}

impl Total {
    const UNLABELLED: usize = 5;
    pub(super) const COUNT: usize = Self::UNLABELLED + Reason::ALL.len() + FailureKind::ALL.len();

    pub(super) fn index(self) -> usize {
        match self {
            Self::Admitted => 0,
            Self::Queued => 1,
            Self::Cancelled => 2,
            Self::Fallbacks => 3,
            Self::LostLeases => 4,
            Self::Refused(reason) => Self::UNLABELLED + reason as usize,
            Self::Failures(kind) => Self::UNLABELLED + Reason::ALL.len() + kind as usize,
        }
    }

    fn text(self) -> Text {
        match self {
            Self::Admitted => ("admit_admitted_total", "Permits handed out."),
            Self::Queued => ("admit_queued_total", "Requests that had to wait."),
            Self::Cancelled => ("admit_cancelled_total", "Requests dropped before their answer."),
            Self::Fallbacks => ("admit_fallbacks_total", "Requests sent to a fallback gate."),
            Self::LostLeases => ("admit_lost_leases_total", "Permits whose lease was lost."),
            Self::Refused(_) => ("admit_refused_total", "Refusals, by reason."),
            Self::Failures(_) => ("admit_failures_total", "Requests that failed, by kind."),
        }
    }

    pub(super) fn key(self, gate: &str) -> Key {
        let label = match self {
            Self::Refused(reason) => Some(("reason", reason.as_str())),
            Self::Failures(kind) => Some(("kind", kind.as_str())),
            _ => None,
        };
        key(self.text(), gate, label)
    }
}

impl Level {
    pub(super) const ALL: [Self; 3] = [Self::Limit, Self::InUse, Self::Waiting];

    fn text(self) -> Text {
        match self {
            Self::Limit => ("admit_limit", "The limit in force."),
            Self::InUse => ("admit_in_use", "Units held by permits and uncollected grants."),
            Self::Waiting => ("admit_waiting", "Requests in the queue."),
        }
    }

    pub(super) fn key(self, gate: &str) -> Key {
        key(self.text(), gate, None)
    }
}

impl Timing {
    pub(super) const ALL: [Self; 2] = [Self::Wait, Self::Hold];

    fn text(self) -> Text {
        match self {
            Self::Wait => ("admit_wait_seconds", "Time spent in the queue."),
            Self::Hold => ("admit_hold_seconds", "Time from admission to release."),
        }
    }

    pub(super) fn key(self, gate: &str) -> Key {
        key(self.text(), gate, None)
    }
}
