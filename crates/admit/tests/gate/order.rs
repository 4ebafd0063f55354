//! The queue: order, cancellation and shedding.

use admit::{Gate, Priority, Reason};

use crate::support::{at_once, queue, reason};

#[test]
fn a_grant_dropped_before_its_next_poll_goes_to_the_next_waiter() {
    let gate = Gate::new(1);
    let permit = gate.try_acquire().unwrap();
    let (first, second) = (queue(gate.acquire()), queue(gate.acquire()));
    drop(permit);
    assert!(first.is_woken() && !second.is_woken());
    drop(first);
    assert!(second.finish().is_ok());
    let stats = gate.stats();
    assert_eq!((stats.admitted, stats.queued, stats.cancelled), (2, 2, 1));
}

#[test]
fn light_requests_do_not_pass_a_heavy_waiter_unless_their_priority_is_higher() {
    let gate = Gate::new(3);
    let _held = gate.try_acquire().unwrap();
    let heavy = queue(gate.acquire().weight(3));
    assert_eq!((reason(gate.try_acquire()), gate.available()), (Reason::Full, 0));
    assert!(gate.acquire().priority(Priority::High).now().is_ok());
    let light = [queue(gate.acquire()), queue(gate.acquire())];
    drop(heavy);
    assert!(light.iter().all(|waiter| waiter.is_woken()));
}

#[test]
fn a_future_arrives_at_its_first_poll() {
    let gate = Gate::new(0);
    let (made_first, never_polled) = (gate.acquire().into_future(), gate.acquire().into_future());
    let polled_first = queue(gate.acquire());
    let made_first = queue(made_first);
    drop(never_polled);
    gate.set_limit(1);
    assert!(polled_first.is_woken() && !made_first.is_woken());
    assert_eq!(gate.stats().cancelled, 0);
}

#[test]
fn a_full_queue_sheds_the_lowest_priority_then_the_newest() {
    let gate = Gate::builder(0).max_waiting(2).build().unwrap();
    let (old, new) = (queue(gate.acquire()), queue(gate.acquire()));
    let arrival = at_once(gate.acquire()).unwrap_err();
    assert_eq!((arrival.reason(), arrival.queued()), (Reason::QueueFull, false));
    let _high = queue(gate.acquire().priority(Priority::High));
    let shed = new.finish().unwrap_err();
    assert_eq!((shed.reason(), shed.queued()), (Reason::QueueFull, true));
    assert!(!old.is_woken());
}

#[test]
fn a_long_queue_keeps_its_order_through_cancellations_and_reuse() {
    let gate = Gate::new(0);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut waiters = Vec::new();
    for _ in 0..4 {
        waiters.extend((0..1000).map(|_| queue(gate.acquire())));
        waiters.drain(300..900);
        waiters.retain(|_| rng.u8(..10) > 0);
    }
    assert_eq!(gate.stats().waiting, waiters.len());
    gate.set_limit(1);
    for waiter in waiters {
        drop(waiter.finish().unwrap());
    }
}
