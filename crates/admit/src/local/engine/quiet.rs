//! An admission and a release on a watched gate without keys, while nobody waits.
//!
//! They decide nothing that the general path would not. Since they know what has changed, they
//! report it without comparing two readings of the stats.

use std::sync::atomic::Ordering::Relaxed;

use super::{Engine, State};
use crate::{
    machine::{Claim, SOLE_LANE},
    util::sync::lock,
    watch::{Origin, Step, Watch},
};

impl Engine {
    /// An error decides nothing, and hands `origin` back.
    #[inline(never)]
    pub(crate) fn admit_watched(&self, weight: usize, origin: Origin) -> Result<Claim, Origin> {
        let Some(watch) = self.watch.as_ref().filter(|watch| watch.has_room.load(Relaxed)) else {
            return Err(origin);
        };
        let now = self.config.clock.now();
        let mut state = lock(&self.state);
        let State { machine, records: Some(records), .. } = &mut *state else { return Err(origin) };
        if !machine.admit_if_quiet(weight) {
            return Err(origin);
        }
        let mut claim = Claim::new(weight, SOLE_LANE, false);
        records.hold_from(&mut claim, origin, now);
        let in_use = records.publish_early(machine.in_use(), 1);
        watch.note_room(machine);
        drop(state);
        self.report_step(watch, Step::Admitted { now }, in_use);
        Ok(claim)
    }

    #[inline(never)]
    pub(super) fn release_watched(&self, watch: &Watch, claim: Claim) {
        // Only the metrics ask how long a permit was held.
        let now = self.config.wanted.metrics.then(|| self.config.clock.now());
        let mut state = lock(&self.state);
        match &mut *state {
            State { machine, records: Some(records), keys: None, .. } if machine.is_quiet() => {
                machine.begin_release(claim.weight);
                let since = records.forget(claim);
                let in_use = records.publish_early(machine.in_use(), 0);
                watch.note_room(machine);
                drop(state);
                if let Some(now) = now {
                    self.report_step(watch, Step::Released { since, now }, in_use);
                }
            }
            _ => {
                self.catch_up(&mut state);
                state.release(claim, now);
                self.finish(state);
            }
        }
    }

    #[inline(always)]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    fn report_step(&self, watch: &Watch, step: Step, in_use: [usize; 2]) {
        #[cfg(feature = "metrics")]
        if let Some(series) = &watch.metrics {
            step.publish(series, in_use, || lock(&self.state).machine.stats().limit);
        }
    }
}
