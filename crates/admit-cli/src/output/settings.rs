//! A gate's settings, put into words.

use admit::scope::{Change, Settings, printable};

use super::messages::notice;
use crate::args::{
    scope::Scope,
    sizes::{self, Scale},
    values::weight_advice,
};

const SLOTS: &str = "list of slots";

/// One setting that a change has a value for.
struct Item {
    name: &'static str,
    /// What gives it that value, on the command line of `admit limit`.
    words: String,
    new: String,
    /// Its value in the settings that it is compared with.
    old: Option<String>,
}

fn items(change: &Change, old: Option<&Settings>) -> Vec<Item> {
    let bound = |name, flag: &str, new: Option<usize>, old: Option<usize>| {
        let exact = |units: usize| {
            Some(Scale::for_limit(units).show(units))
                .filter(|short| sizes::parse(short) == Ok(units))
        };
        let show = |units: usize| exact(units).unwrap_or_else(|| admit::scope::show_bound(units));
        new.map(|new| Item {
            name,
            words: format!("{flag}{}", show(new)),
            new: show(new),
            old: old.map(show),
        })
    };
    let order = |fair: bool| if fair { "fair shares" } else { "arrival" }.to_owned();
    let list = |slots: &[String]| if slots.is_empty() { "empty".into() } else { slots.join(",") };
    let all = [
        bound("limit", "", change.limit, old.map(|old| old.limit)),
        bound("cap for each key", "--per-key ", change.per_key, old.map(|old| old.per_key)),
        change.fair.map(|fair| Item {
            name: "order",
            words: if fair { "--fair" } else { "--no-fair" }.into(),
            new: order(fair),
            old: old.map(|old| order(old.fair)),
        }),
        bound(
            "bound on waiters",
            "--max-waiting ",
            change.max_waiting,
            old.map(|old| old.max_waiting),
        ),
        change.slots.as_ref().map(|slots| Item {
            name: SLOTS,
            words: format!("--slots {}", shlex::try_quote(&slots.join(",")).unwrap_or_default()),
            new: list(slots),
            old: old.map(|old| list(&Vec::from_iter(old.slots.iter().map(|name| printable(name))))),
        }),
    ];
    all.into_iter().flatten().collect()
}

/// Tells a user who gave `run` other settings than the stored ones that those stand.
pub(crate) fn mention_stored(scope: &Scope, name: &str, stored: &Settings, asked: &Change) {
    let mut items = items(asked, Some(stored));
    items.retain(|item| item.old.as_ref() != Some(&item.new));
    if let Some(advice) = asked.slots.as_deref().and_then(weight_advice)
        && let Some(index) = items.iter().position(|item| item.name == SLOTS)
    {
        items.remove(index);
        notice(format_args!("{name}: {advice}"));
    }
    let kept = items
        .iter()
        .map(|item| format!("{}: {}", item.name, item.old.as_deref().unwrap_or_default()));
    let kept = Vec::from_iter(kept).join("; ");
    let words = Vec::from_iter(items.iter().map(|item| &*item.words)).join(" ");
    if !items.is_empty() {
        let hint = scope.hint(format_args!("limit {name} {words}"));
        notice(format_args!("{name} keeps its settings ({kept}); to change them, run {hint}"));
    }
}

/// Says what `change` did to the `old` settings, which a new gate does not have.
pub(crate) fn describe(change: &Change, old: Option<&Settings>) -> String {
    let describe = |Item { name, new, old, .. }: Item| match old {
        None => format!("the new gate's {name} is {new}"),
        Some(old) if old == new => format!("the {name} stays at {new}"),
        Some(old) => format!("the {name} was {old} and is now {new}"),
    };
    Vec::from_iter(items(change, old).into_iter().map(describe)).join(", and ")
}
