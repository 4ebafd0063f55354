//! What the gate allocates, by a counting allocator.

use std::{
    task::Waker,
    time::{Duration, Instant},
};

use admit::{Gate, Reason, UNLIMITED};
use allocation_counter::measure;

use crate::support::{at_once, poll_with, reason};

#[test]
fn the_uncontended_path_allocates_nothing() {
    let gate = Gate::new(4);
    let (long, deadline) = (Duration::from_secs(60), Instant::now() + Duration::from_secs(600));
    let used = measure(|| {
        for _ in 0..40_000 {
            drop(gate.try_acquire().unwrap().into_owned());
            drop(gate.acquire().weight(2).timeout(long).blocking().unwrap());
            drop(at_once(gate.acquire().timeout(long).into_owned()).unwrap());
            drop(at_once(gate.acquire().deadline(deadline)).unwrap());
        }
    });
    assert_eq!(used.count_total, 0);
}

#[test]
fn any_gate_adds_no_allocation_to_an_in_process_gate() {
    let keyed = Gate::builder(4).per_key::<String>(4).build().unwrap();
    for gate in [admit::AnyGate::from(Gate::new(4)), keyed.into()] {
        drop(gate.acquire().blocking());
        let used = measure(|| {
            drop(gate.acquire().weight(2).timeout(Duration::from_secs(60)).blocking().unwrap());
            drop(gate.acquire().no_wait().blocking().unwrap());
            for request in [gate.acquire(), gate.acquire().no_wait()] {
                let mut context = std::task::Context::from_waker(Waker::noop());
                assert!(std::pin::pin!(request.into_future()).poll(&mut context).is_ready());
            }
        });
        assert_eq!(used.count_total, 0);
    }
}

#[test]
fn a_refusal_allocates_nothing() {
    let gate = Gate::builder(1).max_waiting(0).build().unwrap();
    let _permit = gate.try_acquire().unwrap();
    let past = Instant::now() - Duration::from_millis(1);
    let used = measure(|| {
        assert_eq!(reason(gate.try_acquire()), Reason::Full);
        assert_eq!(reason(gate.acquire().weight(2).blocking()), Reason::TooLarge);
        assert_eq!(reason(gate.acquire().deadline(past).now()), Reason::NoTime);
        assert_eq!(reason(at_once(gate.acquire())), Reason::QueueFull);
        assert_eq!(reason(at_once(gate.acquire().timeout(Duration::ZERO))), Reason::TimedOut);
        gate.close();
        assert_eq!(reason(at_once(gate.acquire())), Reason::Closed);
    });
    assert_eq!(used.count_total, 0);
}

#[test]
fn a_waiter_costs_at_most_128_bytes_and_a_burst_gives_them_back() {
    for (count, weight) in [(1000, 1), (1025, 2), (65_537, 1), (100_000, 2)] {
        let gate = Gate::new(0);
        let mut futures = Vec::with_capacity(count);
        let used = measure(|| {
            for _ in 0..count {
                futures.push(gate.acquire().weight(weight).into_future());
                assert!(poll_with(futures.last_mut().unwrap(), Waker::noop()).is_pending());
            }
            futures.clear();
        });
        assert!(used.bytes_max <= 128 * count as u64, "{count} waiters: {used:?}");
        assert!(used.bytes_current <= 512, "{count} waiters: {used:?}");
    }
}

#[test]
fn one_survivor_does_not_pin_a_bursts_memory() {
    let gate = Gate::new(0);
    let mut futures: Vec<_> = (0..100_000).map(|_| gate.acquire().into_future()).collect();
    let used = measure(|| {
        for f in futures.iter_mut() {
            assert!(poll_with(f, Waker::noop()).is_pending());
        }
        futures.drain(..99_999);
    });
    assert!(used.bytes_current < used.bytes_max as i64 / 100, "{used:?}");
}

#[test]
fn a_short_queue_that_comes_and_goes_allocates_once() {
    let gate = Gate::new(0);
    let visit = || {
        let mut futures = [(); 16].map(|()| gate.acquire().into_future());
        for f in futures.iter_mut() {
            assert!(poll_with(f, Waker::noop()).is_pending());
        }
    };
    visit();
    assert_eq!(measure(visit).count_total, 0);
}

#[test]
fn a_key_that_comes_and_goes_allocates_nothing_of_its_own() {
    let gate = Gate::builder(8).per_key(1).build().unwrap();
    let visit = |key: u64| {
        let _permit = at_once(gate.acquire_for(key)).unwrap();
        assert_eq!(reason(gate.acquire_for(key).now()), Reason::KeyFull);
    };
    visit(0);
    let visits = measure(|| {
        for key in 1..1000 {
            visit(key);
        }
    });
    assert_eq!(visits.count_total, 0);
}

#[test]
fn a_burst_of_keys_gives_its_memory_back_while_another_key_stays() {
    let gate = Gate::builder(50_000).max_waiting(1 << 20).per_key(1).build().unwrap();
    let _resident = gate.acquire_for(u64::MAX).now().unwrap();
    let used = measure(|| {
        let held: Vec<_> = (1..50_000).map(|key| gate.acquire_for(key).now().unwrap()).collect();
        let mut waiting: Vec<_> =
            (0..50_000).map(|n| gate.acquire_for(2 * n).into_future()).collect();
        for f in &mut waiting {
            assert!(poll_with(f, Waker::noop()).is_pending());
        }
        drop(held);
        gate.close();
    });
    assert!(used.bytes_current < 64 << 10, "{used:?}");
    assert_eq!(gate.stats().keys, 1);
}

#[test]
fn ten_million_keys_leave_no_memory_behind() {
    let gate = Gate::builder(UNLIMITED).per_key(1).build().unwrap();
    drop(gate.acquire_for(0).now());
    let used = measure(|| {
        let mut held = std::collections::VecDeque::new();
        for key in 0..10_000_000u64 {
            held.push_back(gate.acquire_for(key).now().unwrap());
            held.drain(..held.len().saturating_sub(10_000));
        }
    });
    println!("{used:?}");
    assert!(used.bytes_current <= 1024, "{used:?}");
}

#[test]
fn a_gate_that_never_fills_is_small() {
    let used = measure(|| std::mem::forget(Gate::new(8)));
    assert!(used.bytes_current <= 1536, "{used:?}");
}

#[test]
fn a_burst_that_is_served_gives_its_memory_back() {
    let gate = Gate::new(4);
    let mut futures = Vec::with_capacity(10_000);
    let used = measure(|| {
        let held = gate.acquire().weight(4).now().unwrap();
        futures.extend((0..10_000).map(|_| gate.acquire().into_future()));
        for f in futures.iter_mut() {
            assert!(poll_with(f, Waker::noop()).is_pending());
        }
        drop(held);
        for f in futures.drain(..) {
            drop(at_once(f).unwrap());
        }
    });
    assert!(used.bytes_current <= 512, "{used:?}");
}
