//! Why a request was refused, or cannot join the queue.

use admit::{KeySettings, Reason, Refusal, scope::Status};

use super::{
    messages::{notice, say},
    pause::Paused,
};
use crate::{
    args::{Request, scope::Scope, sizes::Scale},
    exit::REFUSED,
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
        || matches!(refusal.reason(), Reason::TooLarge | Reason::Closed);
    match lasts {
        true => say(text),
        false => notice(text),
    }
    if refusal.reason() == Reason::TooLarge { REFUSED } else { job.refused_exit_code }
}

pub(crate) fn closed(scope: &Scope, name: &str) -> String {
    format!("the gate is closed; {} opens it", scope.hint(format_args!("open {name}")))
}

pub(crate) fn limit_is_zero(scope: &Scope, name: &str) -> String {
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
    Request { name, weight, .. }: &Request,
    key: Option<&str>,
) -> String {
    if let Some(why) = status.and_then(older_client) {
        return why;
    }
    let obstacles = [
        paused.map(|paused| paused.with_remedy(scope, name)),
        has_no_units(status).then(|| limit_is_zero(scope, name)),
    ];
    let stopped = Vec::from_iter(obstacles.into_iter().flatten()).join("; also, ");
    match refusal.reason() {
        Reason::Closed => closed(scope, name),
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
