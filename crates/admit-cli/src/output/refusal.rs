//! Why a request was refused, or cannot join the queue.

use admit::{KeySettings, Reason, Refusal, scope::Status};

use super::messages::{notice, say};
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
) -> u8 {
    let text = format!("{}: refused: {}", job.name, explain(refusal, scope, status, job));
    // `--quiet` is for a gate that is busy. These last until a person acts.
    match is_paused(status) || matches!(refusal.reason(), Reason::TooLarge | Reason::Closed) {
        true => say(text),
        false => notice(text),
    }
    if refusal.reason() == Reason::TooLarge { REFUSED } else { job.refused_exit_code }
}

fn is_paused(status: Option<&Status>) -> bool {
    status.is_some_and(|status| status.stats.limit == 0)
}

fn explain(
    refusal: Refusal,
    scope: &Scope,
    status: Option<&Status>,
    Request { name, weight, key, .. }: &Request,
) -> String {
    if let Some(why) = status.and_then(older_client) {
        return why;
    }
    let paused =
        || format!("the gate is paused; {} resumes it", scope.hint(format_args!("limit {name} N")));
    match refusal.reason() {
        Reason::Closed => {
            format!("the gate is closed; {} opens it", scope.hint(format_args!("open {name}")))
        }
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
            if is_paused(status) { format!("{full}; also, {}", paused()) } else { full }
        }
        Reason::TooLarge => {
            let is_own = |own: &&KeySettings| Some(&own.key) == key.as_ref();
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
        _ if is_paused(status) => paused(),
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
