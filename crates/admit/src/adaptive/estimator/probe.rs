//! Cutting the limit until latency stops falling, which shows the baseline and the knee.

use super::{
    AIM, CROWDS, Estimator, Jump, Phase, ROOMY, SAME, SPARE_REQUESTS, baseline::Proof,
    overload_share,
};
use crate::adaptive::reading::{EXACT, JUMP, Precision, ROUGH, Reading};

/// The share of the units in use that a cut leaves: usually; at first, if latency is about as
/// expected, since that is enough to pass the knee; and once throughput has fallen, so that the
/// knee is passed.
const CUT: f64 = 0.5;
const ROUTINE_CUT: f64 = 0.6;
const LAST_CUT: f64 = 0.7;
/// Throughput that has fallen to this share is below the knee.
const BELOW_KNEE: f64 = 0.85;
/// A cut that lowers latency by less than this factor has done nothing.
const FLAT: f64 = 1.08;
/// A cut that lowers the units in use by less than this factor has not taken hold.
const REAL_CUT: f64 = 1.2;
/// Above the knee, latency falls as the cut to the power 1. Another cut follows if it has fallen by
/// more than this power: to a latency that is known already; in a joint probe, which some gates
/// miss; and otherwise.
const POWER_IF_KNOWN: f64 = 0.9;
const POWER_IF_JOINT: f64 = 0.2;
const POWER: f64 = 0.4;
/// A latency that falls by this power of the cut answers to this gate's limit, and hardly to any
/// other's.
const POWER_IF_ALONE: f64 = 0.7;
/// In a joint probe one flat step may be noise, or another gate that has left early. If the steps
/// take no more than these seconds, it is cheap to ask for a second. A longer step is costly, so
/// another follows only if latency has fallen by more than the reading's error.
const QUICK_STEP: f64 = 1.5;
/// The error that the test against a known baseline allows for by itself.
const USUAL_ERROR: f64 = 0.03;
/// The standard errors by which latency must have fallen to show a queue.
const FALL_ERRORS: f64 = 2.0;
/// A baseline that is confirmed moves this share of the way to the new reading, so it averages the
/// last few probes.
const CONFIRMING_SHARE: f64 = 1.0 / 3.0;
/// A step of a probe needs this, unless a rough reading leaves no doubt.
const PRECISION: Precision = Precision { most: 1000.0, ..EXACT };
/// Gates must take the steps of a joint probe together, so each makes do with few samples: this
/// many with at most this error, or fewer still if they match the baseline.
const JOINT_SAMPLES: (f64, f64) = (20.0, 0.15);
const JOINT_SAMPLES_IF_KNOWN: (f64, f64) = (8.0, 0.2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// This gate saw a reason, and other gates may not be probing.
    Own,
    /// It began at a probe time.
    Joint,
    /// The same, and it goes on while there are overloads.
    AgainstOverloads,
}

#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub(super) kind: Kind,
    /// The limit and the reading before the first cut, and whether that can be compared with
    /// others.
    pub(super) from: f64,
    first: Reading,
    is_first_comparable: bool,
    last: Reading,
    /// The highest throughput of a steady reading since.
    best: f64,
    /// The reading with the lowest latency since.
    lowest: Option<Reading>,
    /// Whether latency has fallen fully with any cut.
    has_answered: bool,
    was_last_flat: bool,
}

impl Estimator {
    pub(super) fn begin_probe(&mut self, reading: Reading, kind: Kind) -> f64 {
        let is_first_comparable = self.is_comparable(&reading);
        let is_routine = self.baseline.is_verified()
            && is_first_comparable
            && reading.latency < AIM * JUMP * self.baseline.latency;
        self.jump = Jump::None;
        let probe = Probe {
            kind,
            from: self.limit.units,
            first: reading,
            is_first_comparable,
            last: reading,
            best: 0.0,
            lowest: None,
            has_answered: false,
            was_last_flat: false,
        };
        self.cut(probe, if is_routine { ROUTINE_CUT } else { CUT })
    }

