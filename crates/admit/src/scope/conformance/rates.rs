//! Rates, costs and settling.

use std::time::Instant;

use super::subject::{LONG, SHORT, Scenario, Subject, now, ok, refusal, refused, scenarios, wait};
use crate::{Rate, Reason};

pub(super) const SCENARIOS: &[Scenario] = scenarios![
    a_charge_stays_spent_and_a_refusal_says_for_how_long,
    a_waiter_starts_when_the_rate_has_room_although_the_front_waiter_leaves,
    costs_are_judged_on_arrival_and_when_a_rate_is_lowered,
    settling_replaces_the_estimate_by_permit_and_by_ticket,
    a_key_whose_budget_is_spent_holds_up_no_other,
];

fn tokens(amount: u64) -> Rate {
    Rate::new(amount, LONG).of("tokens")
}

fn used(gate: &Subject) -> Option<u64> {
    ok(gate.rates())[0].used
}

fn a_charge_stays_spent_and_a_refusal_says_for_how_long(gate: &Subject) {
    ok(gate.set_rates([Rate::new(2, LONG)]));
    drop([1, 1].map(|weight| now(gate.weight(weight)).unwrap()));
    gate.expect(0, 0);
    let answers = [now(gate.weight(1)), wait(gate.weight(1).timeout(SHORT))];
    for (answer, reason) in answers.into_iter().zip([Reason::RateLimited, Reason::TimedOut]) {
        let refusal = refusal(answer);
        assert_eq!((refusal.reason(), refusal.key_limited()), (reason, false));
        assert!((LONG / 2..2 * LONG).contains(&refusal.retry_after().unwrap()), "{refusal:?}");
    }
    ok(gate.set_rates([Rate::new(3, LONG)]));
    assert_eq!(used(gate), Some(2));
    assert!(now(gate.weight(1)).is_ok());
}

fn a_waiter_starts_when_the_rate_has_room_although_the_front_waiter_leaves(gate: &Subject) {
    ok(gate.set_rates([Rate::new(1, 10 * SHORT)]));
    let (start, held) = (Instant::now(), now(gate.weight(3)).unwrap());
    let [front, next] = [1, 1].map(|weight| gate.queue(gate.weight(weight)));
    drop((front, held));
    assert!(wait(next).is_ok() && start.elapsed() >= 10 * SHORT);
}

fn costs_are_judged_on_arrival_and_when_a_rate_is_lowered(gate: &Subject) {
    ok(gate.set_rates([tokens(100)]));
    assert_eq!(refused(wait(gate.weight(1).cost("tokens", 101))), (Reason::TooLarge, false));
    assert_eq!(refused(wait(gate.weight(1).cost("tokns", 1))), (Reason::CostMissing, false));
    drop(now(gate.weight(1).cost("tokens", 30).cost("other", 500)).unwrap());
    let costly = gate.queue(gate.weight(1).cost("tokens", 80));
    assert_eq!(refused(now(gate.weight(1).cost("tokens", 1))), (Reason::RateLimited, false));
    ok(gate.set_rates([tokens(50)]));
    assert_eq!(refused(wait(costly)), (Reason::TooLarge, true));
    assert_eq!(used(gate), Some(30));
}

fn settling_replaces_the_estimate_by_permit_and_by_ticket(gate: &Subject) {
    ok(gate.set_rates([tokens(100)]));
    let first = now(gate.weight(1).cost("tokens", 90)).unwrap();
    let waiter = gate.queue(gate.weight(1).cost("tokens", 50));
    first.settle("tokens", 20);
    let second = wait(waiter).unwrap();
    assert_eq!(used(gate), Some(70));
    let ticket = second.ticket().expect("a permit has a ticket");
    for (cost, total) in [(200, 220), (10, 30)] {
        assert!(ok(gate.settle(ticket, "tokens", cost)));
        assert_eq!(used(gate), Some(total));
    }
    assert!(!ok(gate.settle(ticket + 1000, "tokens", 1)));
}

fn a_key_whose_budget_is_spent_holds_up_no_other(gate: &Subject) {
    ok(gate.set_rates([Rate::new(1, LONG).per_key()]));
    drop(now(gate.key("a", 1)).unwrap());
    gate.expect(0, 0);
    let spent = refusal(now(gate.key("a", 1)));
    assert_eq!((spent.reason(), spent.key_limited()), (Reason::RateLimited, true));
    let waiter = gate.queue(gate.key("a", 1));
    assert!(now(gate.key("b", 1)).is_ok());
    ok(gate.set_rates([]));
    assert!(wait(waiter).is_ok());
}
