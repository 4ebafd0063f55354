//! Noticing a `run` that could only wait for its own ancestors.

use admit::__scope::exceeds;
use admit_host::{Entry, Status};

use crate::{
    Result,
    gate::{Ask, Gate},
};

/// The tickets of a job's ancestors, as `GATE:TICKET` with spaces between.
pub(crate) const VARIABLE: &str = "ADMIT_HELD";

/// The variable's value for a job that holds `ticket`.
pub(crate) fn with_ticket(gate: &Gate, ticket: u64) -> String {
    let inherited = std::env::var(VARIABLE).unwrap_or_default();
    format!("{inherited} {}:{ticket}", gate.identity()).trim_start().into()
}

pub(crate) fn check(gate: &Gate, name: &str, ask: &Ask<'_>) -> Result<()> {
    let Ok(inherited) = std::env::var(VARIABLE) else { return Ok(()) };
    let prefix = gate.identity() + ":";
    let tickets: Vec<u64> =
        inherited.split(' ').filter_map(|word| word.strip_prefix(&prefix)?.parse().ok()).collect();
    if tickets.is_empty() {
        return Ok(());
    }
    let status = gate.status()?;
    let ancestors: Vec<&Entry> =
        status.holders.iter().filter(|h| tickets.contains(&h.ticket)).collect();
    match ancestors.last() {
        Some(parent) if is_stuck(&status, &ancestors, ask) => Err(format!(
            "this run of {name} could only wait for its own ancestor, {parent}; use another gate or \
             raise the limit, or unset {VARIABLE} if the ancestor does not wait for it"
        )
        .into()),
        _ => Ok(()),
    }
}

/// Whether the request, or a waiter that it may not pass, needs units that the ancestors hold.
fn is_stuck(status: &Status, ancestors: &[&Entry], ask: &Ask<'_>) -> bool {
    // A pause ends by an operator's hand, and a request that is too large is refused.
    let needs = |weight: usize, bound: usize, key: Option<&str>| {
        let theirs = ancestors.iter().filter(|a| key.is_none() || a.key.as_deref() == key);
        let theirs = theirs.fold(0, |sum, ancestor| ancestor.weight.saturating_add(sum));
        bound > 0 && !exceeds(weight, bound) && weight > bound.saturating_sub(theirs)
    };
    let waiters = status.waiters.iter().map(|waiter| (waiter.weight, waiter.key.as_deref()));
    !status.closed
        && waiters.chain([(ask.weight.max(1), ask.key)]).any(|(weight, key)| {
            match key.is_some() && (status.per_key == 0 || needs(weight, status.per_key, key)) {
                true => key == ask.key && status.per_key > 0,
                false => needs(weight, status.stats.limit, None),
            }
        })
}
