//! The gate on smol, on threads, on a bare tokio runtime and with no executor.

use std::{
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use admit::{Clock, Gate, Reason};

use crate::support::{at_once, queue, reason, wait_for};

const SHORT: Duration = Duration::from_millis(20);

#[test]
fn smol_waits_for_a_release_and_times_out() {
    let gate = Gate::new(1);
    smol::block_on(async {
        let permit = gate.acquire().await.unwrap();
        let start = Instant::now();
        assert_eq!(reason(gate.acquire().timeout(SHORT).await), Reason::TimedOut);
        assert!(start.elapsed() >= SHORT);
        let waiter = smol::spawn(gate.acquire().into_owned().into_future());
        wait_for(|| gate.stats().waiting == 1);
        drop(permit);
        assert!(waiter.await.unwrap().queued());
    });
}

#[test]
fn a_timeout_wakes_a_future_that_has_no_executor() {
    let gate = Gate::new(0);
    let waiter = queue(gate.acquire().timeout(Duration::from_millis(200)));
    wait_for(|| waiter.is_woken());
    assert_eq!(reason(waiter.finish()), Reason::TimedOut);
}

#[test]
fn a_thread_times_out_no_earlier_than_asked() {
    let gate = Gate::new(0);
    let start = Instant::now();
    thread::current().unpark();
    let refusal = gate.acquire().timeout(SHORT).blocking().unwrap_err();
    assert_eq!((refusal.reason(), refusal.queued()), (Reason::TimedOut, true));
    assert!(start.elapsed() >= SHORT);
    assert_eq!(reason(gate.acquire().deadline(start).blocking()), Reason::NoTime);
}

#[test]
fn threads_and_tasks_share_one_queue() {
    let (gate, order) = (&Gate::new(0), &Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for n in 0..6 {
            scope.spawn(move || {
                let _permit = match n % 2 {
                    0 => gate.acquire().blocking().unwrap(),
                    _ => smol::block_on(gate.acquire().into_future()).unwrap(),
                };
                order.lock().unwrap().push(n);
            });
            wait_for(|| gate.stats().waiting == n + 1);
        }
        gate.set_limit(1);
    });
    assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn the_system_clock_needs_no_time_driver() {
    let gate = Gate::builder(0).clock(Clock::System).build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let result = runtime.block_on(gate.acquire().timeout(SHORT).into_future());
    assert_eq!(reason(result), Reason::TimedOut);
}

#[test]
fn no_duration_panics() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let now = Instant::now();
    let huge = (20..64).map(|bits| Duration::from_secs((1 << bits) - 1)).chain([Duration::MAX]);
    for (long, in_tokio) in huge.flat_map(|long| [(long, false), (long, true)]) {
        let _inside = in_tokio.then(|| runtime.enter());
        let gate = Gate::new(0);
        let far = now.checked_add(long).unwrap_or(now + Duration::from_secs(3600));
        let waiters = [queue(gate.acquire().timeout(long)), queue(gate.acquire().deadline(far))];
        let hopeless = gate.acquire().deadline(now).min_remaining(long);
        assert_eq!(reason(at_once(hopeless)), Reason::NoTime);
        thread::scope(|scope| {
            scope.spawn(|| assert!(gate.acquire().timeout(long).blocking().is_ok()));
            wait_for(|| gate.stats().waiting == 3);
            gate.set_limit(3);
        });
        assert!(waiters.into_iter().all(|waiter| waiter.finish().is_ok()));
    }
}
