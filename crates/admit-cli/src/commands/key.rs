//! `admit key`.

use std::io::{Write, stdout};

use admit::{
    UNLIMITED,
    scope::{Change, KeyChange, KeyRule, printable},
};

use crate::{
    args::{KeyOptions, scope::Scope, sizes::Scale},
    exit::Result,
    gates::{self, ask},
    output::{
        messages::{confirm, say},
        pause::Paused,
    },
};

pub(crate) fn key(
    scope: &Scope,
    KeyOptions { name, key, limit, share, reset }: KeyOptions,
) -> Result {
    let default = KeyRule::default();
    let limit = limit.map(Some).or(reset.then_some(default.limit));
    let share = share.or(reset.then_some(default.share));
    let change = Change::from(KeyChange { key: key.clone(), limit, share, pause: None });
    let gate = gates::find(scope, &name)?;
    let is_query = limit.is_none() && share.is_none();
    if is_query {
        change.check()?
    } else {
        ask(gate.change(change))?
    }

    let settings = ask(gate.settings())?;
    let rule = settings.keys.get(&key).copied().unwrap_or(default);
    let show = |cap: usize| Scale::for_limit(settings.limit).show(cap);
    let cap = match (rule.limit, settings.per_key) {
        (Some(UNLIMITED), _) | (None, UNLIMITED) => "no cap".into(),
        (Some(cap), _) => format!("a cap of {}", show(cap)),
        (None, cap) => format!("the gate's cap of {}", show(cap)),
    };
    let mut text =
        format!("{name}: the key \"{}\" has {cap} and a share of {}", printable(&key), rule.share);
    if rule.paused_until.is_paused(0) {
        let paused = Paused { key: Some(&key), left: rule.paused_until.left(0) };
        text += &format!(", and is {}", paused.state());
    }
    match is_query {
        true => writeln!(stdout(), "{text}")?,
        false => confirm(text)?,
    }
    if share.is_some_and(|share| share != default.share) && !settings.fair {
        let hint = scope.hint(format_args!("limit {name} --fair"));
        say(format_args!("shares have no effect until {hint}"));
    }
    Ok(0.into())
}
