//! Caps for each key, and the order among keys.

use std::{
    hash::{Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::OnceLock,
};

use admit::{Gate, Priority, Reason, UNLIMITED};

use crate::support::{at_once, queue, reason};

fn keyed(limit: usize, cap: usize) -> Gate<&'static str> {
    Gate::builder(limit).per_key(cap).build().unwrap()
}

#[test]
fn a_waiter_at_its_keys_cap_holds_nothing_and_blocks_only_that_key() {
    let gate = keyed(3, 2);
    let held = gate.acquire_for("a").now().unwrap();
    let heavy = queue(gate.acquire_for("a").weight(2));
    let refusal = gate.acquire_for("a").now().unwrap_err();
    assert_eq!((refusal.reason(), refusal.key_limited()), (Reason::KeyFull, true));
    assert!(gate.acquire_for("b").weight(2).now().is_ok());
    drop(held);
    assert!(heavy.finish().is_ok());
    assert_eq!(gate.key_stats(), []);
}

#[test]
fn keys_that_hold_equally_little_take_turns_however_long_a_backlog() {
    let gate = keyed(0, UNLIMITED);
    let mut queue =
        Vec::from(["a", "a", "a", "a", "b", "b", "c"].map(|k| (k, queue(gate.acquire_for(k)))));
    gate.set_limit(1);
    let mut served = String::new();
    while let Some(next) = queue.iter().position(|(_, waiter)| waiter.is_woken()) {
        let (key, waiter) = queue.remove(next);
        drop(waiter.finish().unwrap());
        served.push_str(key);
    }
    assert_eq!(served, "abcabaa");
}

#[test]
fn a_heavy_request_is_not_starved_by_a_stream_of_fresh_keys() {
    let gate = Gate::builder(4).per_key(UNLIMITED).build().unwrap();
    // Its key holds a unit, so every fresh key would rank ahead of it.
    let _own = gate.acquire_for(0).now().unwrap();
    let others = [1, 2].map(|key| gate.acquire_for(key).now().unwrap());
    let heavy = queue(gate.acquire_for(0).weight(3));
    let mut fresh = Vec::new();
    for (round, permit) in others.into_iter().enumerate() {
        fresh.extend((1..50).map(|n| queue(gate.acquire_for(100 * (round + 1) + n))));
        drop(permit);
    }
    assert!(!fresh.iter().any(|waiter| waiter.is_woken()));
    assert!(heavy.finish().is_ok());
}

#[test]
fn an_override_is_live_and_zero_pauses_the_key() {
    let gate = keyed(9, 2);
    gate.set_key_limit("a", Some(0));
    assert_eq!(gate.stats().keys, 0);
    let (light, heavy) = (queue(gate.acquire_for("a")), queue(gate.acquire_for("a").weight(3)));
    gate.set_per_key(1);
    assert!(!light.is_woken() && !heavy.is_woken());
    gate.set_key_limit("a", None);
    assert!(light.finish().is_ok());
    let refusal = heavy.finish().unwrap_err();
    assert_eq!((refusal.reason(), refusal.key_limited()), (Reason::TooLarge, true));
}

#[test]
fn a_full_queue_sheds_from_the_key_with_the_most_waiters() {
    let gate = Gate::builder(0).max_waiting(3).per_key(9).build().unwrap();
    let [old, new] = ["noisy"; 2].map(|key| queue(gate.acquire_for(key)));
    let _others = ["b", "c"].map(|key| queue(gate.acquire_for(key)));
    assert_eq!(reason(new.finish()), Reason::QueueFull);
    assert_eq!(reason(at_once(gate.acquire_for("d").priority(Priority::Low))), Reason::QueueFull);
    assert!(!old.is_woken());
}

#[test]
fn a_gate_without_keys_treats_all_requests_as_one_key() {
    let gate = Gate::new(8);
    gate.set_per_key(1);
    let permit = gate.try_acquire().unwrap();
    assert_eq!(reason(gate.try_acquire()), Reason::KeyFull);
    let waiter = queue(gate.acquire());
    drop(permit);
    assert!(waiter.finish().is_ok());
}

#[test]
fn a_key_is_hashed_and_dropped_with_the_lock_free() {
    static GATE: OnceLock<Gate<Reentrant>> = OnceLock::new();
    #[derive(Clone, PartialEq, Eq)]
    struct Reentrant(u8);
    impl Hash for Reentrant {
        fn hash<H: Hasher>(&self, state: &mut H) {
            GATE.get().unwrap().stats();
            state.write_u8(self.0);
        }
    }
    impl Drop for Reentrant {
        fn drop(&mut self) {
            GATE.get().unwrap().stats();
        }
    }
    let gate = GATE.get_or_init(|| Gate::builder(50).per_key(2).build().unwrap());
    let held: Vec<_> =
        (0..50).map(|n| gate.acquire_for(Reentrant(n % 40)).now().unwrap()).collect();
    assert_eq!(reason(gate.acquire_for(Reentrant(99)).now()), Reason::Full);
    let _waiters = [70, 71].map(|n| queue(gate.acquire_for(Reentrant(n))));
    assert_eq!(gate.key_stats().len(), 42);
    gate.close();
    drop(held);
    assert_eq!(gate.stats().keys, 0);
}

