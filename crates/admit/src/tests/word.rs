//! The word must serve whenever it can. No result shows whether it did: only speed would suffer.

use std::{
    pin::pin,
    task::{Context, Waker},
};

use crate::Gate;

/// Giving nothing back succeeds exactly when the word is open.
fn is_open<K>(gate: &Gate<K>) -> bool {
    gate.shared.word.give(0)
}

#[test]
fn the_word_is_open_exactly_while_no_decision_is_needed() {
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
