//! Pauses of the gate and of its keys.

use std::time::{Duration, Instant};

use super::subject::{LONG, SHORT, Scenario, Subject, now, ok, refusal, refused, scenarios, wait};
use crate::Reason;

pub(super) const SCENARIOS: &[Scenario] = scenarios![
    a_pause_lets_holders_go_on_and_waiters_keep_their_places,
    a_refusal_says_what_is_left_of_the_pause,
    of_two_pauses_the_one_that_ends_later_stands,
    a_timed_pause_ends_by_itself_although_the_front_waiter_leaves,
    a_paused_key_holds_up_no_other,
    a_timed_pause_of_a_key_ends_by_itself,
];

/// A store that counts in milliseconds may start a pause that much before it was asked for.
const TICK: Duration = Duration::from_millis(1);

fn a_pause_lets_holders_go_on_and_waiters_keep_their_places(gate: &Subject) {
    let held = now(gate.weight(3)).unwrap();
    let [first, second] = [3, 3].map(|weight| gate.queue(gate.weight(weight)));
    ok(gate.pause());
    gate.expect(3, 2);
    drop(held);
    ok(gate.set_limit(4));
    gate.expect(0, 2);
    let paused = refusal(now(gate.weight(1)));
    assert_eq!((paused.reason(), paused.retry_after()), (Reason::Paused, None));
    assert_eq!(refused(now(gate.weight(5))), (Reason::TooLarge, false));
    assert_eq!(ok(gate.stats()).refused(Reason::Paused), 1);
    ok(gate.resume());
    drop(wait(first).unwrap());
    assert!(wait(second).is_ok());
}

fn a_refusal_says_what_is_left_of_the_pause(gate: &Subject) {
    ok(gate.pause_for(LONG));
    let answers = [now(gate.weight(1)), wait(gate.weight(1).timeout(SHORT))];
    for (answer, reason) in answers.into_iter().zip([Reason::Paused, Reason::TimedOut]) {
        let refusal = refusal(answer);
        assert_eq!((refusal.reason(), refusal.key_limited()), (reason, false));
        assert!((LONG / 2..=LONG).contains(&refusal.retry_after().unwrap()), "{refusal:?}");
    }
}

fn of_two_pauses_the_one_that_ends_later_stands(gate: &Subject) {
    let ways: [&dyn Fn(Duration) -> _; 2] =
        [&|length| gate.pause_for(length), &|length| gate.pause_key_for("a", length)];
    for pause_for in ways {
        let left_after = |length| {
            ok(pause_for(length));
            refusal(now(gate.key("a", 1))).retry_after()
        };
        assert!(left_after(LONG) > Some(LONG / 2));
        assert!(left_after(SHORT) > Some(LONG / 2));
        assert!(left_after(2 * LONG) > Some(LONG));
        assert_eq!([left_after(Duration::MAX), left_after(LONG)], [None; 2]);
        ok(gate.resume());
        ok(gate.resume_key("a"));
        assert!(now(gate.key("a", 1)).is_ok());
    }
}

fn a_timed_pause_ends_by_itself_although_the_front_waiter_leaves(gate: &Subject) {
    let held = now(gate.weight(3)).unwrap();
    let [front, next] = [1, 1].map(|weight| gate.queue(gate.weight(weight)));
    let start = Instant::now();
    ok(gate.pause_for(10 * SHORT));
    drop((front, held));
    assert!(wait(next).is_ok() && start.elapsed() + TICK >= 10 * SHORT);
}

fn a_paused_key_holds_up_no_other(gate: &Subject) {
    ok(gate.pause_key("a"));
    let paused = refusal(now(gate.key("a", 1)));
    assert_eq!((paused.reason(), paused.key_limited()), (Reason::Paused, true));
    let waiter = gate.queue(gate.key("a", 2));
    drop(now(gate.key("b", 2)).unwrap());
    ok(gate.resume());
    gate.expect(0, 1);
    ok(gate.resume_key("a"));
    assert!(wait(waiter).is_ok());
}

fn a_timed_pause_of_a_key_ends_by_itself(gate: &Subject) {
    ok(gate.pause_key_for("b", LONG));
    let _later = gate.queue(gate.key("b", 1));
    let start = Instant::now();
    ok(gate.pause_key_for("a", 3 * SHORT));
    let _permit = wait(gate.key("a", 1)).unwrap();
    assert!(start.elapsed() + TICK >= 3 * SHORT);
    gate.expect(1, 1);
}
