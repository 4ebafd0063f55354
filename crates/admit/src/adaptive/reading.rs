//! What a window's samples add up to, and how two such readings compare.

use std::time::Instant;

/// A latency this many times what was expected is more than noise.
pub(super) const JUMP: f64 = 1.4;
/// The standard errors beyond which a difference is not chance.
const DOUBT_ERRORS: f64 = 3.0;
/// No reading counts with fewer samples, since their spread would be unknown.
const FEWEST_SAMPLES: f64 = 30.0;
/// Enough for a large step. With the usual spread of latencies, it takes about 45 samples.
pub(super) const ROUGH: Precision = Precision { turnovers: 1.0, error: 0.08, most: 150.0 };
/// Enough for a small step, which rests on a difference of a few percent.
pub(super) const EXACT: Precision = Precision { turnovers: 2.0, error: 0.035, most: 2000.0 };
/// The seconds after which a rough reading will do for anything. Where requests are few, an exact
/// one would come too late.
const TIMEOUT: f64 = 4.0;
/// More units in use have only queued if they rose by this factor, and latency by that to this
/// power.
const MORE_IN_USE: f64 = 1.15;
const QUEUEING_POWER: f64 = 0.7;
/// A running average forgets over so many readings.
const MEMORY: f64 = 16.0;
/// The samples may seem to account for at most this multiple of the units in use.
const MOST_EXPLAINED: f64 = 2.0;

/// How sure a reading must be.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// How many times the units in use must have been replaced.
    pub(super) turnovers: f64,
    /// The largest standard error, and the most samples that it is worth waiting for to reach it.
    pub(super) error: f64,
    pub(super) most: f64,
}

/// A window's averages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) count: f64,
    /// When its last sample came.
    pub(super) end: Instant,
    /// How long it took to gather.
    pub(super) seconds: f64,
    /// Of the successes, in seconds. An overload may be quick or slow, so its time says nothing.
    pub(super) latency: f64,
    /// The standard error of `latency`, as a share of it.
    pub(super) error: f64,
    /// Whether the overloads took longer than the successes, as timeouts do and rejections do not.
    pub(super) has_slow_overloads: bool,
    /// The shares of the samples that were overloads, and that were
    /// [pressed](super::window::Sample::pressed).
    pub(super) overload: f64,
    pub(super) pressure: f64,
    pub(super) weight: f64,
    pub(super) in_use: f64,
    pub(super) peak: f64,
    /// The share of `in_use` that the samples account for.
    pub(super) explained: f64,
}

impl Reading {
    /// As if `units` of those in use were not there.
    pub(super) fn without(self, units: f64) -> Self {
        let [in_use, peak] =
            [self.in_use, self.peak].map(|all| (all - units).max(self.weight.min(all)));
        Self {
            in_use,
            peak,
            explained: (self.explained * self.in_use / in_use).min(MOST_EXPLAINED),
            ..self
        }
    }

    /// The units in use that the samples account for.
    pub(super) fn active(&self) -> f64 {
        (self.in_use * self.explained.min(1.0)).max(self.weight)
    }

    pub(super) fn has_turned_over(&self, times: f64) -> bool {
        self.count * self.weight >= times * self.active()
    }

    pub(super) fn has(&self, precision: Precision) -> bool {
        let meets = |Precision { turnovers, error, most }| {
            self.has_turned_over(turnovers) && (self.error <= error || self.count >= most)
        };
        self.count >= FEWEST_SAMPLES && (meets(precision) || self.seconds > TIMEOUT && meets(ROUGH))
    }

    /// The factor by which chance alone could have moved its latency.
    pub(super) fn doubt(&self) -> f64 {
        1.0 + DOUBT_ERRORS * self.error
    }

    /// The highest that the true latency can be.
    pub(super) fn at_most(&self) -> f64 {
        self.latency * self.doubt()
    }

    /// The ratio of the two latencies that chance alone could give.
    fn doubt_beside(&self, other: &Self) -> f64 {
        1.0 + DOUBT_ERRORS * self.error.hypot(other.error)
    }

    /// The factor by which latency has risen since `other`. While use rises, the slow requests have
    /// not finished yet, so part of the rise only comes from their finishing. A growing queue looks
    /// the same, so half of that part is left out.
    fn rise_since(&self, other: &Self) -> f64 {
        self.latency / other.latency * (other.explained / self.explained).min(1.0).sqrt()
    }

    /// Whether latency has risen by a [`JUMP`], and beyond doubt.
    pub(super) fn is_slower_than(&self, other: &Self) -> bool {
        self.rise_since(other) > JUMP.max(self.doubt_beside(other))
    }

    /// Whether more units are in use than in `other`, and latency has risen with them beyond doubt.
    pub(super) fn only_queues(&self, other: &Self) -> bool {
        let (more, slower) = (self.in_use / other.in_use, self.rise_since(other));
        more > MORE_IN_USE && slower > more.powf(QUEUEING_POWER).max(self.doubt_beside(other))
    }

    /// The mean of a figure over the samples of both.
    pub(super) fn pooled_with(&self, other: &Self, figure: fn(&Self) -> f64) -> f64 {
        (figure(self) * self.count + figure(other) * other.count) / (self.count + other.count)
    }

    /// A running average.
    pub(super) fn toward(self, other: &Self) -> Self {
        let count = (self.count + other.count).min(MEMORY * other.count);
        let explained = self.pooled_with(other, |reading| reading.explained);
        let latency = self.pooled_with(other, |reading| reading.latency);
        Self { latency, explained, count, error: other.error, ..self }
    }

    /// Units of work a second, by Little's law.
    pub(super) fn throughput(&self) -> f64 {
        self.in_use / self.latency * (1.0 - self.overload)
    }
}
