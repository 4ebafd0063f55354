//! The settings that a request declares, and the notice if they are not in force.

use std::{sync::mpsc, thread, time::Duration};

use admit::scope::{Change, Detail, SharedGate, Status, Store, block_on};

use crate::{
    args::{Request, scope::Scope},
    gates,
    output::{
        messages::{is_quiet, notice},
        settings::{is_outcome_known, mention_unapplied},
    },
    sys::without_signals,
};

/// By then a request that still waits has made its declaration. It is before the first progress
/// line.
const DELAY: Duration = Duration::from_millis(250);

/// What to declare to a gate that has the `stored` settings, if anything.
pub(super) fn to_make(options: &Request, asked: &Change, stored: &Status) -> Option<Change> {
    let mut change = asked.clone();
    // Such a slip would leave the gate with one unit, for all its users.
    if let Some(advice) = options.weight_advice()
        && let Some(slots) = change.slots.take_if(|slots| *slots != stored.slots)
    {
        let (name, only) = (&options.name, slots.concat());
        notice(format_args!("{name} keeps its slots: {advice}; for one name, use --slots {only},"));
    }
    (change != Change { is_declaration: true, ..Change::default() }).then_some(change)
}

/// Runs `wait`, which makes the declaration, and says which of its values are not in force.
///
/// The gate is read again only if the settings from `before` leave that open.
pub(super) fn with_notice<T>(
    scope: &Scope,
    gate: &SharedGate,
    before: &Status,
    declared: Option<&Change>,
    wait: impl FnOnce() -> T,
) -> T {
    let Some(declared) = declared.filter(|_| !is_quiet()) else { return wait() };
    if is_outcome_known(before, declared) {
        mention_unapplied(scope, gate.name(), before, declared);
        return wait();
    }
    let mention = || {
        if let Ok(after) = block_on(gate.read(Detail::Settings, gates::BRIEF)) {
            mention_unapplied(scope, gate.name(), &after, declared);
        }
    };
    let (done, waiting) = mpsc::channel::<()>();
    thread::scope(|threads| {
        let later = move || {
            let _ = waiting.recv_timeout(DELAY);
            mention();
        };
        let thread = without_signals(|| thread::Builder::new().spawn_scoped(threads, later));
        let result = wait();
        drop(done);
        if thread.is_err() {
            mention();
        }
        result
    })
}