#[test]
fn a_key_that_panics_when_compared_changes_nothing() {
    #[derive(Clone, Eq)]
    struct Touchy(bool);
    impl Hash for Touchy {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }
    impl PartialEq for Touchy {
        fn eq(&self, other: &Self) -> bool {
            assert!(!self.0 && !other.0, "a bad key");
            true
        }
    }
    let gate = Gate::builder(4).per_key(2).build().unwrap();
    let _held = gate.acquire_for(Touchy(false)).now().unwrap();
    let before = gate.stats();
    assert!(catch_unwind(AssertUnwindSafe(|| gate.acquire_for(Touchy(true)).now())).is_err());
    assert_eq!(gate.stats(), before);
    assert!(gate.acquire_for(Touchy(false)).now().is_ok());
}

#[test]
fn a_grant_to_a_higher_priority_does_not_cost_the_front_waiter_its_place() {
    let gate = keyed(4, UNLIMITED);
    let _own = gate.acquire_for("a").now().unwrap();
    let other = gate.acquire_for("b").now().unwrap();
    let heavy = queue(gate.acquire_for("a").weight(3));
    let fresh = queue(gate.acquire_for("c"));
    gate.set_key_limit("urgent", Some(0));
    let urgent = queue(gate.acquire_for("urgent").priority(Priority::High));
    gate.set_key_limit("urgent", None);
    drop((urgent.finish().unwrap(), other));
    assert!(heavy.is_woken() && !fresh.is_woken());
}

#[test]
fn a_withdrawn_grant_is_in_front_again_whatever_its_key_holds() {
    let gate = keyed(4, UNLIMITED);
    let _own = gate.acquire_for("a").now().unwrap();
    let other = gate.acquire_for("b").weight(2).now().unwrap();
    let (mut heavy, fresh) = (queue(gate.acquire_for("a").weight(3)), queue(gate.acquire_for("c")));
    drop(other);
    gate.set_limit(3);
    assert!(heavy.poll().is_pending() && !fresh.is_woken());
}

#[test]
fn a_ledgers_adoptions_count_against_the_cap_of_the_one_key() {
    let gate: Gate = Gate::builder(10).per_key(2).build().unwrap();
    let ledger = admit::Ledger::new(&gate);
    ledger.reconcile(admit::Evidence::new().waiting([1, 2]), ());
    assert_eq!(reason(gate.try_acquire()), Reason::KeyFull);
}

#[test]
fn keys_hold_units_in_the_ratio_of_their_shares_and_one_alone_takes_all() {
    let gate = Gate::builder(0).per_key(admit::UNLIMITED).build().unwrap();
    gate.set_key_share("a", 3);
    gate.set_key_share("idle", u32::MAX);
    let mut waiters =
        Vec::from_iter((0..40).map(|n| gate.acquire_for(["b", "a"][n / 20]).into_future()));
    for waiter in waiters.iter_mut() {
        assert!(crate::support::poll_with(waiter, std::task::Waker::noop()).is_pending())
    }
    gate.set_limit(12);
    let held = |key| gate.key_stats().iter().find(|stats| stats.key == key).unwrap().in_use;
    assert_eq!([held("a"), held("b")], [9, 3]);
    waiters.truncate(20);
    assert_eq!(held("b"), 12);

    gate.set_key_share("a", 0);
    assert_eq!(
        Vec::from_iter(gate.key_settings().iter().map(|own| (own.key, own.share))),
        [("idle", 1000)]
    );
    let plain = Gate::new(1);
    plain.set_key_limit((), Some(0));
    assert!(plain.try_acquire().is_err() && plain.key_settings()[0].limit == Some(0));
}

#[test]
fn an_arrival_does_not_inherit_the_turn_of_the_lower_priority_that_it_replaces() {
    let gate = Gate::builder(0).per_key(UNLIMITED).max_waiting(2).build().unwrap();
    let replaced = queue(gate.acquire_for("a").priority(Priority::Low));
    let (other, arrival) = (queue(gate.acquire_for("b")), queue(gate.acquire_for("a")));
    assert_eq!(reason(replaced.finish()), Reason::QueueFull);
    gate.set_limit(1);
    assert!(other.is_woken() && !arrival.is_woken());
}
