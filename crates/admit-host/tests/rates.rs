//! What only a host gate must do about rates.

use std::{
    fs::{self, File},
    pin::Pin,
    task::{Context, Waker},
    time::Duration,
};

use admit::Rate;
use admit_host::{Acquire, HostGate, Request};
use admit_testkit::until;
use nix::fcntl::{Flock, FlockArg};

/// It is below the time after which a waiter looks without a reason.
const SOON: Duration = Duration::from_secs(4);

fn gate(rate: Rate) -> (HostGate, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    (HostGate::builder("g").dir(dir.path()).rate(rate).build().unwrap(), dir)
}

fn start(request: Request) -> Acquire {
    let mut future = request.into_future();
    assert!(Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

fn used(gate: &HostGate) -> u64 {
    gate.rates().unwrap()[0].used.unwrap()
}

#[test]
fn a_refund_wakes_the_front_and_a_permit_that_nobody_takes_costs_nothing() {
    const ALL: u64 = 1_000_000_000_000;
    let (gate, _dir) = gate("tokens=1000G/day".parse().unwrap());
    let holder = gate.acquire().cost("tokens", ALL).now().unwrap();
    let waiter = start(gate.acquire().cost("tokens", 7));
    let (rate, wait) = gate.glance().unwrap().waiters[0].rate_wait.unwrap();
    assert_eq!((rate, wait.unwrap().as_secs() / 3600), (0, 24));
    holder.settle("tokens", ALL - 7);
    assert!(admit_testkit::within(SOON, || gate.path().join("2-1.held").exists()));
    assert_eq!(used(&gate), ALL);
    drop((waiter, holder));
    assert_eq!(used(&gate), ALL - 7);
}

#[test]
fn a_settlement_does_not_wait_for_the_lock_and_comes_before_the_release() {
    let (gate, _dir) = gate("tokens=10/day".parse().unwrap());
    let holder = gate.acquire().cost("tokens", 1).now().unwrap();
    let lock = File::open(gate.path().join("lock")).unwrap();
    let lock = Flock::lock(lock, FlockArg::LockExclusive).unwrap();
    holder.settle("tokens", 3);
    holder.settle("tokens", 10);
    drop(holder);
    // No thread of this process will serve the copy, as if the process had exited.
    let copy = gate.path().with_file_name("copy");
    fs::create_dir(&copy).unwrap();
    for file in fs::read_dir(gate.path()).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.join(file.file_name())).unwrap();
    }
    let copy = HostGate::builder("copy").dir(copy.parent().unwrap()).build().unwrap();
    drop(lock);
    for gate in [copy, gate] {
        assert!(gate.acquire().cost("tokens", 1).now().is_err());
        assert_eq!(used(&gate), 10);
    }
}

#[test]
fn a_key_whose_budget_is_spent_blocks_no_other_and_is_woken_on_time() {
    let (gate, _dir) = gate("1/300ms".parse::<Rate>().unwrap().per_key());
    gate.pause_key_for("paused", Duration::MAX).unwrap();
    let _ahead = [(); 5].map(|()| start(gate.acquire_for("paused")));
    let began = std::time::Instant::now();
    for key in ["a", "b", "a"] {
        drop(gate.acquire_for(key).blocking().unwrap());
    }
    assert!((Duration::from_millis(300)..SOON).contains(&began.elapsed()));
    until(|| gate.stats().is_ok() && !gate.path().join("spent.3").exists());
}

#[test]
fn a_lost_budget_counts_as_full_for_one_span() {
    let (gate, _dir) = gate("5/200ms".parse().unwrap());
    fs::remove_file(gate.path().join("spent")).unwrap();
    let began = std::time::Instant::now();
    drop(gate.acquire().timeout(SOON).blocking().unwrap());
    assert!(began.elapsed() >= Duration::from_millis(200));
}
