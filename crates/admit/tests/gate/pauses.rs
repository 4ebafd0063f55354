//! Pauses: their timer, and how they meet the gate's other parts.

use std::{
    thread,
    time::{Duration, Instant},
};

use admit::{Evidence, Gate, Ledger, Reason};

use crate::support::*;

const BRIEF: Duration = Duration::from_millis(30);
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_pause_withdraws_a_grant_and_its_waiter_keeps_its_place() {
    let gate = Gate::new(1);
    let held = gate.try_acquire().unwrap();
    let (mut first, second) = (queue(gate.acquire()), queue(gate.acquire()));
    drop(held);
    gate.pause();
    assert!(first.poll().is_pending());
    gate.resume();
    assert!(!second.is_woken() && first.finish().is_ok() && second.finish().is_ok());
}

#[test]
fn a_paused_gate_lets_nothing_grow_but_counts_work_that_already_runs() {
    let gate = Gate::builder(8).floor(1).build().unwrap();
    let (mut held, ledger) = (gate.try_acquire().unwrap(), Ledger::new(&gate));
    gate.pause_for(HOUR);
    let refusal = held.try_grow(1).unwrap_err();
    assert!(refusal.reason() == Reason::Paused && refusal.retry_after() > Some(HOUR / 2));
    let _forced = gate.acquire().force().unwrap();
    ledger.reconcile(Evidence::new().waiting([17]), "review");
    assert_eq!((gate.stats().in_use, gate.limit(), gate.available()), (3, 8, 0));
    gate.resume();
    assert_eq!((held.try_grow(1), gate.available()), (Ok(()), 4));
}

#[test]
fn a_timed_pause_ends_for_a_blocked_thread_behind_a_future_that_nobody_polls() {
    let gate = Gate::new(0);
    let _unpolled = queue(gate.acquire());
    thread::scope(|scope| {
        let waiter = scope.spawn(|| gate.acquire().timeout(1000 * BRIEF).blocking().map(drop));
        wait_for(|| gate.stats().waiting == 2);
        let start = Instant::now();
        gate.pause_for(BRIEF);
        gate.set_limit(2);
        assert_eq!(waiter.join().unwrap(), Ok(()));
        assert!((BRIEF..500 * BRIEF).contains(&start.elapsed()));
    });
}

#[test]
fn a_timed_pause_ends_although_the_runtime_that_set_it_stands_still_or_has_gone() {
    for (is_simulated, is_dropped) in [(false, false), (false, true), (true, true)] {
        let gate = Gate::new(0);
        let waiter = queue(gate.acquire());
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(is_simulated).build().unwrap();
        runtime.block_on(async { gate.pause_for(BRIEF) });
        gate.set_limit(1);
        let _kept = (!is_dropped).then_some(runtime);
        wait_for(|| waiter.is_woken());
        assert!(waiter.finish().is_ok());
    }
}

#[test]
fn a_key_is_dropped_when_its_pause_ends_and_a_timer_keeps_no_gate_alive() {
    let (gate, key) = (Gate::builder(1).per_key(1).build().unwrap(), std::sync::Arc::new(()));
    gate.pause_key_for(key.clone(), BRIEF);
    wait_for(|| std::sync::Arc::strong_count(&key) == 1);
    gate.pause_key_for(key.clone(), HOUR);
    drop(gate);
    wait_for(|| std::sync::Arc::strong_count(&key) == 1);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn pauses_end_exactly_on_paused_time() {
    let (gate, start) = (Gate::builder(4).per_key(1).build().unwrap(), tokio::time::Instant::now());
    gate.pause_key_for("a", 3 * HOUR);
    gate.pause_for(HOUR);
    gate.pause_for(2 * HOUR);
    let refusal = gate.acquire_for("a").timeout(HOUR).await.unwrap_err();
    assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::TimedOut, Some(2 * HOUR)));
    for (key, hours) in [("b", 2), ("a", 3)] {
        drop(gate.acquire_for(key).timeout(9 * HOUR).await.unwrap());
        assert_eq!(start.elapsed(), hours * HOUR);
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_pause_from_outside_the_runtime_ends_on_its_waiters_paused_time() {
    let (gate, start) = (Gate::new(1), tokio::time::Instant::now());
    thread::scope(|scope| drop(scope.spawn(|| gate.pause_for(HOUR))));
    assert!(gate.acquire().timeout(3 * HOUR).await.is_ok() && start.elapsed() < 2 * HOUR);
}
