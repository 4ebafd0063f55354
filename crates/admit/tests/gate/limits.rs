//! The bound, weights, resizing and force.

use admit::{Gate, Priority, Reason, UNLIMITED};

use crate::support::{at_once, queue, reason};

#[test]
fn a_weight_above_the_limit_is_refused_at_once_and_blocks_nobody() {
    let gate = Gate::new(2);
    assert_eq!(reason(at_once(gate.acquire().weight(5))), Reason::TooLarge);
    assert_eq!(at_once(gate.acquire()).unwrap().weight(), 1);
}

#[test]
fn after_a_shrink_the_waiter_runs_only_when_both_holders_have_left() {
    let gate = Gate::new(2);
    let (a, b) = (gate.try_acquire().unwrap(), gate.try_acquire().unwrap());
    let mut waiter = queue(gate.acquire());
    assert_eq!(gate.set_limit(1), 1);
    drop(a);
    assert!(!waiter.is_woken() && waiter.poll().is_pending());
    drop(b);
    assert!(waiter.finish().unwrap().queued());
}

#[test]
fn limit_zero_is_a_pause_for_any_weight() {
    let gate = Gate::new(0);
    assert_eq!(reason(gate.acquire().weight(9).now()), Reason::Full);
    let (heavy, light) = (queue(gate.acquire().weight(9)), queue(gate.acquire().weight(0)));
    gate.set_limit(2);
    assert_eq!(reason(heavy.finish()), Reason::TooLarge);
    assert_eq!(light.finish().unwrap().weight(), 1);
}

#[test]
fn a_shrink_withdraws_the_lowest_then_the_newest_grant_even_into_a_full_queue() {
    let gate = Gate::builder(0).max_waiting(3).build().unwrap();
    let mut low = queue(gate.acquire().priority(Priority::Low));
    let (old, mut new) = (queue(gate.acquire()), queue(gate.acquire()));
    gate.set_limit(3);
    let mut later = [queue(gate.acquire()), queue(gate.acquire())];
    gate.set_limit(1);
    let stats = gate.stats();
    assert_eq!((stats.in_use, stats.waiting, stats.admitted), (1, 4, 0));
    assert!(low.poll().is_pending() && new.poll().is_pending());
    drop(old.finish().unwrap());
    assert!(later[0].poll().is_pending());
    drop(new.finish().unwrap());
}

#[test]
fn limits_are_exact_on_both_sides_of_what_the_word_holds() {
    let around = |bits: u32| (1usize.checked_shl(bits).into_iter()).flat_map(|n| [n - 1, n, n + 1]);
    for limit in [31, 32, 47, 48, 49, 63].into_iter().flat_map(around).chain([UNLIMITED]) {
        let gate = Gate::new(limit);
        for first in [1, limit / 2, limit - 1] {
            let a = gate.acquire().weight(first).now().unwrap();
            let b = gate.acquire().weight(limit - first).now().unwrap();
            assert_eq!(reason(gate.try_acquire()), Reason::Full);
            drop((a, b));
            assert_eq!((gate.stats().in_use, gate.available()), (0, limit));
        }
    }
}

#[test]
fn admissions_are_counted_exactly_past_the_words_counter() {
    let gate = Gate::unlimited();
    for _ in 0..100_000 {
        drop(gate.try_acquire().unwrap());
    }
    let held: Vec<_> = (0..70_000).map(|_| gate.try_acquire().unwrap()).collect();
    let stats = gate.stats();
    assert_eq!((stats.limit, stats.in_use, stats.admitted), (UNLIMITED, held.len(), 170_000));
}

#[test]
fn set_limit_clamps_between_floor_and_ceiling() {
    let gate = Gate::builder(8).floor(1).ceiling(64).build().unwrap();
    assert_eq!([0, 1000, 5].map(|limit| gate.set_limit(limit)), [1, 64, 5]);
    assert_eq!((gate.limit(), gate.ceiling()), (5, 64));
    assert_eq!(Gate::builder(3).floor(3).ceiling(3).build().unwrap().limit(), 3);
}

#[test]
fn a_config_error_names_both_values() {
    let error = |builder: admit::Builder| builder.build().unwrap_err().to_string();
    assert!(error(Gate::builder(5).floor(9).ceiling(7)).contains("floor 9 is above the ceiling 7"));
    assert!(error(Gate::builder(5).floor(6)).contains("limit 5 is below the floor 6"));
    assert!(error(Gate::builder(5).ceiling(4)).contains("limit 5 is above the ceiling 4"));
}

#[test]
fn now_capped_counts_everyones_units() {
    let gate = Gate::new(8);
    let _other = gate.acquire().weight(3).now().unwrap();
    assert_eq!(reason(gate.acquire().weight(2).now_capped(4)), Reason::Full);
    assert_eq!(reason(gate.acquire().now_capped(0)), Reason::Full);
    assert!(gate.acquire().now_capped(4).is_ok());
}

#[test]
fn force_passes_the_limit_and_withdraws_a_grant() {
    let gate = Gate::new(0);
    let mut waiter = queue(gate.acquire());
    gate.set_limit(1);
    let forced = gate.acquire().weight(5).force().unwrap();
    assert!(waiter.poll().is_pending());
    assert_eq!(reason(gate.acquire().weight(UNLIMITED).force()), Reason::TooLarge);
    assert_eq!(gate.stats().in_use, 5);
    drop(forced);
    assert!(waiter.finish().is_ok());
}

#[test]
fn a_permit_is_released_by_a_panic() {
    let gate = Gate::new(1);
    let permit = gate.try_acquire().unwrap();
    let waiter = queue(gate.acquire());
    let panicked = std::panic::catch_unwind(move || {
        let _permit = permit;
        panic!("the work failed");
    });
    assert!(panicked.is_err() && waiter.finish().is_ok());
}

#[test]
fn owned_permits_and_requests_outlive_every_handle() {
    let gate = Gate::new(1);
    let permit = gate.try_acquire().unwrap().into_owned().into_owned();
    let waiter = queue(gate.acquire().into_owned());
    drop(gate);
    assert!(!waiter.is_woken());
    drop(permit);
    assert!(waiter.finish().is_ok());
}
