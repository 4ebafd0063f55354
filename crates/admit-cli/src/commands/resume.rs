//! `admit resume`.

use admit::scope::{Change, Pause, printable};

use crate::{
    args::scope::Scope,
    exit::Result,
    gates::{self, ask},
    output::{
        messages::{confirm, is_watched},
        pause::Paused,
        refusal::{closed, limit_is_zero},
    },
};

pub(super) fn resume(scope: &Scope, name: &str, key: Option<String>) -> Result {
    let gate = gates::find(scope, name)?;
    ask(gate.change(Change::pause(key.clone(), Pause::Resume)))?;
    if is_watched() {
        let status = ask(gate.glance())?;
        let paused_key = || status.key_settings.iter().find_map(Paused::of_key);
        let paused = Paused::gate(&status).or_else(|| paused_key().filter(|_| key.is_none()));
        let obstacle = match paused {
            _ if status.closed => Some(closed(scope, name)),
            _ if status.stats.limit == 0 => Some(limit_is_zero(scope, name)),
            paused => paused.map(|paused| paused.with_remedy(scope, name)),
        };
        let what = key.map_or("the gate".into(), |key| format!("the key \"{}\"", printable(&key)));
        let but = obstacle.map(|obstacle| format!(", but {obstacle}")).unwrap_or_default();
        confirm(format!("{name}: {what} is not paused{but}"))?;
    }
    Ok(0.into())
}
