//! The subcommands that change a gate's settings, and how those are put into words.

use std::{
    io::{IsTerminal, Write, stderr, stdout},
    process::ExitCode,
};

use admit::scope::{Change, KeyChange, KeyRule, Settings, printable};

use crate::{
    Result,
    args::{self, KeyOptions},
    creation::find_or_create,
    gate::{Gate, Setup},
    scope::Scope,
    screen::{notice, say},
    sizes::Scale,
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
                .filter(|short| crate::sizes::parse(short) == Ok(units))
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
            old: old.map(|old| list(&old.to_status().completed().slots)),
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
        notice(format_args!(
            "{name} keeps its settings ({kept}); to change them, run {}",
            scope.hint(format_args!("limit {name} {words}"))
        ));
    }
}

pub(crate) fn limit(scope: &Scope, options: &args::Settings) -> Result {
    let (name, mut change) = (&options.name, options.to_change(scope)?);
    let setup = Setup { settings: change.clone(), ..Setup::default() };
    let (gate, is_new) = find_or_create(scope, name, setup, &format!("admit limit {name} 4"))?;
    if is_new {
        say(format_args!("created the gate {name} {}", scope.location()));
    }
    let old = is_watched().then(|| gate.settings().ok().filter(|_| !is_new));
    gate.server_warnings().into_iter().for_each(say);
    gate.change(change.clone())?;
    if let Some(old) = old {
        let limit = gate.settings()?.limit;
        change.limit = change.limit.or(change.slots.as_ref().map(|_| limit));
        let describe = |Item { name, new, old, .. }: Item| match old {
            None => format!("the new gate's {name} is {new}"),
            Some(old) if old == new => format!("the {name} stays at {new}"),
            Some(old) => format!("the {name} was {old} and is now {new}"),
        };
        let text =
            Vec::from_iter(items(&change, old.as_ref()).into_iter().map(describe)).join(", and ");
        confirm(format!("{name}: {text}{}", if limit == 0 { "; the gate is paused" } else { "" }))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn key(
    scope: &Scope,
    KeyOptions { name, key, limit, share, reset }: KeyOptions,
) -> Result {
    let default = KeyRule::default();
    let (limit, share) = (
        limit.map(Some).or(reset.then_some(default.limit)),
        share.or(reset.then_some(default.share)),
    );
    let change =
        Change { key: Some(KeyChange { key: key.clone(), limit, share }), ..Change::default() };
    let gate = Gate::find(scope, &name, Setup::default())?;
    gate.change(change)?;

    let settings = gate.settings()?;
    let rule = settings.keys.get(&key).copied().unwrap_or(default);
    let show = |cap: usize| Scale::for_limit(settings.limit).show(cap);
    let cap = rule.limit.map_or_else(
        || format!("the gate's cap of {}", show(settings.per_key)),
        |cap| format!("a cap of {}", show(cap)),
    );
    let text =
        format!("{name}: the key \"{}\" has {cap} and a share of {}", printable(&key), rule.share);
    match limit.is_none() && share.is_none() {
        true => writeln!(stdout(), "{text}")?,
        false => confirm(text)?,
    }
    if share.is_some_and(|share| share != default.share) && !settings.fair {
        say(format_args!(
            "shares have no effect until {}",
            scope.hint(format_args!("limit {name} --fair"))
        ));
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn upgrade(scope: &Scope, name: &str) -> Result {
    Gate::find(scope, name, Setup::default())?.upgrade()?;
    confirm(format!("{name} is in format 2"))?;
    Ok(ExitCode::SUCCESS)
}

fn is_watched() -> bool {
    stdout().is_terminal() || stderr().is_terminal()
}

/// Tells a person what has been done. A script gets only the exit status.
fn confirm(text: String) -> Result<()> {
    if stdout().is_terminal() {
        writeln!(stdout(), "{text}")?;
    } else if stderr().is_terminal() {
        say(text);
    }
    Ok(())
}
