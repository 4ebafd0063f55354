//! What a request and a permit carry for [`AnyGate::metrics`](crate::AnyGate::metrics).

use std::{sync::Arc, time::Instant};

use crate::{
    Clock,
    watch::series::{Level, Series, Timing, Total},
};

/// The series of each metered gate that a request is inside of.
pub(super) struct Meters {
    pub(super) series: Arc<Series>,
    pub(super) outer: Option<Arc<Meters>>,
}

impl Meters {
    pub(super) fn count_fallback(&self) {
        self.series.report(|report| report.count(Total::Fallbacks, 1));
        if let Some(outer) = &self.outer {
            outer.count_fallback();
        }
    }
}

/// A permit that counts as in use.
pub(super) struct Hold {
    pub(super) series: Arc<Series>,
    pub(super) weight: usize,
    pub(super) since: Instant,
    pub(super) clock: Clock,
}

impl Hold {
    pub(super) fn end(self, was_lost: bool) {
        self.series.report(|report| {
            report.shift(Level::InUse, self.weight, 0);
            report.count(Total::LostLeases, was_lost.into());
            report.time(Timing::Hold, self.clock.now().saturating_duration_since(self.since));
        });
    }
}
