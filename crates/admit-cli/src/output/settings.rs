//! A gate's settings, put into words.

use admit::{
    Rate,
    scope::{Cause, Change, Settings, Status, Unapplied, printable, show_bound},
};

use super::{messages::notice, rates};
use crate::args::{
    scope::Scope,
    sizes::{self, Scale},
};

/// One setting that a change has a value for.
struct Item {
    /// Its name in [`Unapplied`].
    setting: &'static str,
    new: String,
    /// Its value in the settings that it is compared with.
    old: Option<String>,
}

impl Item {
    /// Why this value is not in force, if it is the last one that was declared.
    fn unapplied(&self, status: &Status) -> Option<Unapplied> {
        let mut all = status.unapplied.iter().map(readable);
        all.find(|one| one.setting == name_of(self.setting) && one.declared == self.new)
    }
}

fn name_of(setting: &str) -> &str {
    match setting {
        "per_key" => "cap for each key",
        "fair" => "order",
        "max_waiting" => "bound on waiters",
        "slots" => "list of slots",
        "slot_env" => "variable for slots",
        "key_by" => "default key",
        other => other,
    }
}

/// A size is shortened only if nothing is lost.
fn show_exact(units: usize) -> String {
    let short = Scale::for_limit(units).show(units);
    if sizes::parse(&short) == Ok(units) { short } else { show_bound(units) }
}

/// A value as a person reads it, from the text that a gate stores.
fn show_value(setting: &str, text: &str) -> String {
    match (setting, text) {
        ("limit" | "per_key" | "max_waiting", _) => text.parse().map_or(text.into(), show_exact),
        ("fair", "true") => "fair shares".into(),
        ("fair", _) => "arrival".into(),
        (_, "") => "empty".into(),
        _ => text.split(',').map(printable).collect::<Vec<_>>().join(","),
    }
}

fn readable(stored: &Unapplied) -> Unapplied {
    let mut one = stored.clone();
    one.declared = show_value(&stored.setting, &stored.declared);
    one.in_force = show_value(&stored.setting, &stored.in_force);
    one.setting = name_of(&stored.setting).into();
    one
}

fn items(change: &Change, old: Option<&Settings>) -> Vec<Item> {
    let item = |setting, new: Option<String>, get: fn(&Settings) -> String| {
        let old = old.map(|old| show_value(setting, &get(old)));
        Some(Item { setting, new: show_value(setting, &new?), old })
    };
    let all = [
        item("limit", change.limit.map(show_bound), |old| show_bound(old.limit)),
        item("per_key", change.per_key.map(show_bound), |old| show_bound(old.per_key)),
        item("fair", change.fair.map(|fair| fair.to_string()), |old| old.fair.to_string()),
        item("max_waiting", change.max_waiting.map(show_bound), |old| show_bound(old.max_waiting)),
        item("slots", change.slots.as_ref().map(|list| list.join(",")), |old| old.slots.join(",")),
        item("slot_env", change.slot_env.clone(), |old| old.slot_env.clone().unwrap_or_default()),
        item("key_by", change.key_by.map(|by| by.as_str().into()), |old| {
            old.key_by.as_str().into()
        }),
    ];
    all.into_iter().flatten().collect()
}

/// The values of a declaration that `status` does not have in force.
fn missing(status: &Status, declared: &Change) -> Vec<Item> {
    // A list of slots declares its length as the limit.
    let length = declared.slots.as_ref().map(Vec::len).filter(|&length| length > 0);
    let declared = Change { limit: declared.limit.or(length), ..declared.clone() };
    let mut items = items(&declared, Some(&status.settings()));
    items.retain(|item| item.old.as_ref() != Some(&item.new));
    items
}

/// Whether a status from before a declaration already tells what comes of it: each value is in
/// force, or has been declared before and is overridden.
pub(crate) fn is_outcome_known(status: &Status, declared: &Change) -> bool {
    let is_overridden =
        |item: &Item| item.unapplied(status).is_some_and(|one| one.cause == Cause::Overridden);
    let has_rates = |rates: &Vec<Rate>| {
        let in_force = rates::of_status(status);
        // A status does not show margins.
        let is_in_force =
            |rate: &Rate| in_force.contains(&rate.clone().margin(rate.period() / 100));
        rates.len() == in_force.len() && rates.iter().all(is_in_force)
    };
    missing(status, declared).iter().all(is_overridden) && declared.rates.iter().all(has_rates)
}

