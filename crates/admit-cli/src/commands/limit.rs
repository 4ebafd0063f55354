//! `admit limit`.

use admit::{
    RateUsage,
    scope::{Change, Store},
};

use crate::{
    args::{Settings, scope::Scope},
    exit::Result,
    gates::{self, ask},
    output::{
        messages::{confirm, is_watched, say},
        pause::Paused,
        settings::{describe, differences},
    },
};

pub(super) fn limit(scope: &Scope, options: &Settings) -> Result {
    let (name, mut change) = (&options.name, options.to_change(scope)?);
    let open = |builder| gates::open(scope, builder, gates::patience(None));
    let example = format!("admit limit {name} 4");
    let (gate, is_new) = gates::find_or_create(scope, name, &change, &example, open)?;
    if is_new {
        say(format_args!("created the gate {name} {}", scope.location()?));
    }
    let old = is_watched().then(|| ask(gate.settings()).ok().filter(|_| !is_new));
    for warning in gate.warnings() {
        say(warning);
    }
    if !(change.fewer_rates.is_empty() && change.more_rates.is_empty()) {
        let rates = ask(gate.rates())?;
        mention_absent_rates(name, &rates, &change);
        mention_lost_words(name, &rates, &change);
    }
    ask(gate.change(change.clone()))?;
    if let Some(old) = old {
        let status = ask(gate.glance())?;
        let (new, limit) = (status.settings(), status.stats.limit);
        change.limit = change.limit.or(change.slots.as_ref().map(|_| limit));
        if let Some(old) = old.as_ref().filter(|_| change.reset) {
            change = differences(old, new, change);
        }
        let mut text = describe(&change, old.as_ref());
        if text.is_empty() {
            text += "no setting has changed, since no other value was declared";
        }
        text.extend((limit == 0).then_some("; the gate admits nobody"));
        text.extend(Paused::gate(&status).map(|it| format!("; {}", it.with_remedy(scope, name))));
        confirm(format!("{name}: {text}"))?;
    }
    Ok(0.into())
}

/// A removal that finds nothing is no error, but its unit or its flag may be a slip.
fn mention_absent_rates(name: &str, rates: &[RateUsage], change: &Change) {
    for (unit, per_key) in &change.fewer_rates {
        if !rates.iter().any(|rate| (&rate.unit, rate.per_key) == (unit, *per_key)) {
            let flag = if *per_key { "--key-rate" } else { "--rate" };
            let unit = unit.as_deref().unwrap_or("jobs");
            say(format_args!("{name} has no {flag} of {unit} to remove"));
        }
    }
}

/// Whoever only means to change an amount may not know that the rate has more to it.
fn mention_lost_words(name: &str, rates: &[RateUsage], change: &Change) {
    for old in rates.iter().map(RateUsage::rate) {
        if let Some(new) = change.more_rates.iter().find(|new| new.replaces(&old))
            && (old.is_paced() && !new.is_paced() || new.span() < old.span())
        {
            say(format_args!(
                "{name}: the rate {new} replaces {old}; to keep its pacing or its margin, \
                 repeat those words"
            ));
        }
    }
}
