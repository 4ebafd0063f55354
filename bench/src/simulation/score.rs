//! What a run is judged by.

use super::scenario::{Scenario, Twist, USUAL};

/// The seconds in which a gate may still be rising from its first limit.
const FIRST_MINUTE: usize = 60;

/// One simulated second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Second {
    /// Units that arrived.
    pub offered: f64,
    /// Units that the limiter refused.
    pub refused: f64,
    /// Units that the server could have done.
    pub capacity: f64,
    /// Units that succeeded.
    pub served: f64,
    /// Requests that were answered or timed out.
    pub finished: f64,
    /// The sum of their latencies, each as a multiple of S.
    pub latency: f64,
    /// The sum of the gates' limits at its end.
    pub limit: usize,
}

/// Multiples of S, in steps of 1%.
#[derive(Clone, Debug)]
pub(super) struct Histogram(Vec<u32>);

impl Histogram {
    pub(super) fn new() -> Self {
        Self(vec![0; 1600])
    }

    pub(super) fn add(&mut self, value: f64) {
        self.0[((100.0 * value.ln() + 600.0) as usize).min(1599)] += 1;
    }

    pub(super) fn p99(&self) -> f64 {
        let mut left = self.0.iter().sum::<u32>() / 100;
        let top = self
            .0
            .iter()
            .rposition(|&count| left.checked_sub(count).map(|rest| left = rest).is_none());
        ((top.unwrap_or(0) as f64 - 600.0) / 100.0).exp()
    }
}

/// A run's results.
#[derive(Clone, Debug)]
pub struct Score {
    /// What succeeded, as a share of the lesser of what was offered and the capacity.
    pub goodput: f64,
    /// The mean latency from admission, as a multiple of the unloaded one.
    pub mean: f64,
    /// The goodput and the mean latency in the worst phase, after the time that a fleet has to
    /// recover.
    pub settled_goodput: f64,
    /// See `settled_goodput`.
    pub settled_mean: f64,
    /// The lowest limit at the end of a second.
    pub lowest_limit: usize,
    /// The 99th percentile of that latency, as a multiple of the unloaded one.
    pub p99: f64,
    /// The share of requests that the limiter refused.
    pub refused: f64,
    /// The share of the units that it refused once the first minute was over.
    pub later_refused: f64,
    /// The share of the requests of a quiet key or a high priority that it refused. For a server
    /// that rejects, the share of those that reach it that it rejects.
    pub favoured_refused: f64,
    /// The mean latency in the last fifth, over that in the second.
    pub drift: f64,
    /// The longest recovery after a cold start or a fault, in seconds.
    pub hard_recovery: f64,
    /// The longest after a fault's end, a low start or a spike.
    pub easy_recovery: f64,
    /// The history.
    pub seconds: Vec<Second>,
}

fn sum(seconds: &[Second], field: fn(&Second) -> f64) -> f64 {
    seconds.iter().map(field).sum()
}

/// What could have been served.
fn most(seconds: &[Second]) -> f64 {
    sum(seconds, |s| s.offered).min(sum(seconds, |s| s.capacity))
}

fn goodput(seconds: &[Second]) -> f64 {
    sum(seconds, |s| s.served) / most(seconds)
}

fn latency(seconds: &[Second]) -> f64 {
    sum(seconds, |s| s.latency) / sum(seconds, |s| s.finished)
}

impl Score {
    pub(super) fn new(
        scenario: &Scenario,
        seconds: Vec<Second>,
        p99: f64,
        refused: [f64; 2],
    ) -> Self {
        let (mut rest, mut possible, mut recoveries) = (&seconds[..], 0.0, [0.0_f64; 2]);
        let (mut settled_goodput, mut settled_mean) = (f64::INFINITY, 0.0_f64);
        let slowest =
            if scenario.fleet.gates > 1 { scenario.fleet.latency().max(2.0) } else { 2.0 };
        for phase in &scenario.phases {
            let own = rest.split_off(..phase.seconds as usize).expect("a second for each");
            possible += most(own);
            let settled = own.get(scenario.fleet.recovery() as usize..).unwrap_or_default();
            (settled_goodput, settled_mean) =
                (settled_goodput.min(goodput(settled)), settled_mean.max(latency(settled)));
            // It counts to the end of the first five good seconds, so it is never less than 5.
            let good =
                own.windows(5).position(|span| goodput(span) >= 0.9 && latency(span) <= slowest);
            let worst = &mut recoveries[usize::from(phase.is_hard)];
            if phase.load >= 0.1 && !phase.is_down {
                *worst = worst.max(good.map_or(f64::INFINITY, |start| start as f64 + 5.0));
            }
        }
        let fifth =
            |n: usize| latency(&seconds[(n - 1) * seconds.len() / 5..n * seconds.len() / 5]);
        let later = seconds.get(FIRST_MINUTE..).unwrap_or_default();
        Self {
            goodput: sum(&seconds, |s| s.served) / possible,
            mean: latency(&seconds),
            settled_goodput,
            settled_mean,
            lowest_limit: seconds.iter().map(|second| second.limit).min().unwrap_or(0),
            p99,
            refused: refused[0],
            later_refused: sum(later, |s| s.refused) / sum(later, |s| s.offered).max(1.0),
            favoured_refused: refused[1],
            drift: fifth(5) / fifth(2),
            hard_recovery: recoveries[1],
            easy_recovery: recoveries[0],
            seconds,
        }
    }

    /// The worse of the two in each figure.
    pub fn worst(self, other: Self) -> Self {
        Self {
            goodput: self.goodput.min(other.goodput),
            mean: self.mean.max(other.mean),
            settled_goodput: self.settled_goodput.min(other.settled_goodput),
            settled_mean: self.settled_mean.max(other.settled_mean),
            lowest_limit: self.lowest_limit.min(other.lowest_limit),
            p99: self.p99.max(other.p99),
            refused: self.refused.max(other.refused),
            later_refused: self.later_refused.max(other.later_refused),
            favoured_refused: self.favoured_refused.max(other.favoured_refused),
            drift: self.drift.max(other.drift),
            hard_recovery: self.hard_recovery.max(other.hard_recovery),
            easy_recovery: self.easy_recovery.max(other.easy_recovery),
            seconds: self.seconds,
        }
    }
}

/// The targets that `score` misses. They are strict at the [usual](USUAL) setting.
pub fn misses(scenario: &Scenario, score: &Score) -> Vec<&'static str> {
    // A server that rejects shows nothing until it is too late, so the gate must stay further off.
    let is_usual = scenario.setting.seconds == USUAL.seconds && scenario.twist != Twist::Rejects;
    let is_healthy = scenario.twist == Twist::Mixed;
    let targets = [
        ("goodput", score.goodput >= if is_usual { 0.95 } else { 0.88 }),
        ("mean", score.mean <= if is_usual { 1.5 } else { 1.8 }),
        ("p99", !is_usual || score.p99 <= 2.0),
        ("refused", !is_healthy || score.refused <= if is_usual { 0.001 } else { 0.005 }),
        ("later refused", !is_healthy || score.later_refused <= 0.001),
        ("drift", !(is_usual && scenario.name == "drift") || score.drift <= 1.1),
        ("recovery", score.hard_recovery <= if is_usual { 15.0 } else { 40.0 }),
        ("recovery", score.easy_recovery <= if is_usual { 8.0 } else { 40.0 }),
    ];
    targets.into_iter().filter(|(_, is_met)| !is_met).map(|(name, _)| name).collect()
}
