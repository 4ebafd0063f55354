//! Thousands of tickets in one gate, and what async callers cost.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    pin::Pin,
    sync::{Mutex, MutexGuard, PoisonError},
    task::{Context, Waker},
};

use admit_host::{Acquire, HostGate, MAX_TICKETS, Permit, Reason};
use admit_testkit::until;
use nix::{
    fcntl::{Flock, FlockArg},
    sys::resource::{Resource, getrlimit, setrlimit},
};

/// The tests count the threads of this process and share its descriptors, so they take turns.
fn gate(limit: usize) -> (HostGate, (tempfile::TempDir, MutexGuard<'static, ()>)) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    assert!(most > 11_000, "these tests need `ulimit -Hn` to be above 11000");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let dir = tempfile::tempdir().unwrap();
    (HostGate::builder("g").dir(dir.path()).limit(limit).build().unwrap(), (dir, turn))
}

fn start(request: admit_host::Request) -> Acquire {
    let mut future = request.into_future();
    assert!(Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

fn hold(gate: &HostGate, count: usize) -> Vec<Permit> {
    (0..count).map(|_| gate.try_acquire().unwrap()).collect()
}

fn take_lock(gate: &HostGate) -> Flock<File> {
    Flock::lock(File::open(gate.path().join("lock")).unwrap(), FlockArg::LockExclusive).unwrap()
}

fn own_threads() -> usize {
    let names = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = names.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
    names.filter(|name| name.starts_with("admit") || name.starts_with("async-io")).count()
}

#[test]
fn a_thousand_async_waiters_share_a_few_threads_and_keep_their_order() {
    let (gate, _kept) = gate(1);
    let holder = gate.try_acquire().unwrap();
    let mut waiters = Vec::from_iter((0..500).map(|_| start(gate.acquire())));
    // These cannot even arrive yet.
    let lock = take_lock(&gate);
    waiters.extend((0..500).map(|_| start(gate.acquire())));
    assert!((1..=4).contains(&own_threads()));
    drop((lock, holder));
    let tickets = waiters.into_iter().map(|waiter| smol::block_on(waiter).unwrap().ticket());
    assert!(tickets.eq(2..=1001));
}

#[test]
fn a_drop_does_not_wait_for_the_lock_and_is_counted_later() {
    let (gate, _kept) = gate(1);
    let (holder, waiter, last) = (hold(&gate, 1), start(gate.acquire()), start(gate.acquire()));
    let lock = take_lock(&gate);
    drop((waiter, holder));
    assert!(!gate.path().join("1-1.held").exists() && !gate.path().join("2-1.wait").exists());
    drop(lock);
    let _permit = smol::block_on(last).unwrap();
    until(|| {
        gate.stats().unwrap().to_string()
            == "1 of 1 in use, 0 waiting; 2 admitted, 2 queued, 0 refused, 1 cancelled"
    });
}

#[test]
fn a_gate_refuses_more_than_its_largest_number_of_tickets() {
    let (gate, _kept) = gate(MAX_TICKETS - 1);
    let (mut holders, waiter) = (hold(&gate, MAX_TICKETS - 1), start(gate.acquire()));
    assert_eq!(
        gate.acquire().blocking().unwrap_err().refusal().unwrap().reason(),
        Reason::QueueFull
    );
    assert_eq!(gate.stats().unwrap().refused(Reason::QueueFull), 1);
    holders.pop();
    holders.push(smol::block_on(waiter).unwrap());
    drop(holders);
    assert_eq!(gate.stats().unwrap().in_use, 0);
    assert_eq!(fs::metadata(gate.path().join("lock")).unwrap().len(), 26 * 8, "only the header");
}

#[test]
fn a_long_queue_passes_over_keys_at_their_cap() {
    let (gate, _kept) = gate(2);
    gate.set_per_key(1).unwrap();
    let _holder = gate.acquire_for("a").now().unwrap();
    let _capped = Vec::from_iter((0..300).map(|_| start(gate.acquire_for("a"))));
    let other = gate.acquire_for("b").now().unwrap();
    let next = start(gate.acquire_for("c"));
    drop(other);
    assert_eq!(smol::block_on(next).unwrap().ticket(), 303);
}

#[test]
fn an_index_that_is_cut_short_or_overwritten_is_rebuilt() {
    let (gate, _kept) = gate(100);
    let _holders = hold(&gate, 100);
    let lock = File::options().write(true).open(gate.path().join("lock")).unwrap();
    let length = lock.metadata().unwrap().len();
    for at in (80..length).step_by(37) {
        lock.write_all_at(&vec![0xa5; (length - at) as usize], at).unwrap();
        assert_eq!(gate.stats().unwrap().in_use, 100);
        lock.set_len(at).unwrap();
        assert_eq!(gate.try_acquire().unwrap_err().refusal().unwrap().reason(), Reason::Full);
    }
}

#[test]
fn a_key_beyond_the_most_that_have_a_budget_must_wait() {
    let (gate, _kept) = gate(1);
    gate.set_rates(["2/day".parse::<admit::Rate>().unwrap().per_key()]).unwrap();
    let ask = |key: usize| gate.acquire_for(key.to_string()).now().map(drop);
    assert!((0..admit_host::MAX_KEY_BUDGETS).all(|key| ask(key).is_ok()));
    let refusal = ask(usize::MAX).unwrap_err().refusal().unwrap();
    assert_eq!((refusal.reason(), refusal.key_limited()), (Reason::RateLimited, true));
    assert!(ask(0).is_ok() && ask(0).is_err());
    gate.remove().unwrap();
}

#[test]
fn of_ten_thousand_waiters_behind_a_rate_only_the_front_is_woken() {
    use std::{io::Read, os::unix::fs::OpenOptionsExt};

    let (gate, _kept) = gate(MAX_TICKETS);
    gate.set_rates(["1/day".parse().unwrap()]).unwrap();
    drop(gate.try_acquire().unwrap());
    // An open pipe is all that others see of a waiter, and takes a third of the descriptors.
    let pipes = Vec::from_iter((2..MAX_TICKETS + 2).map(|number| {
        let path = gate.path().join(format!("{number}-1.wait"));
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let flags = nix::fcntl::OFlag::O_NONBLOCK.bits();
        File::options().read(true).write(true).custom_flags(flags).open(path).unwrap()
    }));
    gate.set_rates(["6/day".parse().unwrap()]).unwrap();
    let is_woken = |&place: &usize| (&pipes[place]).read(&mut [0]).is_ok();
    assert_eq!(Vec::from_iter((0..pipes.len()).filter(is_woken)), [0, 1, 2, 3, 4]);
    assert_eq!(gate.stats().unwrap().waiting, MAX_TICKETS - 5);
}
