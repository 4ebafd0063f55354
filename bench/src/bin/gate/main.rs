//! The in-process gate beside four semaphores and the floor.

mod full;
mod peers;

use std::{
    hint::black_box,
    sync::{
        Arc, Barrier,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Waker},
    thread,
};

use admit_bench::{
    Result, repeat,
    table::{Row, report},
    time_each,
};
use peers::{Counted, Peer};
use tokio::runtime::Builder;

const OPS: usize = 500_000;

/// Times `job` on a fresh peer, then checks the peer's books.
fn admitting<P: Peer>(limit: usize, admitted: usize, job: impl FnOnce(&Arc<P>) -> f64) -> f64 {
    let peer = Arc::new(P::with_limit(limit));
    let time = job(black_box(&peer));
    peer.audit(admitted, 0, 0);
    time
}

/// Has the permit exist in memory, as it would across real work, and then drops it.
#[inline(always)]
fn hold<T>(permit: T) {
    black_box(&permit);
}

fn on_threads(threads: usize, each: usize, operation: impl Fn() + Sync) -> f64 {
    let start = Barrier::new(threads);
    time_each(threads * each, || {
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    start.wait();
                    for _ in 0..each {
                        operation();
                    }
                });
            }
        });
    })
}

fn try_acquire<P: Peer>() -> f64 {
    admitting::<P>(8, OPS, |peer| repeat(OPS, || hold(peer.try_take())))
}

fn owned<P: Peer>() -> f64 {
    admitting::<P>(8, OPS, |peer| repeat(OPS, || hold(peer.try_take_owned())))
}

fn two_threads<P: Peer>() -> f64 {
    admitting::<P>(8, 2 * OPS, |peer| on_threads(2, OPS, || hold(peer.try_take())))
}

fn blocking<P: Peer>() -> f64 {
    admitting::<P>(2, 8 * 1000, |peer| {
        on_threads(8, 1000, || {
            let _permit = peer.take_blocking();
            thread::yield_now();
        })
    })
}

/// Runs tasks that each take `each` permits, and yield while they hold one if there are several.
fn tasks<P: Peer>(workers: usize, tasks: usize, each: usize) -> f64 {
    let runtime = match workers {
        1 => Builder::new_current_thread().build(),
        _ => Builder::new_multi_thread().worker_threads(workers).build(),
    };
    let runtime = runtime.expect("a runtime");
    let task = |peer: Arc<P>| async move {
        for _ in 0..each {
            let permit = peer.take().await;
            if tasks > 1 {
                tokio::task::yield_now().await;
            }
            black_box(&permit);
        }
    };
    admitting::<P>(8, tasks * each, |peer| {
        time_each(tasks * each, || {
            let all: Vec<_> = (0..tasks).map(|_| runtime.spawn(task(Arc::clone(peer)))).collect();
            runtime.block_on(async {
                for task in all {
                    task.await.expect("no task panics");
                }
            });
        })
    })
}

/// Only the verdict is kept. Storing the whole result would cost more than a semaphore's refusal
/// does.
fn refusal<P: Peer>(threads: usize) -> f64 {
    let peer = P::with_limit(1);
    let permit = peer.try_take();
    let time = on_threads(threads, OPS, || assert!(black_box(&peer).try_take().is_none()));
    drop(permit);
    peer.audit(1, threads * OPS, 0);
    time
}

/// Queues `waiters` futures, then drops them in a shuffled order.
fn queue_and_cancel<P: Peer>(waiters: usize) -> f64 {
    let peer = P::with_limit(1);
    let permit = peer.try_take();
    let mut order: Vec<usize> = (0..waiters).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let mut slots: Vec<_> = (0..waiters).map(|_| Box::pin(None)).collect();
    let passes = (100_000 / waiters).max(1);
    let time = repeat(passes, || {
        for slot in &mut slots {
            slot.set(Some(peer.take()));
            let future = slot.as_mut().as_pin_mut().expect("just set");
            assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        for &index in order.iter() {
            slots[index].set(None);
        }
    });
    drop(permit);
    peer.audit(1, 0, passes * waiters);
    time / waiters as f64
}

fn floor(counter: &AtomicUsize) {
    hold(counter.fetch_add(1, Ordering::Acquire));
    counter.fetch_sub(1, Ordering::Release);
}

macro_rules! row {
    ($name:expr, $rounds:expr, $job:ident($($argument:expr),*)) => {
        Row::new($name, $rounds)
            .with("admit", || $job::<admit::Gate>($($argument),*))
            .with("tokio", || $job::<tokio::sync::Semaphore>($($argument),*))
            .with("async-lock", || $job::<async_lock::Semaphore>($($argument),*))
            .with("asyncband", || $job::<asyncband::semaphore::Semaphore>($($argument),*))
            .with("maitake-sync", || $job::<maitake_sync::Semaphore>($($argument),*))
    };
}

fn main() -> Result {
    let counter = AtomicUsize::new(0);
    let counter = black_box(&counter);
    let rows = vec![
        row!("`try_acquire`, uncontended", 21, try_acquire())
            .with("floor", || repeat(OPS, || floor(counter))),
        row!("`.await`, uncontended", 21, tasks(1, 1, OPS)),
        row!("owned permit", 21, owned()),
        row!("two threads, no waiting", 15, two_threads())
            .with("floor", || on_threads(2, OPS, || floor(counter))),
        row!("hand-off, one worker", 21, tasks(1, 256, 400)),
        row!("hand-off, two workers", 15, tasks(2, 256, 200)),
        full::timed(),
        full::mixed(),
        row!("hand-off, blocking threads", 11, blocking()),
        row!("refusal", 21, refusal(1)).with("floor", || refusal::<Counted>(1)),
        row!("refusal, two threads", 15, refusal(2)).with("floor", || refusal::<Counted>(2)),
        row!("queue and cancel, 10^3 waiters", 11, queue_and_cancel(1000)),
        row!("queue and cancel, 10^5 waiters", 11, queue_and_cancel(100_000)),
        row!("queue and cancel, 10^6 waiters", 3, queue_and_cancel(1_000_000)),
        full::with_metrics(),
    ];
    report(rows, "tokio", Some("gate.svg"))?;
    let beside_floor = [1, 2].map(|threads| {
        let row = Row::new(format!("refusal on {threads}, beside the floor"), 21);
        row.with("admit", move || refusal::<admit::Gate>(threads))
            .with("floor", move || refusal::<Counted>(threads))
    });
    report(beside_floor.into(), "floor", None)
}
