//! The fast path must serve whenever it can. No result shows whether it did: only speed would
//! suffer.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use crate::Gate;

fn is_open<K>(gate: &Gate<K>) -> bool {
    !gate.engine.fast_path.is_sealed()
}

#[test]
fn the_fast_path_is_open_exactly_while_no_decision_is_needed() {
    let gate = Gate::new(2);
    assert!(is_open(&gate));
    let permit = gate.acquire().weight(2).now().unwrap();
    assert!(gate.try_acquire().is_err() && is_open(&gate), "full");

    let waiter = gate.acquire().into_future();
    {
        let mut waiter = pin!(waiter);
        assert!(waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert!(!is_open(&gate), "someone waits");
    }
    assert!(is_open(&gate));

    gate.set_limit(1);
    assert!(!is_open(&gate), "above the limit");
    drop(permit);
    assert!(is_open(&gate));
    gate.close();
    assert!(!is_open(&gate), "closed");

    assert!(!is_open(&Gate::builder(2).track_holders().build().unwrap()));
    assert!(!is_open(&Gate::builder(2).per_key::<u8>(1).build().unwrap()));
}

#[test]
fn releases_carry_into_neither_the_count_nor_the_seal() {
    let (gate, weight) = (Gate::unlimited(), 1 << 36);
    let permits = Vec::from_iter((0..5000).map(|_| gate.acquire().weight(weight).now().unwrap()));
    assert_eq!(gate.stats().in_use, 5000 * weight);
    drop(permits);
    assert!(gate.stats().in_use == 0 && gate.stats().admitted == 5000 && is_open(&gate));

    // A cap keeps the fast path sealed, and each release adds to it.
    gate.set_per_key(weight);
    drop(gate.acquire().weight(weight).now().unwrap());
    assert_eq!(gate.engine.fast_path.seal().0, 0);
}

#[test]
fn a_full_gate_refuses_and_a_granted_waiter_collects_while_another_thread_has_the_lock() {
    let gate = Gate::new(1);
    let permit = gate.try_acquire().unwrap();
    let without_lock = |act: &mut dyn FnMut()| {
        let _lock = gate.engine.state.lock().unwrap();
        act();
    };
    without_lock(&mut || assert!(gate.try_acquire().is_err()));

    let mut waiters = [(); 2].map(|()| gate.acquire().into_future());
    assert!(
        waiters.iter_mut().all(|waiter| Pin::new(waiter)
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending())
    );
    drop(permit);
    let mut next = Poll::Pending;
    without_lock(&mut || {
        assert!(gate.try_acquire().is_err());
        next = Pin::new(&mut waiters[0]).poll(&mut Context::from_waker(Waker::noop()));
    });
    assert!(next.is_ready());
    assert_eq!(
        gate.stats().to_string(),
        "1 of 1 in use, 1 waiting; 2 admitted, 2 queued, 2 refused, 0 cancelled"
    );
}

#[test]
fn a_gate_that_has_more_units_than_the_word_holds_refuses_nobody_when_the_word_runs_out() {
    let gate = Gate::unlimited();
    let _all = gate.acquire().weight(crate::local::fast_path::MAX_LOAN).now().unwrap();
    assert!(gate.try_acquire().is_ok());
}
