//! `admit open`.

use crate::{
    args::scope::Scope,
    exit::Result,
    gates::{self, ask},
    output::{
        messages::{confirm, is_watched},
        refusal::but_still,
    },
};

pub(super) fn open(scope: &Scope, name: &str) -> Result {
    let gate = gates::find(scope, name)?;
    ask(gate.open())?;
    if is_watched() {
        let but = but_still(scope, name, &ask(gate.glance())?, true);
        confirm(format!("{name}: the gate is open{but}"))?;
    }
    Ok(0.into())
}
