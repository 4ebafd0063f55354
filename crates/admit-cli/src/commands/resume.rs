//! `admit resume`.

use admit::scope::{Change, Pause, printable};

use crate::{
    args::scope::Scope,
    exit::Result,
    gates::{self, ask},
    output::{
        messages::{confirm, is_watched},
        refusal::but_still,
    },
};

pub(super) fn resume(scope: &Scope, name: &str, key: Option<String>) -> Result {
    let gate = gates::find(scope, name)?;
    ask(gate.change(Change::pause(key.clone(), Pause::Resume)))?;
    if is_watched() {
        let but = but_still(scope, name, &ask(gate.glance())?, key.is_none());
        let what = key.map_or("the gate".into(), |key| format!("the key \"{}\"", printable(&key)));
        confirm(format!("{name}: {what} is not paused{but}"))?;
    }
    Ok(0.into())
}