    pub(super) fn is_enough_to_probe(
        &self,
        reading: &Reading,
        probe: &Probe,
        is_new_second: bool,
    ) -> bool {
        let is_rough = reading.has(ROUGH);
        if probe.kind == Kind::Own {
            let is_flat = probe.last.latency < FLAT * reading.latency;
            return reading.has(PRECISION)
                || is_rough && (is_flat || self.still_falls(reading, probe, 1.0 + reading.error));
        }
        let has = |(count, error): (f64, f64)| reading.count >= count && reading.error < error;
        is_new_second
            && reading.has_turned_over(1.0)
            && (is_rough
                || has(JOINT_SAMPLES)
                || has(JOINT_SAMPLES_IF_KNOWN)
                    && self.is_known(reading.latency, reading.error, probe))
    }

    pub(super) fn probe(&mut self, reading: Reading, mut probe: Probe) -> f64 {
        let (cut, fall) =
            (probe.last.in_use / reading.in_use, probe.last.latency / reading.latency);
        probe.has_answered |= cut > REAL_CUT && fall > cut.powf(POWER_IF_ALONE);
        if !self.overloads.are_in(&reading)
            && probe.lowest.is_none_or(|lowest| reading.at_most() < lowest.at_most())
        {
            probe.lowest = Some(reading);
        }
        if !self.still_falls(&reading, &probe, 1.0) {
            let needs_second = probe.kind != Kind::Own
                && !probe.was_last_flat
                && !self.joint.has_been_alone
                && reading.seconds <= QUICK_STEP
                && !self.limit.is_at_floor()
                && (self.joint.is_owed || !self.baseline.is_near(reading.latency, reading.error));
            return match needs_second {
                true => self.cut(Probe { last: reading, was_last_flat: true, ..probe }, CUT),
                false => self.end_probe(reading, probe),
            };
        }
        probe.was_last_flat = false;
        let is_passed = self.is_comparable(&probe.last)
            && reading.throughput() < BELOW_KNEE * probe.last.throughput();
        self.cut(Probe { last: reading, ..probe }, if is_passed { LAST_CUT } else { CUT })
    }

    fn cut(&mut self, mut probe: Probe, share: f64) -> f64 {
        if self.window.is_steady(&probe.last) {
            probe.best = probe.best.max(probe.last.throughput());
        }
        self.phase = Phase::Probe(probe);
        probe.last.in_use.min(self.limit.units) * share
    }

    /// The successes among timeouts are only the quick ones.
    fn is_comparable(&self, reading: &Reading) -> bool {
        !self.overloads.are_in(reading) && self.window.is_steady(reading)
    }

    /// A baseline that this gate found alone proves nothing in a joint probe, which is there to
    /// check it.
    fn is_known(&self, latency: f64, error: f64, probe: &Probe) -> bool {
        self.baseline.is_verified()
            && self.baseline.is_near(latency, error)
            && (probe.kind == Kind::Own || !self.joint.is_owed)
    }

    /// Whether another cut is called for.
    fn still_falls(
        &self,
        reading: &Reading,
        probe @ Probe { last, .. }: &Probe,
        doubt: f64,
    ) -> bool {
        let (cut, fall) = (last.in_use / reading.in_use, last.latency / reading.latency);
        let is_known = self.is_known(reading.latency, reading.error, probe);
        let doubt = if reading.seconds > QUICK_STEP { 1.0 + reading.error } else { doubt };
        let falls = match self.is_comparable(last) {
            true if is_known && reading.latency * SAME > self.baseline.latency => {
                fall > cut.powf(POWER_IF_KNOWN)
                    * doubt.max(1.0 + FALL_ERRORS * (reading.error - USUAL_ERROR))
            }
            true => {
                fall > cut.powf(if probe.kind == Kind::Own { POWER } else { POWER_IF_JOINT })
                    * doubt
            }
            false => !is_known,
        };
        let (may_cut, is_overloaded) = (!self.limit.is_at_floor(), self.overloads.are_in(reading));
        let sheds_overloads =
            is_overloaded && reading.overload < overload_share::FALLING * last.overload;
        // Overloads that are still there at the floor are a background, such as one broken route.
        let is_failing = is_overloaded && reading.overload > overload_share::MOST
            || probe.kind == Kind::AgainstOverloads && reading.overload > overload_share::FEW;
        reading.overload > overload_share::OUTAGE
            || (is_failing && may_cut)
            || (cut > REAL_CUT && (falls && may_cut || sheds_overloads))
    }

