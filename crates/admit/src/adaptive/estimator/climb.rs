//! Raising the limit quickly, while no knee is known.

use super::{BURSTS, CROWDS, Estimator, Phase, baseline::Proof, probe::Kind};
use crate::adaptive::reading::{EXACT, JUMP, Precision, ROUGH, Reading};

/// The factor by which the limit grows, for each share of pressed samples that is exceeded.
const STEPS: [(f64, f64); 3] = [(CROWDS, 2.0), (BURSTS, 1.4), (0.0, 1.15)];
/// Above this share of the limit, a slow rise in latency may be a queue.
const NEAR_LIMIT: f64 = 0.6;
/// A reading of so many samples is sure enough to be kept, so that such a rise comes to look like a
/// jump.
const SETTLED_SAMPLES: f64 = 400.0;
/// A jump with few kept out may be a run of slow requests, which many samples tell apart.
const FOR_A_JUMP: Precision = Precision { most: 600.0, ..EXACT };
/// With few kept out, there is no hurry, but also little at stake.
const FOR_BURSTS: Precision = Precision { most: 150.0, ..EXACT };
/// With many kept out and no sign of a jump, each further sample costs refusals.
const FOR_CROWDS: Precision = Precision { most: 50.0, ..ROUGH };

pub(super) fn precision(reading: &Reading, last: Option<&Reading>) -> Precision {
    match last {
        Some(last) if reading.pressure < CROWDS && reading.is_slower_than(last) => FOR_A_JUMP,
        _ if reading.pressure <= BURSTS => FOR_BURSTS,
        Some(last) if reading.latency >= JUMP * last.latency => ROUGH,
        _ if reading.pressure > CROWDS => FOR_CROWDS,
        _ => ROUGH,
    }
}

impl Estimator {
    pub(super) fn climb(&mut self, reading: Reading, last: Option<Reading>) -> f64 {
        let has_jumped =
            reading.pressure > 0.0 && last.is_some_and(|last| reading.is_slower_than(&last));
        if self.doubts(has_jumped) {
            return self.limit.units;
        }
        // A step may let in all of a fixed set of clients, and gain nothing by it.
        let was_in_vain = reading.pressure == 0.0
            && last.is_some_and(|last| last.pressure > CROWDS && reading.only_queues(&last));
        let is_stopped = self.limit.is_at_bound() && reading.pressure > BURSTS;
        if has_jumped || was_in_vain || (is_stopped && !self.baseline.is_verified()) {
            return self.begin_probe(reading, Kind::Own);
        }
        if is_stopped {
            (self.phase, self.anchor) = (Phase::Hold, self.limit.units);
            return self.limit.units;
        }
        let last = match last {
            _ if reading.pressure > CROWDS => Some(reading),
            // The very first samples are of the quickest requests.
            None => Some(reading).filter(|_| self.baseline.latency.is_finite()),
            Some(last)
                if reading.in_use > NEAR_LIMIT * self.limit.units
                    && last.count > SETTLED_SAMPLES =>
            {
                Some(last)
            }
            Some(last) => Some(last.toward(&reading)),
        };
        (self.phase, self.roomy) = (Phase::Climb(last), 0);
        (self.baseline.latency, self.baseline.proof) =
            (last.unwrap_or(reading).latency, Proof::None);
        let step = STEPS.into_iter().find(|&(above, _)| reading.pressure > above);
        self.limit.units * step.map_or(1.0, |(_, step)| step)
    }
}
