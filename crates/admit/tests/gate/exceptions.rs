//! The cases in which more than the limit or the rate can run, as `docs/promises.md` lists them.

use std::process::Command;

use admit::{Gate, Rate, Reason, UNLIMITED};

use crate::support::{queue, reason};

fn rate(text: &str) -> Rate {
    text.parse().unwrap()
}

#[test]
fn a_lower_cap_ends_no_holder_and_admits_nobody_until_the_rest_fit() {
    let gate = Gate::builder(9).per_key(2).build().unwrap();
    let [first, second] = [(); 2].map(|()| gate.acquire_for("a").now().unwrap());
    let mut waiter = queue(gate.acquire_for("a"));
    gate.set_per_key(1);
    assert_eq!(gate.stats().in_use, 2);
    drop(first);
    assert!(waiter.poll().is_pending());
    drop(second);
    assert!(waiter.finish().is_ok());
}

#[test]
fn a_lower_rate_counts_what_was_spent_and_a_rate_with_a_new_period_does_not() {
    let gate: Gate = Gate::builder(UNLIMITED).rate(rate("2/h")).build().unwrap();
    assert!((0..2).all(|_| gate.try_acquire().is_ok()));
    gate.set_rates([rate("1/h")]).unwrap();
    assert_eq!((reason(gate.try_acquire()), gate.rates()[0].used), (Reason::RateLimited, Some(2)));
    gate.set_rates([rate("1/day")]).unwrap();
    assert!(gate.try_acquire().is_ok());
}

#[test]
fn force_passes_a_cap_and_a_rate() {
    let gate = Gate::builder(9).per_key(1).rate(rate("1/h")).build().unwrap();
    let _held = gate.acquire_for("a").now().unwrap();
    let _forced = gate.acquire_for("a").force().unwrap();
    assert_eq!((gate.stats().in_use, gate.rates()[0].used), (2, Some(2)));
}

#[test]
fn another_process_has_a_gate_of_its_own() {
    let gate: Gate = Gate::builder(1).name("g").rate(rate("1/h")).build().unwrap();
    let _permit = gate.try_acquire().unwrap();
    assert!(gate.try_acquire().is_err());
    if std::env::var_os("ADMIT_TEST_CHILD").is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.arg("another_process_has_a_gate_of_its_own").env("ADMIT_TEST_CHILD", "1");
        let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
    }
}
