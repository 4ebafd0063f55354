//! How a builder declares its settings on a gate that exists.

use std::fs::{self, File};

use admit_host::{FailureKind, HostGate};
use nix::fcntl::{Flock, FlockArg};
use tempfile::{TempDir, tempdir};

fn declare(dir: &TempDir, limit: usize) -> HostGate {
    HostGate::builder("g").dir(dir.path()).limit(limit).build().unwrap()
}

fn take_lock(gate: &HostGate) -> Flock<File> {
    Flock::lock(File::open(gate.path().join("lock")).unwrap(), FlockArg::LockExclusive).unwrap()
}

#[test]
fn an_idle_gate_follows_each_declaration_at_once() {
    let dir = tempdir().unwrap();
    for limit in [8, 4, 6] {
        let gate = declare(&dir, limit);
        assert_eq!((gate.limit().unwrap(), gate.warning()), (limit, None));
    }
}

#[test]
fn repeating_a_declaration_writes_nothing() {
    let dir = tempdir().unwrap();
    let gate = declare(&dir, 2);
    let _holder = gate.try_acquire().unwrap();
    declare(&dir, 3);
    let files = || ["settings", "lock"].map(|name| fs::read(gate.path().join(name)).unwrap());
    let before = files();
    assert!(declare(&dir, 3).warning().is_some());
    assert_eq!(files(), before);
}

#[test]
fn a_looser_declaration_waits_for_the_earlier_tickets_and_for_no_later_one() {
    let dir = tempdir().unwrap();
    let earlier = declare(&dir, 2).try_acquire().unwrap();
    let gate = declare(&dir, 5);
    let _later = gate.try_acquire().unwrap();
    // Another change must not move the barrier behind the later ticket.
    gate.set_max_waiting(7).unwrap();
    assert_eq!(gate.limit().unwrap(), 2);
    drop(earlier);
    assert_eq!(gate.limit().unwrap(), 5);
}

#[test]
fn the_first_request_makes_a_declaration_that_the_builder_could_not_and_no_later_one_does() {
    let dir = tempdir().unwrap();
    let lock = take_lock(&declare(&dir, 8));
    let gate = declare(&dir, 1);
    drop(lock);
    assert_eq!(gate.limit().unwrap(), 8);
    drop(gate.try_acquire().unwrap());
    assert_eq!(gate.limit().unwrap(), 1);
    declare(&dir, 3);
    drop(gate.try_acquire().unwrap());
    assert_eq!(gate.limit().unwrap(), 3);
}

#[test]
fn a_declaration_that_contradicts_itself_fails_and_changes_nothing() {
    let dir = tempdir().unwrap();
    let gate = declare(&dir, 8);
    let builder = HostGate::builder("g").dir(dir.path()).slots(["a"]).limit(2);
    assert_eq!(builder.build().unwrap_err().kind(), FailureKind::Invalid);
    assert_eq!(gate.limit().unwrap(), 8);
}
