//! Tests that state what a [`Store`] must do. They need the feature `conformance`.
//!
//! ```
//! use admit::scope::{Store, conformance};
//!
//! fn test_my_store<S: Store>(create_gate: fn(&str) -> S) {
//!     conformance::check(create_gate);
//! }
//! ```
//!
//! The crate's example `memory_store` is a small store that passes them.

mod admission;
mod control;
mod declarations;
mod pauses;
mod rates;
mod subject;
mod turns;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::subject::{Scenario, Subject, ok};
use super::{Change, SharedGate, Store};

const ADMISSION: [&[Scenario]; 3] = [admission::SCENARIOS, pauses::SCENARIOS, turns::SCENARIOS];

/// Runs every scenario on this thread, each on a gate of its own.
///
/// `create` makes a gate with the given name, any limit, and no other settings. A store that needs
/// a tokio runtime must have one entered, whose threads run its tasks.
///
/// # Panics
///
/// If the store fails a scenario. The message names all that failed.
pub fn check<S: Store>(create: impl FnMut(&str) -> S) {
    run(
        &[&ADMISSION[..], &[control::SCENARIOS, declarations::SCENARIOS, rates::SCENARIOS]]
            .concat()
            .concat(),
        create,
    );
}

/// Runs the part of [`check`] that an in-process gate passes too: weights, order, keys, timeouts,
/// cancellation, pauses, shares and closing.
///
/// The store must read its counts, and change its limit, its cap for each key, its keys' shares,
/// its pauses and its closed mark. It must be fair once it is told to be.
///
/// # Panics
///
/// As `check`.
pub fn check_admission<S: Store>(create: impl FnMut(&str) -> S) {
    run(&ADMISSION.concat(), create);
}

fn run<S: Store>(scenarios: &[Scenario], mut create: impl FnMut(&str) -> S) {
    let mut failed = Vec::new();
    for (index, (name, scenario)) in scenarios.iter().enumerate() {
        let gate = Subject(SharedGate::new(create(&format!("conformance-{index}"))));
        ok(gate.change(Change { limit: Some(3), per_key: Some(2), ..Change::default() }));
        if catch_unwind(AssertUnwindSafe(|| scenario(&gate))).is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "the store failed these scenarios: {failed:#?}");
}
