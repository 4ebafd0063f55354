//! Close and drain.

use std::time::Duration;

use admit::{Gate, Reason};

use crate::support::{at_once, queue, reason};

#[test]
fn close_refuses_waiters_grants_and_arrivals_but_not_holders() {
    let gate = Gate::new(1);
    let _holder = gate.try_acquire().unwrap();
    let (granted, waiting) = (queue(gate.acquire()), queue(gate.acquire()));
    gate.set_limit(2);
    gate.close();
    gate.close();
    for result in [granted.finish(), waiting.finish(), gate.try_acquire(), gate.acquire().force()] {
        assert_eq!(reason(result), Reason::Closed);
    }
    assert_eq!(reason(gate.acquire().weight(9).blocking()), Reason::Closed);
    let stats = gate.stats();
    assert_eq!((stats.in_use, stats.refused(Reason::Closed), gate.available()), (1, 5, 0));
}

#[test]
fn every_drain_completes_once_the_gate_is_closed_and_empty() {
    let gate = Gate::new(2);
    let early = queue(gate.drained());
    let (a, b) = (gate.try_acquire().unwrap(), gate.try_acquire().unwrap());
    assert!(!gate.is_closed());
    gate.close();
    let (middle, cancelled) = (queue(gate.drained()), queue(gate.drained()));
    drop((a, cancelled));
    assert!(!early.is_woken() && !middle.is_woken());
    drop(b);
    assert!(early.finish().is_ok() && middle.finish().is_ok());
    assert!(at_once(gate.drained().timeout(Duration::ZERO)).is_ok());
}

#[test]
fn closing_an_idle_gate_completes_its_drain() {
    let gate = Gate::new(1);
    let drained = queue(gate.drained().timeout(Duration::MAX));
    gate.close();
    assert!(drained.finish().is_ok());
}

#[test]
fn a_drain_that_times_out_says_what_is_held() {
    let gate = Gate::new(8);
    let _permit = gate.acquire().weight(3).now().unwrap();
    gate.close();
    let drain = || gate.drained().timeout(Duration::from_millis(5));
    for error in
        [drain().blocking().unwrap_err(), smol::block_on(drain().into_future()).unwrap_err()]
    {
        assert_eq!(error.in_use(), 3);
        assert!(error.to_string().contains("3 units still held; wait longer"), "{error}");
    }
}

#[test]
fn a_drain_that_times_out_on_an_open_gate_says_to_close_it() {
    let error = at_once(Gate::new(1).drained().timeout(Duration::ZERO)).unwrap_err();
    assert!(error.to_string().contains("still open"), "{error}");
}
