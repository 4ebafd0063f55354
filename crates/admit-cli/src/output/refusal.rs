//! Why a request was refused, or cannot join the queue.

use admit::{KeySettings, Rate, Reason, Refusal, rate::Costs, scope::Status};

use super::{
    messages::{notice, say},
    pause::Paused,
    rates,
};
use crate::{
    args::{Request, scope::Scope, sizes::Scale},
    exit::{FAILED, REFUSED},
    sys::MAX_TICKETS,
};

/// The format in which this build stores gates.
pub(crate) const FORMAT: u32 = 3;

/// Says so if the gate cannot take requests, because an older admit still has a ticket in it.
pub(crate) fn older_client(status: &Status) -> Option<String> {
    let first = status.holders.iter().chain(&status.waiters).next();
    first.filter(|_| status.format < FORMAT).map(|first| {
        format!("an older admit uses the gate, and all its jobs must finish first, such as {first}")
    })
}

/// Tells the user of a refusal, and returns the exit code for it.
pub(crate) fn report(
    refusal: Refusal,
    scope: &Scope,
    status: Option<&Status>,
    job: &Request,
    key: Option<&str>,
) -> u8 {
    let paused = match refusal.reason() {
        Reason::Paused => {
            // The pause may have ended since, or the gate may not have answered.
            let own =
                Paused { key: key.filter(|_| refusal.key_limited()), left: refusal.retry_after() };
            status.and_then(|status| Paused::longest(status, key)).or(Some(own))
        }
        _ => status.and_then(|status| Paused::longest(status, key)),
    };
    let text =
        format!("{}: refused: {}", job.name, explain(refusal, scope, status, paused, job, key));
    // `--quiet` is for a gate that is busy. These last until a person acts.
    let lasts = has_no_units(status)
        || paused.is_some_and(|paused| paused.left.is_none())
        || matches!(refusal.reason(), Reason::TooLarge | Reason::CostMissing | Reason::Closed)
        || zero_rate(refusal, status, job, key).is_some();
    match lasts {
        true => say(text),
        false => notice(text),
    }
    match refusal.reason() {
        Reason::TooLarge => REFUSED,
        Reason::CostMissing => FAILED,
        _ => job.refused_exit_code,
    }
}

fn costs_of(job: &Request) -> Costs {
    job.costs.iter().cloned().collect()
}

/// A rate with an amount of 0 that has kept the job out, as it will until a person raises it.
fn zero_rate(
    refusal: Refusal,
    status: Option<&Status>,
    job: &Request,
    key: Option<&str>,
) -> Option<Rate> {
    let status =
        status.filter(|_| matches!(refusal.reason(), Reason::RateLimited | Reason::TimedOut));
    let rates = rates::of_status(status?);
    let amounts = costs_of(job).amounts(&rates);
    let stops = |(rate, cost): &(Rate, u64)| {
        rate.amount() == 0 && *cost > 0 && (key.is_some() || !rate.is_per_key())
    };
    rates.into_iter().zip(amounts.0).find(stops).map(|(rate, _)| rate)
}

fn closed(scope: &Scope, name: &str) -> String {
    format!("the gate is closed; {} opens it", scope.hint(format_args!("open {name}")))
}

fn limit_is_zero(scope: &Scope, name: &str) -> String {
    format!("the limit is 0; {} raises it", scope.hint(format_args!("limit {name} N")))
}

fn has_no_units(status: Option<&Status>) -> bool {
    status.is_some_and(|status| status.stats.limit == 0)
}

