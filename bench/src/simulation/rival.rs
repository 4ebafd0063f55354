//! The algorithms of the crate `tower-acc`, and a window of our own in front of them.

use std::time::Duration;

use tokio::time::Instant;
use tower_acc::{Aimd, Gradient2, Vegas};

/// A rival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Algorithm {
    Aimd,
    Vegas,
    Gradient2,
}

pub(super) struct Rival {
    algorithm: Box<dyn tower_acc::Algorithm>,
    window: Duration,
    since: Instant,
    sums: Sums,
}

#[derive(Default)]
struct Sums {
    count: u32,
    latency: Duration,
    peak: usize,
    any_overload: bool,
}

impl Rival {
    /// Its constants are the crate's defaults, and its bounds the same as admit's.
    pub(super) fn new(algorithm: Algorithm, windowed: bool, start: usize, ceiling: usize) -> Self {
        let algorithm: Box<dyn tower_acc::Algorithm> = match algorithm {
            Algorithm::Aimd => Box::new(
                Aimd::builder().initial_limit(start).min_limit(1).max_limit(ceiling).build(),
            ),
            Algorithm::Vegas => {
                Box::new(Vegas::builder().initial_limit(start).max_limit(ceiling).build())
            }
            Algorithm::Gradient2 => Box::new(
                Gradient2::builder().initial_limit(start).min_limit(1).max_limit(ceiling).build(),
            ),
        };
        let window = Duration::from_secs(windowed.into());
        Self { algorithm, window, since: Instant::now(), sums: Sums::default() }
    }

    /// Returns the limit. A window is one sample: its mean latency, its peak use, and any overload.
    pub(super) fn observe(&mut self, latency: Duration, in_use: usize, is_overload: bool) -> usize {
        self.sums.count += 1;
        self.sums.latency += latency;
        self.sums.peak = self.sums.peak.max(in_use);
        self.sums.any_overload |= is_overload;
        if self.since.elapsed() >= self.window {
            let Sums { count, latency, peak, any_overload } = std::mem::take(&mut self.sums);
            self.algorithm.update(latency / count, peak, any_overload, false);
            self.since = Instant::now();
        }
        self.algorithm.max_concurrency()
    }
}
