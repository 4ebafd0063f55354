//! Requests, order, keys, timeouts, cancellation and live limits.

use std::time::{Duration, Instant};

use super::subject::{
    LONG, SHORT, Scenario, Subject, is_pending, now, ok, refusal, refused, scenarios, wait,
};
use crate::{Priority, Reason, UNLIMITED};

pub(super) const SCENARIOS: &[Scenario] = scenarios![
    a_higher_priority_goes_first_and_equals_go_in_order_of_arrival,
    weights_are_whole_and_nobody_passes_a_heavy_waiter,
    a_cancelled_waiter_lets_those_behind_it_in,
    a_grant_that_is_dropped_goes_to_the_next,
    a_shrink_ends_nobody_and_admits_nobody_until_the_rest_fit,
    a_limit_of_zero_admits_nobody_and_growth_admits_all_who_fit,
    a_key_at_its_cap_holds_up_that_key_alone,
    the_cap_is_live,
    requests_with_no_time_to_wait_never_join_the_queue,
    a_wait_ends_at_its_timeout_or_when_too_little_is_left_of_its_deadline,
    close_refuses_the_queue_and_a_drain_waits_for_the_holders,
];

fn a_higher_priority_goes_first_and_equals_go_in_order_of_arrival(gate: &Subject) {
    let mut held = now(gate.weight(3)).unwrap();
    let [first, second, high] = [Priority::Normal, Priority::Normal, Priority::High]
        .map(|priority| gate.queue(gate.weight(3).priority(priority)));
    for next in [high, first, second] {
        drop(held);
        held = wait(next).unwrap();
    }
}

fn weights_are_whole_and_nobody_passes_a_heavy_waiter(gate: &Subject) {
    assert_eq!(refused(gate.weight(4).blocking()), (Reason::TooLarge, false));
    let held = now(gate.weight(0)).unwrap();
    assert_eq!((held.weight(), held.queued()), (1, false));
    let heavy = gate.queue(gate.weight(3));
    assert_eq!(refused(now(gate.weight(1))), (Reason::Full, false));
    let mut light = gate.queue(gate.weight(1));
    drop(held);
    let heavy = wait(heavy).unwrap();
    gate.expect(3, 1);
    assert!(is_pending(&mut light) && heavy.queued());
    drop(heavy);
    assert!(wait(light).is_ok());
}

fn a_cancelled_waiter_lets_those_behind_it_in(gate: &Subject) {
    let _held = now(gate.weight(1)).unwrap();
    let [heavy, a, b] = [3, 1, 1].map(|n| gate.queue(gate.weight(n)));
    drop(heavy);
    let _both = [a, b].map(|waiter| wait(waiter).unwrap());
    let stats = ok(gate.stats());
    assert_eq!((stats.in_use, stats.admitted, stats.queued, stats.cancelled), (3, 3, 3, 1));
}

fn a_grant_that_is_dropped_goes_to_the_next(gate: &Subject) {
    let held = now(gate.weight(3)).unwrap();
    let (first, second) = (gate.queue(gate.weight(3)), gate.queue(gate.weight(3)));
    drop(held);
    gate.expect(3, 1);
    drop(first);
    assert!(wait(second).is_ok());
    gate.expect(0, 0);
}

fn a_shrink_ends_nobody_and_admits_nobody_until_the_rest_fit(gate: &Subject) {
    let (a, b) = (now(gate.weight(2)).unwrap(), now(gate.weight(1)).unwrap());
    let (light, heavy) = (gate.queue(gate.weight(1)), gate.queue(gate.weight(2)));
    ok(gate.set_limit(1));
    assert_eq!(refused(wait(heavy)), (Reason::TooLarge, true));
    drop(a);
    gate.expect(1, 1);
    drop(b);
    assert!(wait(light).is_ok());
}

fn a_limit_of_zero_admits_nobody_and_growth_admits_all_who_fit(gate: &Subject) {
    ok(gate.set_limit(0));
    assert_eq!(refused(now(gate.weight(9))), (Reason::Full, false));
    let waiters = [5, 4, 1].map(|n| gate.queue(gate.weight(n)));
    ok(gate.set_limit(9));
    gate.expect(9, 1);
    ok(gate.set_limit(UNLIMITED));
    assert_eq!(ok(gate.stats()).limit, UNLIMITED);
    assert!(waiters.into_iter().all(|waiter| wait(waiter).is_ok()));
}

