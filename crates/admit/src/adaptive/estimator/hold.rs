//! Keeping the limit near the knee, in small steps.

use super::{
    AIM, BURSTS, CROWDS, Estimator, ROOMY, SPARE_REQUESTS, STRAY, baseline::Proof, probe::Kind,
};
use crate::adaptive::reading::{JUMP, Reading};

/// The largest step up, and the same soon after overloads.
const STEP: f64 = 1.15;
const WARY_STEP: f64 = 1.015;
/// The step up with room to spare, where a shared queue forbids a climb: every gate may take it at
/// once.
const SHARED_STEP: f64 = 1.4;
/// After so many readings with room to spare, the knee has moved.
pub(super) const ROOMY_READINGS: u32 = 2;
/// With nobody kept out, the baseline moves this share of the way to each reading.
const FOLLOW: f64 = 1.0 / 8.0;
/// A gate with few requests in progress varies more, and needs a longer queue to keep its share of
/// the workers busy. For k of them it aims at `SMALL_AIM.0 + SMALL_AIM.1 / sqrt(k)` at least.
const SMALL_AIM: (f64, f64) = (1.1, 0.9);

impl Estimator {
    pub(super) fn hold(&mut self, reading: Reading) -> f64 {
        self.overloads.note_calm(&reading);
        if self.lower_baseline(&reading) && reading.pressure > CROWDS {
            return self.begin_probe(reading, Kind::Own);
        }
        let (ratio, aim, is_shared) = (
            reading.latency / self.baseline.latency,
            self.aim(&reading),
            self.baseline.is_shared(),
        );
        let may_grow = !self.limit.is_at_bound() && !self.overloads.are_recent();
        // A small gate aims higher, so it has room at a higher latency. Not so on a shared backend,
        // where many small gates that grow at once would make a long queue.
        let (roomy, pressed) =
            if is_shared { (ROOMY, CROWDS) } else { (AIM.min(ROOMY * aim / AIM), BURSTS) };
        let is_roomy = ratio < roomy && reading.pressure > pressed;
        self.roomy = if may_grow && is_roomy { self.roomy + 1 } else { 0 };
        let has_room = self.roomy >= ROOMY_READINGS;
        if has_room && !is_shared {
            return self.climb(reading, None);
        }
        let has_jumped = reading.pressure > 0.0 && ratio > aim * JUMP;
        if self.doubts(has_jumped) {
            return self.limit.units;
        } else if has_jumped {
            return self.begin_probe(reading, Kind::Own);
        }

        let mut units = self.limit.units;
        if reading.pressure == 0.0 {
            // The limit is not what sets the latency, unless other gates' limits are.
            if !is_shared {
                self.baseline.latency += FOLLOW * (reading.latency - self.baseline.latency);
            }
            if !is_shared || ratio < aim {
                return units;
            }
            units = units.min(reading.peak);
        }
        let most = if self.overloads.are_recent() { WARY_STEP } else { STEP };
        let mut wanted =
            units * if has_room { SHARED_STEP } else { (aim / ratio).sqrt().min(most) };
        if self.baseline.is_unproven() {
            wanted = wanted.min(self.anchor);
        } else if has_room {
            self.anchor = self.anchor.max(units);
        }
        // A gate that cut further by itself would only leave its share to the others.
        wanted.max(units.min(STRAY * self.anchor))
    }

    /// Whether a rough reading already shows which way to step.
    pub(super) fn is_far_from_aim(&self, reading: &Reading) -> bool {
        let (ratio, doubt) = (reading.latency / self.baseline.latency, reading.doubt());
        (reading.pressure > BURSTS && ratio * doubt < AIM && !self.overloads.are_recent())
            || (reading.pressure > 0.0 && ratio > AIM * JUMP * doubt)
    }

    /// No limit makes work faster than its baseline. Returns whether a shared one was far too high.
    fn lower_baseline(&mut self, reading: &Reading) -> bool {
        let (baseline, at_most) = (&mut self.baseline, reading.at_most());
        let was_wrong = baseline.is_shared() && baseline.latency > JUMP * at_most;
        baseline.latency = baseline.latency.min(at_most);
        if was_wrong {
            baseline.proof = Proof::None;
            baseline.under_queue = baseline.under_queue.map(|proven| proven.min(at_most));
        }
        was_wrong
    }

    /// The latency to aim for, as a multiple of the baseline.
    pub(super) fn aim(&self, reading: &Reading) -> f64 {
        let requests =
            (reading.active() / reading.weight * self.baseline.latency / reading.latency).max(1.0);
        (AIM + SPARE_REQUESTS / requests).max(SMALL_AIM.0 + SMALL_AIM.1 / requests.sqrt())
    }
}
