//! Reading, changing, slots, eviction and removal.

use super::subject::{Scenario, Subject, now, ok, refused, scenarios, wait};
use crate::{
    Priority, Reason,
    scope::{Change, Entry, Error, FailureKind, Settings},
};

pub(super) const SCENARIOS: &[Scenario] = scenarios![
    a_status_lists_the_holders_and_the_queue,
    a_change_is_stored_whole_or_not_at_all,
    permits_get_the_first_free_slots_and_keep_them,
    permits_get_the_names_that_are_least_in_use,
    a_full_queue_refuses_its_lowest_priority,
    a_fair_gate_serves_the_key_that_holds_least,
    an_evicted_waiter_fails_and_an_evicted_holder_is_told_or_stays,
    only_an_empty_gate_is_removed,
];

fn a_status_lists_the_holders_and_the_queue(gate: &Subject) {
    let held = now(gate.key("a", 2).label("export")).unwrap();
    let _waiters = [(2, Priority::Normal), (3, Priority::High)]
        .map(|(weight, priority)| gate.queue(gate.weight(weight).priority(priority)));
    let status = ok(gate.status());
    let [Entry { ticket, weight: 2, key, label, .. }] = &status.holders[..] else {
        panic!("{status:?}")
    };
    assert_eq!(Some(*ticket), held.ticket());
    assert_eq!((key.as_deref(), label.as_deref()), (Some("a"), Some("export")));
    let queue = Vec::from_iter(status.waiters.iter().map(|entry| (entry.weight, entry.priority)));
    assert_eq!(queue, [(3, Priority::High), (2, Priority::Normal)]);
}

fn a_change_is_stored_whole_or_not_at_all(gate: &Subject) {
    let change = Change {
        limit: Some(1),
        per_key: Some(5),
        closed: Some(true),
        fair: Some(true),
        max_waiting: Some(7),
        slots: Some(vec!["x".into(), "y".into()]),
        ..Change::key_share("a b".into(), 4)
    };
    let expected = Settings::default().changed(&change, 0).unwrap();
    ok(gate.change(change));
    let above_slots = Change { limit: Some(3), fair: Some(false), ..Change::default() };
    assert_eq!(wait(gate.change(above_slots)).unwrap_err().kind(), FailureKind::Invalid);
    // A reading of the settings has no history, whose times would differ anyway.
    let history = expected.history.clone();
    assert_eq!(Settings { history, ..ok(gate.settings()) }, expected);
    ok(gate.open());
    assert!(now(gate.weight(1)).is_ok());
}

fn permits_get_the_first_free_slots_and_keep_them(gate: &Subject) {
    ok(gate.set_slots(["x", "y", "x"]));
    let (first, second) = (now(gate.weight(2)).unwrap(), now(gate.weight(1)).unwrap());
    assert_eq!([first.slots().join(","), second.slots().join(",")], ["x,y", "x"]);
    let waiter = gate.queue(gate.weight(2));
    ok(gate.set_slots(["z", "x", "y"]));
    drop(first);
    assert_eq!(wait(waiter).unwrap().slots(), ["z", "y"]);
}

fn permits_get_the_names_that_are_least_in_use(gate: &Subject) {
    ok(gate.set_slots(["0", "0", "1", "1"]));
    assert_eq!(now(gate.weight(2)).unwrap().slots(), ["0", "1"]);
    gate.expect(0, 0);
    let (first, second) = (now(gate.weight(1)).unwrap(), now(gate.weight(1)).unwrap());
    assert_eq!([first.slots(), second.slots()], [["0"], ["1"]]);
}

fn a_full_queue_refuses_its_lowest_priority(gate: &Subject) {
    ok(gate.change(Change { limit: Some(0), max_waiting: Some(1), ..Change::default() }));
    let normal = gate.queue(gate.weight(1));
    assert_eq!(refused(wait(gate.weight(1))), (Reason::QueueFull, false));
    let _high = gate.queue(gate.weight(1).priority(Priority::High));
    assert_eq!(refused(wait(normal)), (Reason::QueueFull, true));
}

fn a_fair_gate_serves_the_key_that_holds_least(gate: &Subject) {
    ok(gate.set_fair(true));
    let _held = now(gate.key("a", 1)).unwrap();
    let _rest = now(gate.weight(2)).unwrap();
    let [_older, newer] = ["a", "b"].map(|key| gate.queue(gate.key(key, 1)));
    ok(gate.set_limit(4));
    let _newer = wait(newer).unwrap();
    gate.expect(4, 1);
}

fn an_evicted_waiter_fails_and_an_evicted_holder_is_told_or_stays(gate: &Subject) {
    let (held, waiter) = (now(gate.weight(3)).unwrap(), gate.queue(gate.weight(1)));
    let ticket = ok(gate.status()).waiters[0].ticket;
    assert!(ok(gate.evict(ticket)));
    assert!(matches!(wait(waiter), Err(Error::Failed(f)) if f.kind() == FailureKind::Evicted));
    assert!(!ok(gate.evict(ticket)));
    let ticket = held.ticket().unwrap();
    if let Err(failure) = wait(gate.evict(ticket)) {
        assert_eq!((failure.kind(), ok(gate.stats()).in_use), (FailureKind::InUse, 3));
        assert!(ok(gate.force_evict(ticket)));
    } else {
        wait(held.lost());
        drop(held);
    }
    gate.expect(0, 0);
}

fn only_an_empty_gate_is_removed(gate: &Subject) {
    let held = now(gate.weight(1)).unwrap();
    assert_eq!(wait(gate.remove()).unwrap_err().kind(), FailureKind::InUse);
    ok(held.release());
    ok(gate.remove());
    assert_eq!(wait(gate.status()).unwrap_err().kind(), FailureKind::NotFound);
}
