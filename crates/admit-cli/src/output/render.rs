//! A gate's status as text and as JSON.

use std::{cmp::Reverse, collections::BTreeMap};

use admit::{
    Priority, Reason, Stats, UNLIMITED,
    scope::{Entry, KeyBy, Status},
};
use serde_json::{Value, json};

use super::{
    pause::{Paused, show_seconds},
    rates,
    settings::all_unapplied,
};
use crate::args::{
    scope::{Location, Scope},
    sizes::Scale,
};

const BAR: usize = 20;

pub(crate) fn to_json(name: &str, status: &Status, location: &Location) -> Value {
    let mut object = json!(status);
    object["name"] = name.into();
    object["location"] = location.text.as_str().into();
    object
}

pub(crate) fn to_text(scope: &Scope, name: &str, status: &Status) -> String {
    let Stats { limit, in_use, waiting, admitted, queued, cancelled, .. } = status.stats;
    let filled = (BAR as u128 * in_use as u128)
        .div_ceil(limit as u128 + u128::from(limit == 0))
        .min(BAR as u128) as usize;
    let bar = "#".repeat(filled) + &".".repeat(BAR - filled);
    let scale = Scale::for_limit(limit);
    let mut text = format!(
        "{name}  [{bar}]  {} of {} in use, {waiting} waiting",
        scale.show(in_use),
        scale.show(limit)
    );
    if status.max_waiting != UNLIMITED {
        text += &format!(" (at most {})", status.max_waiting);
    }
    if status.per_key != UNLIMITED {
        text += &format!(", {} per key", scale.show(status.per_key));
    }
    text.extend(status.fair.then_some(", fair"));
    text.extend((status.key_by == KeyBy::User).then_some(", keyed by user"));
    text.extend(status.closed.then_some(", closed"));
    text.extend(Paused::gate(status).map(|paused| format!(", {}", paused.state())));
    text.push('\n');
    if !status.slots.is_empty() {
        let variable = status.slot_env.as_ref().map(|variable| format!(" (in {variable})"));
        text += &format!("  slots: {}{}\n", status.slots.join(","), variable.unwrap_or_default());
    }
    text.extend(status.rates.iter().map(rates::usage_line));
    text.extend(all_unapplied(scope, name, status).iter().map(|why| format!("  {why}\n")));

    let head = ["KEY", "IN USE", "WAITING", "LIMIT", "SHARE", "STATE"];
    text += &table(head, key_rows(status, scale));
    let holders = status.holders.iter().map(|entry| row("holding", entry, scale));
    let rows =
        holders.chain(status.waiters.iter().map(|entry| row("waiting", entry, scale))).collect();
    text += &table(
        ["TICKET", "STATE", "PID", "USER", "PRIORITY", "WEIGHT", "SLOTS", "AGE", "KEY", "LABEL"],
        rows,
    );

    let reasons = Reason::ALL.iter().map(|&reason| (status.stats.refused(reason), reason));
    let reasons: Vec<String> =
        reasons.filter(|(n, _)| *n > 0).map(|(n, reason)| format!("{n} {reason}")).collect();
    let reasons =
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) };
    let refused = status.stats.refused_total();
    text + &format!(
        "  totals: {admitted} admitted, {queued} queued, {refused} refused{reasons}, \
         {cancelled} cancelled\n"
    )
}

/// Nothing, if there are no rows. A column in which every cell is empty is left out.
fn table<const N: usize>(head: [&str; N], rows: Vec<[String; N]>) -> String {
    let is_used: [bool; N] = std::array::from_fn(|n| rows.iter().any(|row| !row[n].is_empty()));
    let head = (!rows.is_empty()).then(|| head.map(String::from));
    let rows = || head.iter().chain(&rows);
    let widths: [usize; N] =
        std::array::from_fn(|n| rows().map(|row| row[n].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cell =
            |n: usize| format!("  {:1$}", if row[n].is_empty() { "-" } else { &row[n] }, widths[n]);
        let line: String = (0..N).filter(|&n| is_used[n]).map(cell).collect();
        format!("{}\n", line.trim_end())
    };
    rows().map(line).collect()
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Usage {
    pub(crate) units: usize,
    pub(crate) waiters: usize,
}

/// Sums the entries that have the same key, or the same label.
pub(crate) fn usage_by(
    status: &Status,
    text: fn(&Entry) -> &Option<String>,
) -> BTreeMap<&str, Usage> {
    let mut sums = BTreeMap::<&str, Usage>::new();
    let holders = status.holders.iter().map(|entry| (entry, entry.weight, 0));
    for (entry, units, waiters) in holders.chain(status.waiters.iter().map(|entry| (entry, 0, 1))) {
        if let Some(text) = text(entry) {
            let sum = sums.entry(text).or_default();
            *sum = Usage { units: sum.units.saturating_add(units), waiters: sum.waiters + waiters };
        }
    }
    sums
}

/// The keys that are in the gate or have settings, with the busiest first.
fn key_rows(status: &Status, scale: Scale) -> Vec<[String; 6]> {
    let settings = BTreeMap::from_iter(status.key_settings.iter().map(|own| (&*own.key, own)));
    let mut sums = usage_by(status, |entry| &entry.key);
    for key in settings.keys() {
        sums.entry(key).or_default();
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    let row = |(key, usage): (&str, Usage)| {
        let own = settings.get(key);
        let limit = own.and_then(|own| own.limit).map(|cap| scale.show(cap)).unwrap_or_default();
        let share = own.map(|own| own.share.to_string()).unwrap_or_default();
        let state = own.and_then(|own| Paused::of_key(own)).map(Paused::state).unwrap_or_default();
        [show_key(key), scale.show(usage.units), usage.waiters.to_string(), limit, share, state]
    };
    sums.into_iter().map(row).collect()
}

fn show_key(key: &str) -> String {
    if key.is_empty() { "\"\"" } else { key }.into()
}

fn row(state: &str, entry: &Entry, scale: Scale) -> [String; 10] {
    let pid = entry.job_pid.or(entry.pid).map_or("?".into(), |pid| pid.to_string());
    [
        entry.ticket.to_string(),
        state.into(),
        entry.host.iter().fold(pid, |pid, host| format!("{pid}@{host}")),
        entry.user.clone().unwrap_or_default(),
        if entry.priority == Priority::Normal { "" } else { entry.priority.as_str() }.into(),
        scale.show(entry.weight),
        entry.slots.join(","),
        show_seconds(entry.age.as_secs()),
        entry.key.as_deref().map_or("-".into(), show_key),
        entry.label.clone().unwrap_or("-".into()),
    ]
}
