//! Probing together with the other gates that share a backend.
//!
//! One gate's cut hardly lowers a latency that many gates cause, so alone it would take their queue
//! for the baseline. Gates that cut at the same moment act as one, and the wall clock lets them
//! agree on that moment without a word. A gate that does not join listens for the dip that the
//! others make.
//!
//! Once a gate has seen latency fall in a probe, it stops doubling its limit and stops following
//! the baseline upwards.

use std::time::{Duration, Instant};

use super::{
    BURSTS, CROWDS, Estimator, Phase, ROOMY, baseline::Proof, hold::ROOMY_READINGS, overload_share,
    probe::Kind,
};
use crate::{
    Outcome,
    adaptive::{
        reading::{JUMP, Reading},
        wall_clock::WallClock,
        window::Sample,
    },
};

/// The seconds between probe times, if the baseline is a second or less. A probe lasts a few
/// seconds at most, and costs about a percent of goodput at this rate. Slower work has a multiple
/// that is a power of two, so that gates which disagree still meet.
const PERIOD: u64 = 16;
/// With a baseline above these seconds a probe is long and costly, so a gate that is sure of its
/// baseline joins only at one in so many probe times.
const SLOW_WORK: f64 = 0.2;
const SLOW_GAP: u64 = 4;
/// A gate that owes a joint probe joins only if it kept many out or had overloads this recently.
/// Otherwise no queue can be growing, and a probe would refuse healthy traffic.
const RECENT_STRAIN: Duration = Duration::from_secs(6);
/// A gate may join in this first part of a period.
const LATEST_START: u64 = 16;
/// The turnovers that a joint probe skips at first, since other gates' clocks may be a little
/// behind.
const SETTLING_TURNOVERS: f64 = 2.0;
/// A gate with fewer decisions since the last joint probe has too little to compare with.
const DECISIONS: u32 = 2;
/// A gate that has kept anyone out joins if two readings in a row are this multiple of its lowest.
const RISEN: f64 = 2.0;
/// After so many joint probes in a row with no fall in latency, the shared queue is gone.
const FLAT_PROBES: u32 = 2;
/// The most probe times between two attempts on overloads that even the floor did not remove.
const LONGEST_GAP: u64 = 64;
/// A listener skips this much of a probe time, for clocks that differ, and then one latency.
const SKEW: Duration = Duration::from_millis(100);
/// A dip needs so many samples, and a fall by this factor and by so many standard errors.
const DIP_SAMPLES: f64 = 10.0;
const DIP: f64 = 1.2;
const DIP_ERRORS: f64 = 2.0;
/// After dips at so many probe times in a row, a listener takes the last for its baseline. One that
/// keeps nobody out asks for more, since a second without any of the rare slow requests looks like
/// a dip too.
const DIPS: u32 = 2;
const DIPS_IF_IDLE: u32 = 4;

pub(super) struct Joint {
    clock: WallClock,
    /// The second of the wall clock at which the next period begins.
    next_period: u64,
    /// Whether the baseline is in doubt. It stays so until two joint probes in a row agree on it,
    /// because one that some gates missed or left early finds too high a baseline.
    pub(super) is_owed: bool,
    /// Whether latency answered fully to the cuts of its last own probe.
    pub(super) has_been_alone: bool,
    /// Whether latency answered fully to the cuts of any probe that found or confirmed the
    /// baseline. If not, a high baseline may be the queue of gates that did not join.
    pub(super) has_answered: bool,
    /// When the gate last kept many out or had overloads, outside a probe.
    strained: Option<Instant>,
    /// The reading of the last decision, and the latency of the one before.
    recent: Option<Reading>,
    previous_latency: f64,
    since_probe: SinceProbe,
    flat_probes: u32,
    /// The probe times from one attempt on overloads to the next.
    gap: u64,
    listening: Option<Listening>,
    dips: u32,
}

/// What the gate has seen since the last joint probe.
struct SinceProbe {
    decisions: u32,
    lowest_latency: f64,
    was_pressed: bool,
}

/// The successes in the first second of a probe time.
struct Listening {
    before: Reading,
    from: Instant,
    count: f64,
    seconds: f64,
}

impl Joint {
    pub(super) fn new(clock: WallClock) -> Self {
        Self {
            clock,
            next_period: 0,
            is_owed: false,
            has_been_alone: false,
            has_answered: false,
            strained: None,
            recent: None,
            previous_latency: 0.0,
            since_probe: SinceProbe {
                decisions: 0,
                lowest_latency: f64::INFINITY,
                was_pressed: false,
            },
            flat_probes: 0,
            gap: 1,
            listening: None,
            dips: 0,
        }
    }

    /// `is_typical` is false for a reading that may be a passing jump.
    pub(super) fn note_decision(&mut self, reading: Reading, is_typical: bool) {
        if is_typical {
            self.previous_latency =
                self.recent.replace(reading).map_or(0.0, |previous| previous.latency);
        }
        let since = &mut self.since_probe;
        since.decisions = since.decisions.saturating_add(1);
        since.was_pressed |= reading.pressure > 0.0;
        // The first readings are of the quickest requests, and later ones would look like a rise.
        if reading.overload < overload_share::MOST && since.decisions > DECISIONS {
            since.lowest_latency = since.lowest_latency.min(reading.at_most());
        }
    }

    pub(super) fn note_strain(&mut self, reading: &Reading) {
        if reading.pressure > CROWDS
            || reading.overload > overload_share::SOME && self.suspects_queue(reading)
        {
            self.strained = Some(reading.end);
        }
    }

