//! Paused tokio time, and tokio's cooperative budget.

use std::{
    future::poll_fn,
    task::Poll,
    time::{Duration, Instant as SystemInstant},
};

use admit::{Clock, Gate, Reason};
use tokio::{
    task::coop,
    time::{Instant, advance},
};

use crate::support::{at_once, poll_with, queue, reason};

fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_the_timeout_or_the_useful_part_of_the_deadline() {
    let gate = Gate::new(0);
    for (timeout, expected) in [(5, 5), (50, 30)] {
        let start = Instant::now();
        let request = gate.acquire().timeout(secs(timeout)).deadline(start + secs(40));
        assert_eq!(reason(request.min_remaining(secs(10)).await), Reason::TimedOut);
        assert_eq!(start.elapsed(), secs(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn exactly_min_remaining_is_enough_and_less_is_no_time_at_an_idle_gate() {
    let gate = Gate::new(1);
    let request = || gate.acquire().deadline(Instant::now() + secs(30));
    assert!(request().min_remaining(secs(30)).await.is_ok());
    let more = secs(30) + Duration::from_nanos(1);
    assert_eq!(reason(request().min_remaining(more).await), Reason::NoTime);
    assert_eq!(reason(request().min_remaining(more).now()), Reason::NoTime);
    assert!(request().min_remaining(more).force().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_grant_wins_over_the_timer_but_not_over_the_deadline() {
    let gate = Gate::new(0);
    let late = queue(gate.acquire().deadline(Instant::now() + secs(1)));
    let timed = queue(gate.acquire().timeout(secs(1)));
    gate.set_limit(1);
    advance(secs(2)).await;
    let refusal = late.finish().unwrap_err();
    assert_eq!((refusal.reason(), refusal.queued()), (Reason::NoTime, true));
    assert!(timed.finish().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_zero_timeout_never_queues() {
    let gate = Gate::builder(1).max_waiting(0).build().unwrap();
    let _permit = at_once(gate.acquire().timeout(Duration::ZERO)).unwrap();
    assert_eq!(reason(at_once(gate.acquire().timeout(Duration::ZERO))), Reason::TimedOut);
    assert_eq!(gate.stats().queued, 0);
}

#[tokio::test(start_paused = true)]
async fn a_drain_follows_paused_time() {
    let (gate, start) = (Gate::new(1), Instant::now());
    assert!(gate.drained().timeout(secs(3600)).await.is_err());
    assert_eq!(start.elapsed(), secs(3600));
}

#[tokio::test(start_paused = true)]
async fn blocking_and_the_system_clock_ignore_paused_time() {
    let (auto, system) = (Gate::new(1), Gate::builder(1).clock(Clock::System).build().unwrap());
    advance(secs(7200)).await;
    let deadline = SystemInstant::now() + secs(3600);
    assert_eq!(reason(auto.acquire().deadline(deadline).await), Reason::NoTime);
    assert!(auto.acquire().deadline(deadline).blocking().is_ok());
    assert!(system.acquire().deadline(deadline).await.is_ok());
}

#[tokio::test]
async fn a_loop_of_ready_answers_does_not_starve_its_sibling() {
    let closed = Gate::new(1);
    closed.close();
    for (gate, yields) in [
        (Gate::new(1), true),
        (closed, true),
        (Gate::builder(1).clock(Clock::System).build().unwrap(), false),
    ] {
        let sibling = tokio::spawn(async {});
        for _ in 0..1000 {
            let _ = gate.acquire().await;
        }
        assert_eq!(sibling.is_finished(), yields);
        let stats = gate.stats();
        assert_eq!((stats.admitted + stats.refused_total(), stats.queued), (1000, 0));
    }
}

#[tokio::test]
async fn a_task_that_must_yield_keeps_its_place() {
    let gate = Gate::new(1);
    let mut acquire = gate.acquire().into_future();
    poll_fn(|cx| {
        while let Poll::Ready(budget) = coop::poll_proceed(cx) {
            budget.made_progress();
        }
        assert!(poll_with(&mut acquire, cx.waker()).is_pending());
        Poll::Ready(())
    })
    .await;
    assert_eq!(reason(gate.try_acquire()), Reason::Full);
    assert!(!acquire.await.unwrap().queued());
}

/// Queues a task for each timeout in seconds, and gives the time at which each was refused.
async fn times_out(gate: &Gate, timeouts: &[u64]) -> Vec<u64> {
    let start = tokio::time::Instant::now();
    let wait = |&seconds: &u64| {
        let request = gate.acquire().timeout(Duration::from_secs(seconds)).into_owned();
        tokio::spawn(async move {
            assert_eq!(request.await.unwrap_err().reason(), Reason::TimedOut);
            start.elapsed().as_millis() as u64
        })
    };
    let mut ends = Vec::new();
    for task in Vec::from_iter(timeouts.iter().map(wait)) {
        let end = tokio::time::timeout(Duration::from_secs(1000), task).await;
        ends.push(end.expect("it has missed its timeout").unwrap());
    }
    ends
}

#[tokio::test(start_paused = true)]
async fn each_timeout_in_a_long_queue_is_exact_whatever_the_others_are() {
    let (gate, mut random) = (Gate::new(0), fastrand::Rng::with_seed(1));
    for _ in 0..20 {
        let timeouts = Vec::from_iter((0..100).map(|_| random.u64(1..30)));
        let expected = Vec::from_iter(timeouts.iter().map(|seconds| seconds * 1000));
        assert_eq!(times_out(&gate, &timeouts).await, expected);
    }
}

#[test]
fn a_timeout_does_not_depend_on_another_runtime_that_has_stopped() {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap()
    };
    let (gate, stopped) = (Gate::new(0), runtime());
    let _waiters = stopped.block_on(async {
        let wait = |_| crate::support::queue(gate.acquire().timeout(Duration::from_secs(1)));
        Vec::from_iter((0..10).map(wait))
    });
    assert_eq!(runtime().block_on(times_out(&gate, &[5; 10])), [5000; 10]);
}
