//! Who calls the server when a timed pause ends.

use std::time::Instant;

use admit_redis::ClusterGate;

use crate::support::*;

#[test]
fn a_pause_that_began_after_the_waiters_ends_on_time_with_few_calls() {
    for key in [None, Some("a")] {
        let server = Server::start();
        let gate = connect(&server.url(), 1, LONG);
        let held = gate.acquire().blocking().unwrap();
        let queue_one = |_| queue(&connect(&server.url(), 1, LONG), |gate| gate.acquire_for("a"));
        let mut waiters = Vec::from_iter((0..40).map(queue_one));
        let (start, setter) = (Instant::now(), connect(&server.url(), 1, LONG));
        let pause = key.map_or_else(
            || setter.pause_for(3 * SHORT),
            |key| setter.pause_key_for(key, 3 * SHORT),
        );
        pause.blocking().unwrap();
        drop(setter);
        held.release().blocking().unwrap();
        // Another takes over the timer of each that leaves.
        drop(waiters.drain(..5));
        until(|| {
            let (calls, _) = server.script_calls();
            !within(SHORT / 2, || server.script_calls().0 > calls)
        });
        let (calls, _) = server.script_calls();
        let _permit = waiters.remove(0).blocking().unwrap();
        assert!((3 * SHORT..SOON / 2).contains(&start.elapsed()));
        assert!(server.script_calls().0 < calls + 10);
    }
}

#[test]
fn a_pause_ends_on_time_although_the_front_waiter_has_died() {
    let server = Server::start();
    let (proxy, gate) = (Proxy::new(&server), connect(&server.url(), 2, LONG));
    let start = Instant::now();
    gate.pause_for(2 * SHORT).blocking().unwrap();
    let _dead = queue(&connect(&proxy.url(), 2, LONG), ClusterGate::acquire);
    let next = queue(&connect(&server.url(), 2, LONG), ClusterGate::acquire);
    proxy.all(Verdict::Cut);
    assert!(next.blocking().is_ok() && (2 * SHORT..SOON / 2).contains(&start.elapsed()));
}

#[test]
fn many_workers_can_each_pass_on_a_pause_and_the_latest_end_stands() {
    let server = Server::start();
    let workers = Vec::from_iter((0..20).map(|_| connect(&server.url(), 1, LONG)));
    std::thread::scope(|scope| {
        for (n, worker) in (1..).zip(&workers) {
            scope.spawn(move || worker.pause_for(n * LONG).blocking().unwrap());
        }
    });
    let refusal = workers[0].try_acquire().blocking().unwrap_err().refusal().unwrap();
    assert!(refusal.retry_after().is_some_and(|left| 19 * LONG < left && left <= 20 * LONG));
}
