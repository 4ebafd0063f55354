//! The subcommands that close, open and clear a gate.

use std::{process::ExitCode, time::Duration};

use admit_host::{FailureKind, Status};

use crate::{
    REFUSED, Result,
    gate::{Gate, Setup},
    progress::with_progress,
    scope::Scope,
    screen::say,
};

/// The most holders that `drain` names.
const NAMED_HOLDERS: usize = 10;

fn existing(scope: &Scope, name: &str) -> Result<Gate> {
    Ok(Gate::find(scope, name, Setup::default())?)
}

pub(crate) fn drain(scope: &Scope, name: &str, timeout: Option<Duration>) -> Result {
    let gate = Gate::find(scope, name, Setup { timeout, ..Setup::default() })?;
    gate.close()?;
    let holders = gate.status()?.holders;
    for holder in holders.iter().take(NAMED_HOLDERS) {
        say(format_args!("waiting for {holder}"));
    }
    if holders.len() > NAMED_HOLDERS {
        say(format_args!("and for {} more", holders.len() - NAMED_HOLDERS));
    }
    let left = |status: &Status| {
        Some(format!("waiting for {name} to drain: {} in use", status.stats.in_use))
    };
    let drain = gate.drained().timeout(timeout.unwrap_or(Duration::MAX));
    match with_progress(|| gate.glance(), left, false, || drain.blocking()) {
        Ok(()) => say(format_args!(
            "{name} is drained, and closed until {}",
            scope.hint(format_args!("open {name}"))
        )),
        Err(failure) if failure.kind() == FailureKind::NotDrained => {
            say(failure);
            return Ok(ExitCode::from(REFUSED));
        }
        Err(failure) => return Err(failure.into()),
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn open(scope: &Scope, name: &str) -> Result {
    existing(scope, name)?.open()?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn evict(scope: &Scope, name: &str, ticket: u64, force: bool) -> Result {
    let evicted = match existing(scope, name)? {
        Gate::Host(gate) if force => gate.force_evict(ticket),
        gate => gate.evict(ticket),
    };
    let explain = |failure: admit_host::Failure| match failure.kind() {
        FailureKind::InUse if !force => format!("{failure}, or add --force"),
        _ => failure.to_string(),
    };
    if !evicted.map_err(explain)? {
        return Err(format!(
            "{name} has no ticket {ticket}; see {}",
            scope.hint(format_args!("status {name}"))
        )
        .into());
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn remove(scope: &Scope, name: &str) -> Result {
    existing(scope, name)?.remove()?;
    Ok(ExitCode::SUCCESS)
}