fn explain(
    refusal: Refusal,
    scope: &Scope,
    status: Option<&Status>,
    paused: Option<Paused<'_>>,
    job: &Request,
    key: Option<&str>,
) -> String {
    let Request { name, weight, .. } = job;
    // These would stand even if the older admit's jobs had gone.
    let is_final = matches!(refusal.reason(), Reason::Closed | Reason::TooLarge);
    if let Some(why) = status.and_then(older_client).filter(|_| !is_final) {
        return why;
    }
    let (rates, costs) = (status.map(rates::of_status).unwrap_or_default(), costs_of(job));
    if refusal.reason() == Reason::TooLarge
        && let Some(why) = rates::cost_too_large(&rates, &costs, key.is_some())
    {
        return why;
    }
    let obstacles = [
        paused.map(|paused| paused.with_remedy(scope, name)),
        has_no_units(status).then(|| limit_is_zero(scope, name)),
        zero_rate(refusal, status, job, key).map(|rate| {
            let hint = scope.hint(format_args!("limit {name} --rate RATE"));
            format!("the rate is {rate}; {hint} raises it")
        }),
    ];
    let stopped = Vec::from_iter(obstacles.into_iter().flatten()).join("; also, ");
    match refusal.reason() {
        Reason::Closed => closed(scope, name),
        Reason::CostMissing => rates::missing_costs(&rates, &costs)
            .unwrap_or("the job gives no cost for one of the rates; add --cost NAME=N".into()),
        Reason::QueueFull => {
            let full = match status.map(|status| status.max_waiting) {
                Some(most) if most < MAX_TICKETS => format!(
                    "the queue is full, with --max-waiting {most}; \
                     try again later, or use a higher --priority"
                ),
                Some(_) => format!(
                    "the gate has {MAX_TICKETS} holders and waiters, which is the most; \
                     start fewer jobs at once"
                ),
                None => refusal.to_string(),
            };
            if stopped.is_empty() { full } else { format!("{full}; also, {stopped}") }
        }
        Reason::TooLarge
            if refusal == Refusal::cost_too_large(refusal.queued(), refusal.key_limited()) =>
        {
            refusal.to_string()
        }
        Reason::TooLarge => {
            let is_own = |own: &&KeySettings| Some(&*own.key) == key;
            let own_cap = status.and_then(|status| status.key_settings.iter().find(is_own)?.limit);
            let (bound, units, command) = match refusal.key_limited() {
                true if own_cap.is_some() => ("cap of its key", own_cap, "key"),
                true => ("cap for each key", status.map(|status| status.per_key), "limit"),
                false => ("limit", status.map(|status| status.stats.limit), "limit"),
            };
            let show = |units: usize| Scale::for_limit(units).show(units);
            let which =
                units.map(|units| format!(", which is {}", show(units))).unwrap_or_default();
            format!(
                "--weight {} is above the {bound}{which}; \
                 lower it, or see `admit {command} --help`",
                show(*weight)
            )
        }
        _ if !stopped.is_empty() => stopped,
        Reason::RateLimited => {
            let whose = if refusal.key_limited() { "its key" } else { "the gate" };
            match refusal.retry_after().map(rates::show_wait) {
                Some(wait) => format!("a rate of {whose} is used up; try again in {wait}"),
                None => format!("a rate of {whose} is used up; wait, or try again later"),
            }
        }
        Reason::TimedOut if !rates.is_empty() => {
            match refusal.retry_after().map(rates::show_wait) {
                Some(wait) => format!("the wait for a rate timed out; try again in {wait}"),
                None => refusal.to_string(),
            }
        }
        Reason::Full => {
            let why = status.and_then(|status| why_free_units_do_not_help(status, *weight));
            why.map_or(refusal.to_string(), |why| format!("{why}; wait, or try again later"))
        }
        _ => refusal.to_string(),
    }
}

/// The reason `Full` also stands for a gate that has free units, but not for this job.
fn why_free_units_do_not_help(Status { stats, .. }: &Status, weight: usize) -> Option<String> {
    let free = stats.limit.checked_sub(stats.in_use).filter(|&free| free > 0)?;
    let scale = Scale::for_limit(stats.limit);
    let usage = format!("{} of {} are in use", scale.show(stats.in_use), scale.show(stats.limit));
    if weight > free {
        return Some(format!("it needs {} units, and {usage}", scale.show(weight)));
    }
    (stats.waiting > 0).then(|| format!("{usage}, but other jobs are ahead of it"))
}

/// What still keeps jobs out after `open` or `resume`, as the end of a sentence.
pub(crate) fn but_still(scope: &Scope, name: &str, status: &Status, with_keys: bool) -> String {
    let paused_key = || status.key_settings.iter().find_map(Paused::of_key).filter(|_| with_keys);
    let obstacle = match Paused::gate(status).or_else(paused_key) {
        _ if status.closed => closed(scope, name),
        _ if status.stats.limit == 0 => limit_is_zero(scope, name),
        Some(paused) => paused.with_remedy(scope, name),
        None => return String::new(),
    };
    format!(", but {obstacle}")
}
