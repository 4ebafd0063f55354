//! What the benchmarks share: interleaved rounds, tables and charts.

pub mod chart;
pub mod load;
pub mod simulation;
pub mod table;

use std::time::Instant;

/// What a benchmark's `main` returns.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs `work`, and returns the nanoseconds that it took for each of its `operations`.
pub fn time_each(operations: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64 / operations as f64
}

/// Returns the nanoseconds for each call of `operation`.
pub fn repeat(operations: usize, mut operation: impl FnMut()) -> f64 {
    time_each(operations, || {
        for _ in 0..operations {
            operation();
        }
    })
}

/// The value below which `share` of `values` lie, or NaN if there are none.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let index = (values.len().saturating_sub(1) as f64 * share).round() as usize;
    values.get(index).copied().unwrap_or(f64::NAN)
}

/// The middle value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// How many pairs of jobs started in the opposite order to the one in which they arrived.
pub fn pairs_out_of_order<T: Ord>(starts: &[T]) -> usize {
    starts
        .iter()
        .enumerate()
        .map(|(n, start)| starts[..n].iter().filter(|earlier| *earlier > start).count())
        .sum()
}