fn a_key_at_its_cap_holds_up_that_key_alone(gate: &Subject) {
    let held = now(gate.key("a", 1)).unwrap();
    assert_eq!(refused(now(gate.key("a", 3))), (Reason::TooLarge, false));
    let capped = gate.queue(gate.key("a", 2));
    assert_eq!(refused(now(gate.key("a", 1))), (Reason::KeyFull, false));
    let timed_out = refusal(gate.key("a", 1).timeout(SHORT).blocking());
    assert!(timed_out.key_limited() && timed_out.reason() == Reason::TimedOut);
    let other = now(gate.key("b", 2)).unwrap();
    assert!(!refusal(now(gate.key("c", 1))).key_limited());
    assert_eq!(ok(gate.stats()).keys, 2);
    let passer = gate.queue(gate.key("c", 1));
    drop(other);
    drop((wait(passer).unwrap(), held));
    assert!(wait(capped).is_ok());
}

fn the_cap_is_live(gate: &Subject) {
    ok(gate.set_per_key(0));
    let (light, heavy) = (gate.queue(gate.key("a", 1)), gate.queue(gate.key("a", 2)));
    assert!(now(gate.weight(3)).is_ok());
    ok(gate.set_per_key(1));
    assert!(refusal(wait(heavy)).key_limited() && wait(light).is_ok());
}

fn requests_with_no_time_to_wait_never_join_the_queue(gate: &Subject) {
    let late = gate.weight(3).deadline(Instant::now() + SHORT).min_remaining(LONG);
    assert_eq!(refused(now(late)), (Reason::NoTime, false));
    let _held = gate.weight(3).timeout(Duration::ZERO).blocking().unwrap();
    assert_eq!(
        refused(gate.weight(3).timeout(Duration::ZERO).blocking()),
        (Reason::TimedOut, false)
    );
    assert_eq!(refused(wait(gate.weight(1).no_wait())), (Reason::Full, false));
    let stats = ok(gate.stats());
    assert_eq!([Reason::NoTime, Reason::TimedOut, Reason::Full].map(|r| stats.refused(r)), [1; 3]);
    assert_eq!((stats.waiting, stats.queued, stats.cancelled), (0, 0, 0));
}

fn a_wait_ends_at_its_timeout_or_when_too_little_is_left_of_its_deadline(gate: &Subject) {
    let _held = now(gate.weight(3)).unwrap();
    let ways: [&dyn Fn(Duration) -> _; 2] =
        [&|length| wait(gate.weight(1).timeout(length)), &|length| {
            gate.weight(1).deadline(Instant::now() + LONG + length).min_remaining(LONG).blocking()
        }];
    let mut requests = 0;
    for way in ways {
        // On a busy machine a short wait can be over before the request has reached the gate.
        let in_queue = (0..8).map(|doublings| SHORT * (1 << doublings)).find_map(|length| {
            let (start, refusal) = (Instant::now(), refusal(way(length)));
            requests += 1;
            assert!(start.elapsed() >= length);
            refusal.queued().then_some(refusal.reason())
        });
        assert_eq!(in_queue, Some(Reason::TimedOut));
    }
    let stats = ok(gate.stats());
    assert_eq!(
        (stats.waiting, stats.queued, stats.cancelled, stats.refused_total()),
        (0, 2, 0, requests)
    );
}

fn close_refuses_the_queue_and_a_drain_waits_for_the_holders(gate: &Subject) {
    let drain = |timeout| wait(gate.drained().timeout(timeout)).map_err(|e| e.to_string());
    assert!(drain(Duration::ZERO).unwrap_err().contains("still open"));
    let held = now(gate.weight(3)).unwrap();
    let waiter = gate.queue(gate.weight(1));
    ok(gate.close());
    ok(gate.close());
    assert_eq!(refused(wait(waiter)), (Reason::Closed, true));
    assert_eq!(refused(now(gate.weight(9))), (Reason::Closed, false));
    assert!(drain(SHORT).unwrap_err().contains("3 units still held"));
    drop(held);
    assert_eq!((drain(LONG), ok(gate.stats()).refused_total()), (Ok(()), 2));
}