/// The rates that are not as the list `declared` has them, or that it leaves out.
fn unapplied_rates(status: &Status, declared: &[Rate]) -> Vec<Unapplied> {
    let is_own = |one: &&Unapplied| match (one.declared.parse(), one.in_force.parse()) {
        (Ok(rate), _) => declared.contains(&rate),
        (_, Ok(in_force)) => !declared.iter().any(|rate| rate.replaces(&in_force)),
        _ => false,
    };
    status.unapplied.iter().filter(|one| one.setting == "rate").filter(is_own).cloned().collect()
}

/// Tells the user which of the values that they declared are not in force, and why.
pub(crate) fn mention_unapplied(scope: &Scope, name: &str, status: &Status, declared: &Change) {
    let missing = missing(status, declared);
    let mut all = Vec::from_iter(missing.iter().filter_map(|item| item.unapplied(status)));
    all.extend(declared.rates.iter().flat_map(|rates| unapplied_rates(status, rates)));
    if !all.is_empty() {
        notice(format_args!("{name}: {}", explain(scope, name, &all)));
    }
}

/// A sentence for each setting whose value in force is not the declared one.
pub(crate) fn all_unapplied(scope: &Scope, name: &str, status: &Status) -> Vec<String> {
    status.unapplied.iter().map(|one| explain(scope, name, &[readable(one)])).collect()
}

fn explain(scope: &Scope, name: &str, all: &[Unapplied]) -> String {
    let text = Vec::from_iter(all.iter().map(|one| format!("the {one}"))).join("; ");
    match all.iter().any(|one| one.cause == Cause::Overridden) {
        true => {
            format!(
                "{text}; the operator can end that with {}",
                scope.hint(format_args!("limit {name} --reset"))
            )
        }
        false => text,
    }
}

/// `change`, and the values that a reset has changed besides.
pub(crate) fn differences(old: &Settings, new: Settings, change: Change) -> Change {
    fn changed<T: PartialEq>(old: &T, new: T) -> Option<T> {
        (*old != new).then_some(new)
    }
    Change {
        limit: change.limit.or(changed(&old.limit, new.limit)),
        per_key: change.per_key.or(changed(&old.per_key, new.per_key)),
        fair: change.fair.or(changed(&old.fair, new.fair)),
        max_waiting: change.max_waiting.or(changed(&old.max_waiting, new.max_waiting)),
        slots: change.slots.or(changed(&old.slots, new.slots)),
        rates: changed(&old.rates, new.rates),
        ..change
    }
}

/// Says what `change` did to the `old` settings, which a new gate does not have.
pub(crate) fn describe(change: &Change, old: Option<&Settings>) -> String {
    let describe = |Item { setting, new, old }: Item| match (name_of(setting), old) {
        (name, None) => format!("the new gate's {name} is {new}"),
        (name, Some(old)) if old == new => format!("the {name} stays at {new}"),
        (name, Some(old)) => format!("the {name} was {old} and is now {new}"),
    };
    let all = items(change, old).into_iter().chain(rates_item(change, old));
    Vec::from_iter(all.map(describe)).join(", and ")
}

/// The whole list of rates after an override, if that has touched any.
fn rates_item(change: &Change, old: Option<&Settings>) -> Option<Item> {
    let Change { rates: all, more_rates, fewer_rates, .. } = change;
    if all.is_none() && more_rates.is_empty() && fewer_rates.is_empty() {
        return None;
    }
    let mut new = all.clone().or(old.map(|old| old.rates.clone())).unwrap_or_default();
    new.retain(|rate| !fewer_rates.contains(&(rate.unit().map(String::from), rate.is_per_key())));
    for rate in more_rates {
        match new.iter_mut().find(|other| rate.replaces(other)) {
            Some(other) => *other = rate.clone(),
            None => new.push(rate.clone()),
        }
    }
    let old = old.map(|old| rates::list(&old.rates));
    Some(Item { setting: "list of rates", new: rates::list(&new), old })
}
