//! Wakers that call back into the gate, or panic.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Wake, Waker},
};

use admit::{Gate, Reason};

use crate::support::{poll_with, queue, reason};

/// Runs its code when it is woken, and again when its last clone is dropped.
struct Hook(Box<dyn Fn() + Send + Sync>);

impl Wake for Hook {
    fn wake(self: Arc<Self>) {
        (self.0)();
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            (self.0)();
        }
    }
}

/// Leaves the gate with the only clone of the waker.
fn park<F: IntoFuture<IntoFuture: Unpin>>(
    future: F,
    code: impl Fn() + Send + Sync + 'static,
) -> F::IntoFuture {
    let mut future = future.into_future();
    assert!(poll_with(&mut future, &Waker::from(Arc::new(Hook(Box::new(code))))).is_pending());
    future
}

#[test]
fn wakers_are_called_and_dropped_with_the_lock_free() {
    let (gate, calls) = (Gate::new(0), Arc::new(AtomicUsize::new(0)));
    let reenter = {
        let (gate, calls) = (gate.clone(), calls.clone());
        move || {
            gate.stats();
            calls.fetch_add(1, SeqCst);
        }
    };
    drop(park(gate.acquire(), reenter.clone()));
    drop(park(gate.drained(), reenter.clone()));
    let _new_waker = queue(park(gate.acquire().weight(2), reenter.clone()));
    let _new_waker = queue(park(gate.drained(), reenter.clone()));
    assert_eq!(calls.swap(0, SeqCst), 4);

    let _granted = park(gate.acquire(), reenter.clone());
    let _closed = park(gate.acquire(), reenter.clone());
    let _drained = park(gate.drained(), reenter);
    gate.set_limit(1);
    gate.close();
    assert_eq!(calls.load(SeqCst), 6);
}

#[test]
fn a_panicking_waker_fails_no_release_and_stops_no_wake_up() {
    let gate = Gate::new(3);
    let permit = gate.acquire().weight(3).now().unwrap();
    let bad = [(); 2].map(|()| park(gate.acquire(), || panic!("a bad waker")));
    let good = queue(gate.acquire());
    drop(permit);
    let _good = good.finish().unwrap();
    assert_eq!(reason(gate.try_acquire()), Reason::Full);
    drop(bad);
    assert_eq!(gate.available(), 2);
}

#[test]
fn a_panicking_waker_does_not_abort_a_release_during_a_panic() {
    let gate = Gate::new(1);
    let permit = gate.try_acquire().unwrap();
    let waiter = park(gate.acquire(), || panic!("a bad waker"));
    let panicked = std::panic::catch_unwind(move || {
        let _permit = permit;
        panic!("the work failed");
    });
    assert!(panicked.is_err() && smol::block_on(waiter).is_ok());
}

#[test]
fn a_waker_that_panics_when_dropped_loses_nothing() {
    let gate = Gate::new(0);
    drop(park(gate.acquire(), || panic!("a bad waker")));
    let waiter = queue(park(gate.acquire(), || panic!("a bad waker")));
    gate.set_limit(1);
    assert!(waiter.finish().is_ok());
}
