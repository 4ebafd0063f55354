//! What a watched gate does around its lock: it reads the clock, and reports what happened.

use std::{
    task::Waker,
    time::{Duration, Instant},
};

use super::{Engine, State};
use crate::{
    Holder, Outcome,
    machine::{Answer, Claim},
    util::sync::{MutexGuard, lock},
    watch::Event,
};

impl Engine {
    /// The time for the records, if there are any.
    #[inline(always)]
    pub(crate) fn watch_time(&self) -> Option<Instant> {
        self.watch.as_ref().map(|_| self.config.clock.now())
    }

    #[inline]
    #[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
    pub(crate) fn report(&self, event: Event) {
        #[cfg(feature = "tracing")]
        if self.config.wanted.tracing {
            crate::util::contain(|| crate::watch::tracing::emit(self.config.label(), event));
        }
    }

    pub(crate) fn report_wait(&self, length: Duration, answer: Answer) {
        if answer.map_or_else(|refusal| refusal.queued(), Claim::queued) {
            self.report(Event::Waited { length, admitted: answer.is_ok() });
        }
        if let Err(refusal) = answer {
            self.report(Event::Refused(refusal));
        }
    }

    /// Tells an adaptive gate how a permit's work went.
    #[inline(never)]
    pub(crate) fn record(&self, claim: Claim, outcome: Outcome) {
        let now = self.config.clock.now();
        let event = self.with(|State { machine, adaptive, records, .. }| {
            adaptive.as_mut()?.record(claim, outcome, machine, records.as_mut()?, now)
        });
        if let Some(event) = event {
            self.report(event);
        }
    }

    pub(crate) fn holders(&self) -> Vec<Holder> {
        if !self.config.wanted.holders {
            return Vec::new();
        }
        let now = self.config.clock.now();
        let state = lock(&self.state);
        state.records.as_ref().map_or_else(Vec::new, |records| records.holders(&state.machine, now))
    }

    /// Ends a visit to a watched gate. It is never inlined, so that other gates carry nothing out
    /// for it.
    #[inline(never)]
    pub(super) fn finish_watched(&self, mut state: MutexGuard<'_, State>) {
        if let State { machine, records: Some(records), .. } = &mut *state {
            machine.drain_grant_log(|granted| records.granted(granted, self.config.clock.now()));
        }
        #[cfg(feature = "metrics")]
        if let Some(metrics) = self.watch.as_ref().and_then(|watch| watch.metrics.as_ref()) {
            let stats = state.machine.stats();
            let changes = state.records.as_mut().and_then(|records| records.take_changes(stats));
            let State { machine, records, .. } = &mut *state;
            let rates = records.as_mut().and_then(|records| records.take_rates(machine));
            self.leave(state).finish(Waker::wake);
            let limit = || lock(&self.state).machine.stats().limit;
            if let Some(changes) = changes {
                changes.publish(metrics, limit);
            }
            if let Some([old, new]) = rates {
                metrics.report_rates(&old, &new);
            }
            return;
        }
        self.leave(state).finish(Waker::wake);
    }
}
