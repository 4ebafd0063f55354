//! Declarations, overrides, and which of them is in force.

use std::sync::Arc;

use super::subject::{Scenario, Subject, now, ok, refused, scenarios, wait};
use crate::{
    Reason,
    scope::{Cause, Change, Error, Store, StorePermit, Terms},
};

pub(super) const SCENARIOS: &[Scenario] = scenarios![
    a_request_is_judged_by_the_stricter_setting_that_it_declares,
    a_looser_declaration_waits_for_the_earlier_tickets_alone,
    an_override_and_a_pause_outlast_declarations_and_a_reset_ends_only_the_override,
];

fn declare(gate: &Subject, limit: usize) {
    ok(gate.change(declaration(limit)));
}

fn declaration(limit: usize) -> Change {
    Change { is_declaration: true, limit: Some(limit), ..Change::default() }
}

/// The limit of the gate under test is an override, which this ends.
fn start_with(gate: &Subject, limit: usize) {
    declare(gate, limit);
    ok(gate.reset_settings());
    assert_eq!(ok(gate.limit()), limit);
}

fn now_declaring(gate: &Subject, limit: usize) -> Result<StorePermit, Error> {
    let declaration = Some(Arc::new(declaration(limit)));
    wait(Store::acquire(&gate.0, Terms { declaration, no_wait: true, ..Terms::default() }))
}

fn causes(gate: &Subject) -> Vec<Cause> {
    ok(gate.status()).unapplied.iter().map(|unapplied| unapplied.cause).collect()
}

fn a_request_is_judged_by_the_stricter_setting_that_it_declares(gate: &Subject) {
    start_with(gate, 4);
    let _held = now_declaring(gate, 2).unwrap();
    assert_eq!(ok(gate.limit()), 2);
    assert_eq!(refused(now_declaring(gate, 1)), (Reason::Full, false));
}

fn a_looser_declaration_waits_for_the_earlier_tickets_alone(gate: &Subject) {
    start_with(gate, 4);
    let earlier = now_declaring(gate, 2).unwrap();
    declare(gate, 5);
    let _later = now(gate.weight(1)).unwrap();
    let waiters = [2, 2].map(|weight| gate.queue(gate.weight(weight)));
    assert_eq!((ok(gate.limit()), causes(gate)), (2, vec![Cause::Deferred]));
    drop(earlier);
    let _both = waiters.map(|waiter| wait(waiter).unwrap());
    assert_eq!((ok(gate.limit()), causes(gate)), (5, vec![]));
}

fn an_override_and_a_pause_outlast_declarations_and_a_reset_ends_only_the_override(gate: &Subject) {
    start_with(gate, 4);
    ok(gate.set_limit(1));
    ok(gate.pause());
    declare(gate, 8);
    assert_eq!((ok(gate.limit()), causes(gate)), (1, vec![Cause::Overridden]));
    ok(gate.reset_settings());
    assert_eq!((ok(gate.limit()), causes(gate)), (8, vec![]));
    assert_eq!(refused(now_declaring(gate, 2)), (Reason::Paused, false));
}
