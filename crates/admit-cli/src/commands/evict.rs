//! `admit evict`.

use admit::scope::FailureKind;

use crate::{args::scope::Scope, exit::Result, gates, output::refusal::FORMAT};

pub(super) fn evict(scope: &Scope, name: &str, ticket: u64, force: bool) -> Result {
    let gate = gates::find(scope, name)?;
    // An older gate is also in use, but force does not help there.
    let is_current = || gates::brief(gate.glance()).is_none_or(|status| status.format >= FORMAT);
    match gates::ask(if force { gate.force_evict(ticket) } else { gate.evict(ticket) }) {
        Ok(true) => Ok(0.into()),
        Ok(false) => {
            let hint = scope.hint(format_args!("status {name}"));
            Err(format!("{name} has no ticket {ticket}; see {hint}").into())
        }
        Err(failure) if failure.kind() == FailureKind::InUse && !force && is_current() => {
            Err(format!("{failure}, or add --force").into())
        }
        Err(failure) => Err(failure.into()),
    }
}
