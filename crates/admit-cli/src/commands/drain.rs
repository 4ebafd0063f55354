//! `admit drain`.

use std::{process::ExitCode, time::Duration};

use admit::scope::{FailureKind, Status};

use crate::{
    args::scope::Scope,
    exit::{REFUSED, Result},
    gates,
    output::{messages::say, progress::with_progress},
};

/// The most holders that `drain` names.
const NAMED_HOLDERS: usize = 10;

pub(crate) fn drain(scope: &Scope, name: &str, timeout: Option<Duration>) -> Result {
    let patience = gates::patience(timeout);
    let gate = gates::open(scope, admit_open::builder(name), patience)?;
    gate.close().within(patience).blocking()?;
    let holders = gate.status().within(patience).blocking()?.holders;
    for holder in holders.iter().take(NAMED_HOLDERS) {
        say(format_args!("waiting for {holder}"));
    }
    if holders.len() > NAMED_HOLDERS {
        say(format_args!("and for {} more", holders.len() - NAMED_HOLDERS));
    }
    let left = |status: &Status| {
        Some(format!("waiting for {name} to drain: {} in use", status.stats.in_use))
    };
    let reopen = scope.hint(format_args!("open {name}"));
    let drain = gate.drained().timeout(timeout.unwrap_or(Duration::MAX));
    match with_progress(|| gates::brief(gate.glance()), left, false, || drain.blocking()) {
        Ok(()) => say(format_args!("{name} is drained, and closed until {reopen}")),
        Err(failure) if failure.kind() == FailureKind::NotDrained => {
            say(failure);
            return Ok(ExitCode::from(REFUSED));
        }
        Err(failure) => return Err(failure.into()),
    }
    Ok(ExitCode::SUCCESS)
}
