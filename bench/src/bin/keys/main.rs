//! A gate with keys beside what people write by hand.

mod by_hand;

use std::{
    collections::VecDeque,
    hint::black_box,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use admit::{Gate, UNLIMITED};
use admit_bench::{
    Result, repeat,
    table::{Row, report},
};
use by_hand::{Counters, Semaphores};

const OPS: usize = 300_000;
const LIMIT: usize = 1 << 20;
const CAP: usize = 4;

fn gate(limit: usize, cap: usize) -> Gate<u64> {
    Gate::builder(limit).per_key(cap).build().expect("no floor or ceiling")
}

/// Takes and drops a permit for one of `keys` keys at random. If `busy`, each has a holder already.
fn visit<P>(keys: u64, busy: bool, take: impl Fn(u64) -> Option<P>) -> f64 {
    let _held: Vec<P> = (0..keys).filter(|_| busy).filter_map(&take).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    repeat(OPS, || assert!(black_box(&take(rng.u64(..keys))).is_some()))
}

fn row(name: &str, keys: u64, busy: bool) -> Row<'static> {
    Row::new(name, 11)
        .with("admit", move || {
            let gate = gate(LIMIT, CAP);
            visit(keys, busy, |key| gate.acquire_for(key).now().ok())
        })
        .with("counters", move || {
            let counters = Counters::new(LIMIT, CAP);
            visit(keys, busy, |key| counters.take(key))
        })
        .with("semaphores", move || {
            let semaphores = Semaphores::new(LIMIT, CAP);
            visit(keys, busy, |key| semaphores.take(key))
        })
}

/// One permit and a waiter for each key. A step is a release, a grant, its collection and a new wait.
fn grant(keys: u64) -> f64 {
    let gate = gate(0, UNLIMITED);
    let cx = &mut Context::from_waker(Waker::noop());
    let mut queue: VecDeque<_> =
        (0..keys).map(|key| (key, gate.acquire_for(key).into_future())).collect();
    for (_, future) in queue.iter_mut() {
        assert!(Pin::new(future).poll(cx).is_pending());
    }
    gate.set_limit(1);
    repeat(OPS, || {
        let (key, mut future) = queue.pop_front().expect("the queue never empties");
        let Poll::Ready(Ok(_permit)) = Pin::new(&mut future).poll(cx) else {
            panic!("out of turn")
        };
        let mut future = gate.acquire_for(key).into_future();
        assert!(Pin::new(&mut future).poll(cx).is_pending());
        queue.push_back((key, future));
    })
}

fn main() -> Result {
    let rows = || {
        vec![
            row("one hot key, otherwise idle", 1, false),
            row("one hot key, with a holder", 1, true),
            row("100,000 keys, otherwise idle", 100_000, false),
            row("100,000 keys, each with a holder", 100_000, true),
        ]
    };
    report(rows(), "counters", None)?;
    report(rows().into_iter().map(|row| row.without("counters")).collect(), "semaphores", None)?;
    let grants = Row::new("a grant among waiting keys", 11)
        .with("100 keys", || grant(100))
        .with("100,000 keys", || grant(100_000));
    report(vec![grants], "100 keys", None)
}
