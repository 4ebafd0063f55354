//! `admit limit`.

use admit::scope::Store;

use crate::{
    args::{Settings, scope::Scope},
    exit::Result,
    gates::{self, ask},
    output::{
        messages::{confirm, is_watched, say},
        settings::describe,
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
    ask(gate.change(change.clone()))?;
    if let Some(old) = old {
        let limit = ask(gate.limit())?;
        change.limit = change.limit.or(change.slots.as_ref().map(|_| limit));
        let paused = if limit == 0 { "; the gate is paused" } else { "" };
        confirm(format!("{name}: {}{paused}", describe(&change, old.as_ref())))?;
    }
    Ok(0.into())
}
