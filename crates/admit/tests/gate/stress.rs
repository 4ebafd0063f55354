//! Threads and tasks in one queue, under resizes and cancellations.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use admit::{Gate, Key, Permit, Priority, Refusal, Request};
use fastrand::Rng;

use crate::support::poll_with;

const CEILING: usize = 6;
const KEYS: usize = 3;
const ROUNDS: usize = 4000;

/// The test's own books, kept apart from the gate's.
#[derive(Default)]
struct Books {
    running: AtomicUsize,
    by_key: [AtomicUsize; KEYS],
    admitted: AtomicU64,
    refused: AtomicU64,
    dropped: AtomicU64,
}

struct Run<K> {
    gate: Gate<K>,
    to_key: fn(usize) -> K,
    cap: usize,
    books: Books,
}

impl<K: Key> Run<K> {
    fn request(&self, rng: &mut Rng) -> (usize, Request<'_, K>) {
        let key = rng.usize(..KEYS);
        let priority = [Priority::Low, Priority::Normal, Priority::High][rng.usize(..3)];
        let request = self.gate.acquire_for((self.to_key)(key));
        let request = request.weight(rng.usize(1..=3)).priority(priority);
        let timeout = Duration::from_micros(rng.u64(..300));
        (key, if rng.u8(..4) == 0 { request.timeout(timeout) } else { request })
    }

    fn work(&self, key: usize, result: Result<Permit<'_>, Refusal>) {
        let Ok(permit) = result else {
            self.books.refused.fetch_add(1, SeqCst);
            return;
        };
        let weight = permit.weight();
        self.books.admitted.fetch_add(1, SeqCst);
        assert!(self.books.running.fetch_add(weight, SeqCst) + weight <= CEILING);
        assert!(self.books.by_key[key].fetch_add(weight, SeqCst) + weight <= self.cap);
        thread::yield_now();
        self.books.by_key[key].fetch_sub(weight, SeqCst);
        self.books.running.fetch_sub(weight, SeqCst);
    }

    fn thread(&self, mut rng: Rng) {
        for _ in 0..ROUNDS {
            let (key, request) = self.request(&mut rng);
            self.work(key, if rng.u8(..4) == 0 { request.now() } else { request.blocking() });
        }
    }

    async fn task(self: Arc<Self>, mut rng: Rng) {
        for _ in 0..ROUNDS {
            let (key, request) = self.request(&mut rng);
            let mut future = request.into_future();
            if rng.u8(..4) > 0 {
                self.work(key, future.await);
            } else if let std::task::Poll::Ready(result) =
                poll_with(&mut future, std::task::Waker::noop())
            {
                self.work(key, result);
            } else {
                tokio::task::yield_now().await;
                self.books.dropped.fetch_add(1, SeqCst);
            }
        }
    }

    /// While the gate is paused, nobody gets in, however the pause raced with them.
    fn resize(&self, rng: &mut Rng) {
        if self.gate.set_limit(rng.usize(..=CEILING + 4)) == 0 {
            let before = self.gate.stats();
            thread::yield_now();
            let after = self.gate.stats();
            assert!(after.admitted == before.admitted && after.in_use <= before.in_use);
        }
        thread::sleep(Duration::from_micros(50));
    }
}

fn stress<K: Key>(gate: Gate<K>, to_key: fn(usize) -> K, cap: usize) {
    let run = Arc::new(Run { gate, to_key, cap, books: Books::default() });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let tasks: Vec<_> =
        (0..8).map(|n| runtime.spawn(run.clone().task(Rng::with_seed(n)))).collect();
    thread::scope(|scope| {
        let run = &run;
        let threads = [8, 9, 10].map(|n| scope.spawn(move || run.thread(Rng::with_seed(n))));
        let mut rng = Rng::with_seed(11);
        // The second half runs with no resize, which would hide a lost wake-up.
        let ended = || run.books.admitted.load(SeqCst) + run.books.refused.load(SeqCst);
        while ended() < 5 * ROUNDS as u64 && !threads.iter().all(|t| t.is_finished()) {
            run.resize(&mut rng);
        }
        run.gate.set_limit(CEILING);
    });
    for task in tasks {
        runtime.block_on(task).unwrap();
    }

    let (stats, books) = (run.gate.stats(), &run.books);
    assert_eq!((stats.in_use, stats.waiting, stats.keys), (0, 0, 0));
    assert_eq!(run.gate.available(), CEILING);
    assert_eq!(stats.admitted, books.admitted.load(SeqCst));
    // A future that was refused and then dropped unheard is a refusal to the gate.
    let unserved = books.refused.load(SeqCst) + books.dropped.load(SeqCst);
    assert_eq!(stats.refused_total() + stats.cancelled, unserved);
    assert!(stats.cancelled > 0 && stats.queued > 0 && stats.refused_total() > 0, "{stats:?}");
}

#[test]
fn a_gate_stays_exact_under_stress() {
    stress(Gate::builder(4).ceiling(CEILING).max_waiting(8).build().unwrap(), |_| (), CEILING);
}

#[test]
fn a_gate_with_keys_stays_exact_under_stress() {
    let builder = Gate::builder(4).ceiling(CEILING).max_waiting(8).per_key(3);
    stress(builder.build().unwrap(), |key| key, 3);
}
