//! Timeouts and rejections. They cut the limit, but a short run of them must not collapse it.

use std::time::{Duration, Instant};

use super::{
    AIM, CROWDS, Estimator, Phase, STRAY,
    overload_share::{FEW, MOST, OUTAGE},
    probe::Kind,
};
use crate::adaptive::reading::{JUMP, Reading};

/// Overloads count if they exceed the usual number by so many standard deviations, and by so many
/// more.
const DEVIATIONS: f64 = 3.0;
const MARGIN: f64 = 2.0;
/// They are acted on after so few samples.
const SAMPLES: f64 = 20.0;
/// The share of the limit that each overloaded reading leaves.
const CUT: f64 = 0.9;
/// So many such readings in a row lead to a probe.
const STRIKES: u32 = 3;
/// The readings of slow growth that follow.
const WARY_READINGS: u32 = 10;
/// A background that has shrunk moves this share of the way to each reading.
const FOLLOW: f64 = 0.25;
/// A restart or a failover of the backend is mostly over within this time. Until then, overloads
/// leave at least `BLIP_FLOOR` of the limit.
const BLIP: Duration = Duration::from_millis(2500);
const BLIP_FLOOR: f64 = 0.5;

#[derive(Default)]
pub(super) struct Overloads {
    /// The share that no cut removes.
    background: f64,
    /// How many readings in a row have had overloads.
    strikes: u32,
    /// The readings of slow growth that are left.
    wary: u32,
    run: Option<Run>,
}

/// Overloaded readings, one after another.
#[derive(Clone, Copy)]
struct Run {
    start: Instant,
    /// The limit before it.
    from: f64,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The limit is on its way to the blip's floor.
    Cutting,
    /// It has gone on at that floor, so the limit may not be its cause.
    Unmoved,
    /// It is no blip.
    Lasting,
}

impl Overloads {
    /// Whether there are more than chance would add to the background.
    pub(super) fn are_in(&self, reading: &Reading) -> bool {
        let (seen, usual) =
            (reading.overload * reading.count, (self.background + FEW) * reading.count);
        reading.overload > OUTAGE || seen > usual + DEVIATIONS * usual.sqrt() + MARGIN
    }

    pub(super) fn are_certain(&self, reading: &Reading) -> bool {
        reading.count >= SAMPLES && self.are_in(reading)
    }

    pub(super) fn go_on(&self) -> bool {
        self.strikes > 0 || self.run.is_some()
    }

    pub(super) fn are_recent(&self) -> bool {
        self.wary > 0
    }

    pub(super) fn forget_run(&mut self) {
        self.run = None;
    }

    pub(super) fn note_calm(&mut self, reading: &Reading) {
        (self.strikes, self.wary) = (0, self.wary.saturating_sub(1));
        self.background += FOLLOW * (reading.overload - self.background).min(0.0);
    }

    /// What is left at the end of a probe is a background.
    pub(super) fn note_probe(&mut self, reading: &Reading) {
        (self.background, self.strikes) = (reading.overload, 0);
    }
}

impl Estimator {
    /// The limit while a run of overloads may still be a blip, and when it has turned out to be
    /// one.
    pub(super) fn ride_out_blip(&mut self, reading: &Reading) -> Option<f64> {
        let (units, is_slow) =
            (self.limit.units, reading.latency > AIM * JUMP * self.baseline.latency);
        if !self.overloads.are_in(reading) {
            let run = self.overloads.run.take()?;
            if run.stage == Stage::Cutting {
                self.note_cut(units);
            }
            return (run.stage == Stage::Unmoved && !is_slow).then_some(run.from);
        }
        let run = self.overloads.run.get_or_insert(Run {
            start: reading.end,
            from: units,
            stage: Stage::Cutting,
        });
        // Timeouts among successes that have slowed down come from a queue.
        if reading.end > run.start + BLIP || is_slow && reading.overload < MOST {
            run.stage = Stage::Lasting;
        } else if run.stage == Stage::Cutting
            && (units <= BLIP_FLOOR * run.from
                || self.limit.is_at_floor()
                || reading.overload > OUTAGE)
        {
            run.stage = Stage::Unmoved;
        }
        (run.stage != Stage::Lasting)
            .then(|| (CUT * units.min(reading.peak)).max(BLIP_FLOOR * run.from))
    }

    pub(super) fn back_off(&mut self, reading: Reading) -> f64 {
        let wanted = CUT * self.limit.units.min(reading.peak);
        self.note_cut(wanted);
        self.overloads.strikes += 1;
        if self.baseline.latency.is_infinite() && reading.overload < 1.0 {
            self.baseline.latency = reading.latency;
        }
        // Overloads that leave the gate full are timeouts, and a queue may be behind them.
        let is_queueing = reading.latency > AIM * JUMP * self.baseline.latency
            || (!self.baseline.is_verified() && reading.pressure > CROWDS);
        if is_queueing || self.overloads.strikes >= STRIKES || wanted < STRAY * self.anchor {
            self.overloads.wary = 0;
            return self.begin_probe(reading, Kind::Own);
        }
        wanted
    }

    /// Overloads have brought the limit to `units`, so it must grow with care.
    fn note_cut(&mut self, units: f64) {
        if matches!(self.phase, Phase::Probe(_)) {
            return;
        }
        if !self.overloads.are_recent() {
            self.anchor = units;
        }
        (self.phase, self.overloads.wary) = (Phase::Hold, WARY_READINGS);
    }
}