    /// Whether a queue may be behind a reading's overloads. Quick ones beside successes that are as
    /// quick as ever come from a broken route, or from a backend that protects itself, and a probe
    /// would only refuse work.
    fn suspects_queue(&self, reading: &Reading) -> bool {
        reading.has_slow_overloads || reading.latency > JUMP * self.since_probe.lowest_latency
    }

    pub(super) fn note_own_probe(&mut self, is_known: bool, is_alone: bool) {
        self.is_owed |= !(is_known || is_alone);
        self.has_been_alone = is_alone;
        if is_alone {
            self.since_probe.decisions = 0;
        }
    }

    /// Takes note of a joint probe's last reading, and returns whether the shared queue is gone.
    pub(super) fn note_probe(
        &mut self,
        kind: Kind,
        reading: &Reading,
        baseline: f64,
        has_fallen: bool,
    ) -> bool {
        self.since_probe =
            SinceProbe { decisions: 0, lowest_latency: baseline, was_pressed: false };
        if kind == Kind::AgainstOverloads {
            self.gap = if reading.overload > overload_share::SOME {
                LONGEST_GAP.min(2 * self.gap)
            } else {
                1
            };
        }
        self.flat_probes = if has_fallen { 0 } else { self.flat_probes.saturating_add(1) };
        self.flat_probes >= FLAT_PROBES
    }
}

impl Estimator {
    /// Returns whether `sample` is the first in a second of the wall clock.
    #[inline]
    pub(super) fn follow_clock(&mut self, sample: &Sample) -> bool {
        let second = self.joint.clock.new_second(sample.now);
        match (second, &mut self.joint.listening) {
            (Some(second), _) => self.on_second(second),
            (None, Some(listening))
                if sample.now > listening.from && sample.outcome == Outcome::Success =>
            {
                listening.count += 1.0;
                listening.seconds += sample.latency.as_secs_f64();
            }
            (None, _) => {}
        }
        second.is_some()
    }

    #[cold]
    fn on_second(&mut self, second: u64) {
        if let Some(listening) = self.joint.listening.take() {
            self.end_listening(listening);
        }
        if second >= self.joint.next_period {
            let latency =
                self.joint.recent.map_or(0.0, |recent| recent.latency.min(self.baseline.latency));
            let period = PERIOD * u64::from(latency.ceil() as u16).next_power_of_two();
            self.joint.next_period = (second / period + 1) * period;
            if let Some(recent) = self
                .joint
                .recent
                .filter(|_| second % period < period / LATEST_START && self.bound() > 0)
            {
                self.on_probe_time(recent, second / period);
            }
        }
    }

    fn on_probe_time(&mut self, recent: Reading, number: u64) {
        let is_against_overloads = recent.overload > overload_share::SOME
            && self.joint.suspects_queue(&recent)
            && number.is_multiple_of(self.joint.gap);
        let kind = if is_against_overloads { Kind::AgainstOverloads } else { Kind::Joint };
        if let Phase::Probe(probe) = &mut self.phase {
            probe.kind = kind;
        } else if is_against_overloads || self.wants_to_join(&recent, number) {
            let wanted = self.begin_probe(recent, kind);
            self.limit.set(wanted);
            self.window.restart(SETTLING_TURNOVERS * recent.active());
        } else {
            let skipped = SKEW.saturating_add(Duration::from_secs_f64(recent.latency.min(1.0)));
            let from = self.joint.clock.start_of_second() + skipped;
            self.joint.listening =
                Some(Listening { before: recent, from, count: 0.0, seconds: 0.0 });
        }
    }

    fn wants_to_join(&self, recent: &Reading, number: u64) -> bool {
        let Joint { since_probe, previous_latency, is_owed, strained, clock, .. } = &self.joint;
        if *is_owed && strained.is_some_and(|at| clock.start_of_second() < at + RECENT_STRAIN) {
            return true;
        }
        let skips = !*is_owed
            && self.joint.has_answered
            && self.baseline.latency > SLOW_WORK
            && !number.is_multiple_of(SLOW_GAP);
        if skips || since_probe.decisions < DECISIONS || self.roomy >= ROOMY_READINGS {
            return false;
        }
        let has_risen = since_probe.was_pressed
            && recent.latency.min(*previous_latency) > RISEN * since_probe.lowest_latency;
        let is_slow =
            recent.latency > ROOMY * self.baseline.under_queue.unwrap_or(self.baseline.latency);
        let is_congested = recent.pressure > BURSTS;
        let is_unchecked = self.limit.is_at_bound() || !self.baseline.is_verified();
        let is_due =
            is_slow && self.baseline.is_shared() || is_congested && (is_slow || is_unchecked);
        has_risen || matches!(self.phase, Phase::Hold) && is_due
    }

    fn end_listening(&mut self, Listening { before, count, seconds, .. }: Listening) {
        if matches!(self.phase, Phase::Probe(_)) {
            return;
        }
        let (heard, error) = (seconds / count, before.error * (1.0 + before.count / count).sqrt());
        let has_dipped = count >= DIP_SAMPLES
            && heard > 0.0
            && before.latency > heard * DIP.max(1.0 + DIP_ERRORS * error);
        self.joint.dips = if has_dipped { self.joint.dips.saturating_add(1) } else { 0 };
        if self.joint.dips
            >= if before.pressure > 0.0 || self.baseline.is_shared() { DIPS } else { DIPS_IF_IDLE }
        {
            (self.baseline.latency, self.baseline.proof, self.baseline.under_queue) =
                (heard, Proof::Partial, Some(heard));
            (self.phase, self.anchor) = (Phase::Hold, self.limit.units.min(before.peak));
        } else if !has_dipped && before.pressure == 0.0 {
            self.baseline.under_queue = None;
        }
    }
}
