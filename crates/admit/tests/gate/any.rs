//! An in-process gate behind `AnyGate`, and the errors that all scopes share.

use std::{error::Error as _, io};

use admit::{
    AnyGate, Gate, Priority, Reason, Refusal,
    scope::{Error, Failure, FailureKind},
};

use crate::support::queue;

#[test]
fn a_gate_without_keys_ignores_the_key_and_to_one_with_keys_no_key_is_the_empty_key() {
    let plain = AnyGate::from(Gate::new(2));
    let _both =
        [plain.acquire_for("a\n".repeat(999)), plain.acquire()].map(|r| r.blocking().unwrap());

    let keyed = AnyGate::from(Gate::builder(2).per_key::<String>(1).build().unwrap());
    let _permit = keyed.acquire().blocking().unwrap();
    assert_eq!(
        keyed.acquire_for("").no_wait().blocking().unwrap_err().refusal().unwrap().reason(),
        Reason::KeyFull
    );
}

#[test]
fn the_priority_and_the_call_site_reach_the_gate_also_through_and() {
    let gate = Gate::builder(2).track_holders().build().unwrap();
    let _held = gate.try_acquire().unwrap();
    let _heavy = queue(gate.acquire().weight(2));
    for any in [AnyGate::from(gate.clone()), AnyGate::from(Gate::new(1)).and(gate.clone())] {
        assert!(any.acquire().no_wait().blocking().is_err());
        let (_permit, line) =
            (any.acquire().priority(Priority::High).no_wait().blocking(), line!());
        assert!(
            gate.holders()
                .iter()
                .any(|h| (h.location.file(), h.location.line()) == (file!(), line))
        );
    }
}

#[test]
fn refusals_and_failures_become_io_errors_that_keep_their_cause() {
    use io::ErrorKind::*;
    let kinds = Reason::ALL.iter().map(|&reason| {
        let error = io::Error::from(Error::from(Refusal::new(reason, true)));
        assert_eq!(error.get_ref().unwrap().downcast_ref(), Some(&Refusal::new(reason, true)));
        error.kind()
    });
    assert!(kinds.eq([
        ConnectionRefused,
        InvalidInput,
        InvalidInput,
        TimedOut,
        ResourceBusy,
        ResourceBusy,
        ResourceBusy,
        ResourceBusy,
        ResourceBusy,
        TimedOut
    ]));

    let failure = Failure::new(FailureKind::NotFound, "no gate").with_source(std::fmt::Error);
    assert!(
        !failure.is_outage()
            && Error::from(failure.clone()).source().unwrap().is::<std::fmt::Error>()
    );
    let error = io::Error::from(Error::from(failure));
    assert_eq!((error.kind(), error.to_string()), (NotFound, "no gate".into()));
}