    fn end_probe(&mut self, reading: Reading, probe: Probe) -> f64 {
        // If latency has risen again, other gates have left the probe already.
        let has_risen = |lowest: &Reading| {
            reading.latency
                > lowest.latency * (1.0 + FALL_ERRORS * lowest.error.hypot(reading.error))
        };
        let reading = probe
            .lowest
            .filter(|lowest| probe.kind != Kind::Own && has_risen(lowest))
            .unwrap_or(reading);
        let shows_queue = self.learn_baseline(&reading, &probe);
        let knee = self.baseline.latency * probe.best.max(reading.throughput());
        // If the cuts bought no time at all, the knee is further up.
        let is_flat = probe.is_first_comparable
            && probe.first.latency < FLAT * reading.latency.min(self.baseline.latency)
            && !self.overloads.are_recent();
        // Near its capacity a backend is idle between bursts, so it needs a limit well above the
        // knee. If `hold` had found one that meets its aim, it need not look for it again. But
        // a gate whose cuts change little cannot tell that its limit is the cause.
        let is_on_aim = self.joint.has_answered
            && probe.is_first_comparable
            && probe.first.pressure < CROWDS
            && probe.first.latency < SAME * self.aim(&probe.first) * self.baseline.latency;
        // A fall that chance could give is no reason to turn anyone away.
        let keeps_limit =
            is_flat || is_on_aim || !(shows_queue || self.overloads.are_in(&probe.first));
        let aim =
            if keeps_limit { probe.from } else { AIM * knee + SPARE_REQUESTS * reading.weight };
        (self.anchor, self.roomy) = (aim.min(probe.from).max(self.limit.lowest()), 1);
        self.overloads.note_probe(&reading);
        self.phase = if is_flat && !self.baseline.is_shared() {
            Phase::Climb(Some(reading))
        } else {
            Phase::Hold
        };
        self.anchor
    }

    /// Returns whether the probe has shown a queue.
    fn learn_baseline(&mut self, reading: &Reading, probe: &Probe) -> bool {
        // If the last cut did nothing, the reading before it was of the baseline too.
        let is_second =
            probe.last.latency < FLAT * reading.latency && self.is_comparable(&probe.last);
        let latency =
            reading.pooled_with(if is_second { &probe.last } else { reading }, |r| r.latency);
        let is_known = self.is_known(latency, reading.error, probe);
        let is_confirmed = (self.baseline.proof == Proof::Full
            || probe.kind != Kind::Own && !self.joint.is_owed)
            && self.baseline.is_near(latency, reading.error);
        let is_proven = is_confirmed || probe.kind != Kind::Own || probe.has_answered;
        self.joint.has_answered = probe.has_answered || self.joint.has_answered && is_confirmed;
        let baseline = &mut self.baseline;
        baseline.latency = if is_known {
            baseline.latency + CONFIRMING_SHARE * (latency - baseline.latency)
        } else {
            latency
        };
        baseline.proof = if is_proven { Proof::Full } else { Proof::Partial };

        let fall = probe.first.latency / baseline.latency;
        let shows_queue =
            fall > ROOMY.max(1.0 + FALL_ERRORS * probe.first.error.hypot(reading.error));
        baseline.under_queue = match (probe.kind, baseline.under_queue) {
            (Kind::Own, proven) => {
                self.joint.note_own_probe(is_known, probe.has_answered);
                proven
                    .map(|proven| proven.min(baseline.latency))
                    .or(shows_queue.then_some(baseline.latency))
            }
            (kind, proven) => {
                let queue_is_gone =
                    self.joint.note_probe(kind, reading, baseline.latency, fall > ROOMY);
                self.joint.is_owed = !is_confirmed;
                (shows_queue || proven.is_some() && !queue_is_gone).then_some(baseline.latency)
            }
        };
        shows_queue
    }
}
