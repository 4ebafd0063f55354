//! The state machine that looks for the right limit. It has no lock, clock or randomness.
//!
//! Below some number of units in use, the *knee*, latency stays at its *baseline*. Above it,
//! throughput stays and latency grows in proportion. The aim is a little above the knee. Latency
//! alone cannot tell more queueing from slower work, so when in doubt this cuts the limit and
//! looks: queueing falls with the cut, and slow work does not.
//!
//! | file        | what it decides                                                    |
//! |-------------|--------------------------------------------------------------------|
//! | `climb`     | the limit while no knee is known                                   |
//! | `hold`      | the limit near the knee                                            |
//! | `probe`     | the cuts that find the baseline and the knee                       |
//! | `overloads` | what follows from timeouts and rejections                          |
//! | `joint`     | when to probe together with other gates that share the backend     |
//!
//! The constants were chosen in the simulator in `bench`. Run it after changing one.

mod baseline;
mod climb;
mod hold;
mod joint;
mod limit;
mod overload_share;
mod overloads;
mod probe;

use self::{baseline::Baseline, joint::Joint, limit::Limit, overloads::Overloads, probe::Probe};
use super::{
    reading::{EXACT, ROUGH, Reading},
    wall_clock::WallClock,
    window::{Sample, Window},
};

/// The latency to aim for, as a multiple of the baseline. Random arrivals need a short queue to
/// keep every worker busy.
const AIM: f64 = 1.27;
/// Under this multiple of the baseline there is room to spare.
const ROOMY: f64 = 1.12;
/// Above this share of pressed samples the gate is congested, and below it sees only bursts.
const BURSTS: f64 = 0.03;
/// Above this share the limit may be far too low.
const CROWDS: f64 = 0.2;
/// Only a probe may lower the limit below this share of what the last probe found.
const STRAY: f64 = 0.72;
/// Latencies, or limits, within this factor of each other count as the same.
const SAME: f64 = 1.16;
/// The requests by which every gate aims higher.
const SPARE_REQUESTS: f64 = 0.5;
/// A new gate's first samples are of its quickest requests, so the first readings are too low. By
/// so many samples, the slow requests have begun to finish too.
const FIRST_SAMPLES: f64 = 200.0;
/// Until then, a climb does not wait for a steady state if the samples account for this share of
/// the units in use. A smaller share suggests that a queue is building up.
const FIRST_EXPLAINED: f64 = 0.55;
/// The requests that it has not seen finish may be of any length, so this much of their share counts
/// as an error of the reading. More would hide a real queue.
const UNSEEN_ERROR: f64 = 0.6;

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a gate has one, and a box would allocate per probe")]
enum Phase {
    /// No knee is known, so the limit doubles while it keeps many out. With the reading to compare
    /// with.
    Climb(Option<Reading>),
    /// Small steps, by latency against the baseline.
    Hold,
    /// Halving, until latency stops falling.
    Probe(Probe),
}

/// A sudden rise in latency counts only if the next reading shows it too.
#[derive(Clone, Copy, PartialEq)]
enum Jump {
    None,
    Unconfirmed,
}

pub(crate) struct Estimator {
    phase: Phase,
    limit: Limit,
    window: Window,
    baseline: Baseline,
    overloads: Overloads,
    joint: Joint,
    jump: Jump,
    /// The limit that the last probe found.
    anchor: f64,
    /// How many readings in a row have had room to spare.
    roomy: u32,
    /// The samples that decisions have rested on.
    samples: f64,
}

impl Estimator {
    pub(super) fn new(start: usize, floor: usize, bound: usize, clock: WallClock) -> Self {
        Self {
            phase: Phase::Climb(None),
            limit: Limit::new(start, floor, bound),
            window: Window::default(),
            baseline: Baseline::default(),
            overloads: Overloads::default(),
            joint: Joint::new(clock),
            jump: Jump::None,
            anchor: start as f64,
            roomy: 0,
            samples: 0.0,
        }
    }

    /// The limit to enforce.
    pub(super) fn limit(&self) -> usize {
        self.limit.enforced()
    }

    /// Whether work that has run for this long should have finished.
    pub(super) fn is_overdue(&self, elapsed: std::time::Duration) -> bool {
        // If nothing has finished yet, only what failed at once is known not to have timed out.
        let usual = Some(self.baseline.latency).filter(|known| known.is_finite()).unwrap_or(0.002);
        elapsed.as_secs_f64() > 2.0 * usual
    }

    pub(super) fn bound(&self) -> usize {
        self.limit.bound
    }

