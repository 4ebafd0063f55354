//! The rows that use a gate's options, beside tokio's semaphore with the same done by hand.

use std::{
    hint::black_box,
    rc::Rc,
    time::{Duration, Instant},
};

use admit::{Gate, Priority};
use admit_bench::{repeat, table::Row, time_each};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::{runtime::Builder, sync::Semaphore, task::yield_now};

const TASKS: usize = 256;
const EACH: usize = 400;
const LONG: Duration = Duration::from_secs(60);

/// Has tasks on one worker each take their `turn` many times. It is given a number that differs
/// from turn to turn.
fn hand_off<P: 'static>(peer: P, turn: impl AsyncFn(&P, usize) + Copy + 'static) -> f64 {
    let (runtime, peer) =
        (Builder::new_current_thread().enable_time().build().expect("a runtime"), Rc::new(peer));
    let tasks = tokio::task::LocalSet::new();
    for task in 0..TASKS {
        let peer = Rc::clone(&peer);
        tasks.spawn_local(async move {
            for n in 0..EACH {
                turn(&peer, task + n).await;
            }
        });
    }
    time_each(TASKS * EACH, || runtime.block_on(tasks))
}

async fn hold<T>(permit: T) {
    yield_now().await;
    black_box(&permit);
}

pub(crate) fn timed() -> Row<'static> {
    let admit =
        async |gate: &Gate, _| hold(gate.acquire().timeout(LONG).await.expect("in time")).await;
    let tokio = async |semaphore: &Semaphore, _| {
        hold(tokio::time::timeout(LONG, semaphore.acquire()).await.expect("in time")).await
    };
    Row::new("hand-off with a timeout", 15)
        .with("admit", move || hand_off(Gate::new(8), admit))
        .with("tokio", move || hand_off(Semaphore::new(8), tokio))
}

/// Weights of 1 to 3, and for admit every fifth request at a high priority.
pub(crate) fn mixed() -> Row<'static> {
    let admit = async |gate: &Gate, n: usize| {
        let priority = if n.is_multiple_of(5) { Priority::High } else { Priority::Normal };
        hold(gate.acquire().weight(1 + n % 3).priority(priority).await.expect("it is open")).await;
    };
    let tokio = async |semaphore: &Semaphore, n: usize| {
        hold(semaphore.acquire_many(1 + n as u32 % 3).await).await
    };
    Row::new("hand-off with mixed weights and priorities", 15)
        .with("admit", move || hand_off(Gate::new(16), admit))
        .with("tokio", move || hand_off(Semaphore::new(16), tokio))
}

pub(crate) fn with_metrics() -> Row<'static> {
    const OPS: usize = 100_000;
    let recorded = |job: fn() -> f64| {
        move || metrics::with_local_recorder(&PrometheusBuilder::new().build_recorder(), job)
    };
    let admit = || {
        let gate = Gate::builder(8).name("bench").metrics().build().expect("it has a name");
        repeat(OPS, || drop(black_box(gate.try_acquire())))
    };
    let tokio = || {
        let (semaphore, admitted, in_use) =
            (Semaphore::new(8), metrics::counter!("admitted"), metrics::gauge!("in_use"));
        let (waits, holds) = (metrics::histogram!("wait"), metrics::histogram!("hold"));
        repeat(OPS, || {
            let (permit, start) = (black_box(semaphore.try_acquire()), Instant::now());
            admitted.increment(1);
            in_use.increment(1);
            waits.record(Duration::ZERO);
            drop(permit);
            in_use.decrement(1);
            holds.record(start.elapsed());
        })
    };
    Row::new("`try_acquire` with metrics", 15)
        .with("admit", recorded(admit))
        .with("tokio", recorded(tokio))
}
