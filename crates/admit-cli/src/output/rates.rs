//! A gate's rates, put into words.

use std::time::Duration;

use admit::{
    Rate, RateUsage,
    rate::Costs,
    scope::{Entry, Status},
};

use super::pause::show_seconds;

pub(crate) fn of_status(status: &Status) -> Vec<Rate> {
    status.rates.iter().map(RateUsage::rate).collect()
}

pub(crate) fn list<'a>(rates: impl IntoIterator<Item = &'a Rate>) -> String {
    let all = Vec::from_iter(rates.into_iter().map(Rate::to_string));
    if all.is_empty() { "none".into() } else { all.join(", ") }
}

/// A line of `admit status`.
pub(crate) fn usage_line(usage: &RateUsage) -> String {
    let used = usage.used.map(|used| format!(", {used} used")).unwrap_or_default();
    format!("  rate: {}{used}\n", usage.rate())
}

/// It is rounded up, so that whoever waits for that long is not too early.
pub(crate) fn show_wait(wait: Duration) -> String {
    let tenths = wait.as_millis().div_ceil(100).max(1) as u64;
    match tenths.div_ceil(10) {
        _ if tenths < 100 => format!("{}.{}s", tenths / 10, tenths % 10),
        seconds @ ..3600 => show_seconds(seconds),
        seconds => show_seconds(seconds.next_multiple_of(60)),
    }
}

/// Which rate has no room for a waiter and for how long, as words to put after "it" or "a job".
pub(crate) fn wait_of(waiter: &Entry, status: &Status) -> Option<String> {
    let (index, left) = waiter.rate_wait?;
    let rate = status.rates.get(index)?.rate();
    Some(match left {
        Some(left) => format!("waits another {} for the rate {rate}", show_wait(left)),
        None => format!("waits for the rate {rate}"),
    })
}

/// Names the flags to add, if some of the `rates` count a cost that is not among the `costs`.
pub(crate) fn missing_costs(rates: &[Rate], costs: &Costs) -> Option<String> {
    let lacks = |rate: &&Rate| rate.unit().is_some_and(|unit| costs.get(unit).is_none());
    let unmet = Vec::from_iter(rates.iter().filter(lacks));
    let units = std::collections::BTreeSet::from_iter(unmet.iter().filter_map(|rate| rate.unit()));
    let flags = String::from_iter(units.iter().map(|unit| format!(" --cost {unit}=N")));
    let rates = if unmet.len() == 1 { "the rate" } else { "the rates" };
    (!unmet.is_empty())
        .then(|| format!("the job gives no cost for {rates} {}; add{flags}", list(unmet)))
}

/// Names a rate whose whole amount is below the job's cost, if there is one.
pub(crate) fn cost_too_large(rates: &[Rate], costs: &Costs, has_key: bool) -> Option<String> {
    let rate = costs.amounts(rates).exceeded(rates, has_key)?;
    let (unit, cost) = rate.unit().and_then(|unit| Some((unit, costs.get(unit)?)))?;
    Some(format!(
        "--cost {unit}={cost} is above the rate {rate}; lower it, or see `admit limit --help`"
    ))
}

#[test]
fn a_wait_is_rounded_up() {
    let shown = [0, 101, 9_950, 59_001, 3_600_001].map(|ms| show_wait(Duration::from_millis(ms)));
    assert_eq!(shown, ["0.1s", "0.2s", "10s", "1m00s", "1h01m"]);
}