    pub(super) fn set_bound(&mut self, bound: usize, in_use: usize) {
        let before = self.limit();
        self.limit.bound = bound;
        if self.limit() < before {
            if let Phase::Probe(probe) = self.phase {
                self.limit.units = probe.from;
            }
            self.start_over(in_use);
            // A pause leaves the estimate alone.
            if bound > 0 {
                self.limit.units = self.limit.units.min(bound as f64);
            }
        }
    }

    /// Raises the limit to `units`, because nothing moves and so no sample can come.
    pub(super) fn make_room(&mut self, units: usize) {
        self.start_over(0);
        self.limit.units = self.limit.units.max(units.min(self.bound()) as f64);
    }

    /// Nothing from before can be compared with what comes, once `in_use` units have turned over.
    fn start_over(&mut self, in_use: usize) {
        self.limit.set_lingering(0);
        self.phase = Phase::Climb(None);
        self.overloads.forget_run();
        self.window.restart(in_use as f64);
    }

    /// Returns whether the limit may have changed. `lingering` counts the units that have been held
    /// far longer than work takes, and is called once for each decision.
    #[inline]
    pub(super) fn add(&mut self, sample: Sample, lingering: impl FnOnce() -> usize) -> bool {
        let is_new_second = self.follow_clock(&sample);
        let reading = self.window.add(sample, is_new_second).filter(|_| self.bound() > 0);
        reading.is_some_and(|reading| self.observe(reading, is_new_second, lingering))
            || is_new_second
    }

    #[inline(never)]
    fn observe(
        &mut self,
        raw: Reading,
        is_new_second: bool,
        lingering: impl FnOnce() -> usize,
    ) -> bool {
        if !self.is_enough(&raw.without(self.limit.lingering), is_new_second) {
            return false;
        }
        self.limit.set_lingering(lingering());
        let (reading, before) = (raw.without(self.limit.lingering), self.limit.units);
        let Some(wanted) = self.ride_out_blip(&reading).or_else(|| self.decide(reading)) else {
            return true;
        };
        self.limit.set(wanted);

        // After a large step, the excess must drain and the rest turn over.
        let step = self.limit.units / before;
        self.window.restart(match self.jump {
            Jump::Unconfirmed => reading.peak,
            Jump::None if (SAME.recip()..SAME).contains(&step) && !self.overloads.go_on() => 0.0,
            Jump::None => reading.active() * step.clamp(1.0, 2.0),
        });
        true
    }

    /// The limit that a reading calls for, or `None` if it is not steady.
    fn decide(&mut self, mut reading: Reading) -> Option<f64> {
        let is_new = self.samples < FIRST_SAMPLES && matches!(self.phase, Phase::Climb(_));
        let is_ramping = is_new && (FIRST_EXPLAINED..1.0).contains(&reading.explained);
        // Overloads cannot wait for a steady state.
        let is_overloaded = self.overloads.are_in(&reading);
        if !is_overloaded && !is_ramping && !self.window.accept(&reading) {
            return None;
        }

        reading.error =
            reading.error.max(if is_new { UNSEEN_ERROR * (1.0 - reading.explained) } else { 0.0 });
        self.samples += reading.count;
        if !matches!(self.phase, Phase::Probe(_)) {
            self.joint.note_strain(&reading);
        }
        let wanted = match self.phase {
            Phase::Probe(probe) => self.probe(reading, probe),
            _ if is_overloaded => self.back_off(reading),
            Phase::Climb(last) => self.climb(reading, last),
            Phase::Hold => self.hold(reading),
        };
        self.joint.note_decision(reading, self.jump == Jump::None || self.baseline.is_shared());
        Some(wanted)
    }

    /// A large step needs only a rough reading, and a small step or a baseline an exact one.
    fn is_enough(&self, reading: &Reading, is_new_second: bool) -> bool {
        match &self.phase {
            Phase::Probe(probe) => self.is_enough_to_probe(reading, probe, is_new_second),
            _ if self.overloads.are_certain(reading) => true,
            Phase::Climb(last) => reading.has(climb::precision(reading, last.as_ref())),
            Phase::Hold => {
                reading.has(EXACT) || reading.has(ROUGH) && self.is_far_from_aim(reading)
            }
        }
    }

    /// Whether this is the first reading to show a jump, so that nothing should be done yet.
    fn doubts(&mut self, has_jumped: bool) -> bool {
        self.jump =
            if has_jumped && self.jump == Jump::None { Jump::Unconfirmed } else { Jump::None };
        self.jump == Jump::Unconfirmed
    }
}
