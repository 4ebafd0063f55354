//! `admit pause`.

use std::time::Duration;

use admit::scope::{Change, Pause};

use crate::{
    args::scope::Scope,
    exit::Result,
    gates::{self, ask},
    output::{
        messages::{confirm, is_watched},
        pause::Paused,
    },
};

pub(super) fn pause(
    scope: &Scope,
    name: &str,
    key: Option<String>,
    length: Option<Duration>,
) -> Result {
    let gate = gates::find(scope, name)?;
    ask(gate.change(Change::pause(key.clone(), Pause::For(length.unwrap_or(Duration::MAX)))))?;
    if is_watched() {
        // A longer pause may stand.
        let status = ask(gate.glance())?;
        let paused = match &key {
            Some(key) => Paused::key(&status, key),
            None => Paused::gate(&status),
        };
        let text = paused.map(|paused| paused.with_remedy(scope, name));
        confirm(format!("{name}: {}", text.as_deref().unwrap_or("the pause has ended already")))?;
    }
    Ok(0.into())
}
