//! One table of scenarios, run through `AnyGate` against every scope, so that they cannot drift apart.

use std::{
    pin::Pin,
    task::{Context, Waker},
    time::{Duration, Instant},
};

use admit::{
    AnyAcquire, AnyGate, AnyPermit, AnyRequest, Gate, Reason, Refusal, Stats, UNLIMITED,
    scope::{Error, block_on},
};
use admit_host::HostGate;
use admit_redis::ClusterGate;

const SHORT: Duration = Duration::from_millis(30);
const LONG: Duration = Duration::from_secs(600);

/// An `AnyGate` only admits, so the settings are changed on the gate that it was made from.
enum Source {
    InProcess(Gate<String>),
    Host(HostGate),
    Cluster(ClusterGate),
}

struct Scope {
    any: AnyGate,
    source: Source,
}

impl Scope {
    fn weight(&self, weight: usize) -> AnyRequest {
        self.any.acquire().weight(weight)
    }

    fn key(&self, key: &str, weight: usize) -> AnyRequest {
        self.any.acquire_for(key).weight(weight)
    }

    fn resize(&self, limit: usize) {
        match &self.source {
            Source::InProcess(gate) => _ = gate.set_limit(limit),
            Source::Host(gate) => gate.set_limit(limit).unwrap(),
            Source::Cluster(gate) => gate.set_limit(limit).blocking().unwrap(),
        }
    }

    fn recap(&self, cap: usize) {
        match &self.source {
            Source::InProcess(gate) => gate.set_per_key(cap),
            Source::Host(gate) => gate.set_per_key(cap).unwrap(),
            Source::Cluster(gate) => gate.set_per_key(cap).blocking().unwrap(),
        }
    }

    fn close(&self) {
        match &self.source {
            Source::InProcess(gate) => gate.close(),
            Source::Host(gate) => gate.close().unwrap(),
            Source::Cluster(gate) => gate.close().blocking().unwrap(),
        }
    }

    fn stats(&self) -> Stats {
        match &self.source {
            Source::InProcess(gate) => gate.stats(),
            Source::Host(gate) => gate.stats().unwrap(),
            Source::Cluster(gate) => gate.stats().blocking().unwrap(),
        }
    }

    fn drain(&self, timeout: Duration) -> Result<(), String> {
        let drain = match &self.source {
            Source::InProcess(gate) => {
                return block_on(gate.drained().timeout(timeout).into_future())
                    .map_err(|e| e.to_string());
            }
            Source::Host(gate) => gate.drained(),
            Source::Cluster(gate) => gate.drained(),
        };
        block_on(drain.timeout(timeout).into_future()).map_err(|e| e.to_string())
    }

    /// Polls once, and waits until the gate has it in line.
    fn queue(&self, request: AnyRequest) -> AnyAcquire {
        let (queued, mut waiter) = (self.stats().queued, request.into_future());
        assert!(is_pending(&mut waiter));
        self.until(|stats| stats.queued == queued + 1);
        waiter
    }

    /// Waits for `in_use` and `waiting`, since a permit may be released in the background.
    #[track_caller]
    fn expect(&self, in_use: usize, waiting: usize) {
        self.until(|stats| (stats.in_use, stats.waiting) == (in_use, waiting));
    }

    #[track_caller]
    fn until(&self, condition: impl Fn(Stats) -> bool) {
        assert!(
            admit_testkit::within(Duration::from_secs(4), || condition(self.stats())),
            "{}",
            self.stats()
        );
    }
}

fn now(request: AnyRequest) -> Result<AnyPermit, Error> {
    request.no_wait().blocking()
}

#[track_caller]
fn refusal(answer: Result<AnyPermit, Error>) -> Refusal {
    match answer {
        Err(Error::Refused(refusal)) => refusal,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn refused(answer: Result<AnyPermit, Error>) -> (Reason, bool) {
    let refusal = refusal(answer);
    (refusal.reason(), refusal.queued())
}

fn is_pending(waiter: &mut AnyAcquire) -> bool {
    Pin::new(waiter).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

fn weights_are_whole_and_nobody_passes_a_heavy_waiter(gate: Scope) {
    assert_eq!(refused(gate.weight(4).blocking()), (Reason::TooLarge, false));
    let held = now(gate.weight(0)).unwrap();
    assert_eq!((held.weight(), held.queued()), (1, false));
    let heavy = gate.queue(gate.weight(3));
    assert_eq!(refused(now(gate.weight(1))), (Reason::Full, false));
    let mut light = gate.queue(gate.weight(1));
    drop(held);
    let heavy = block_on(heavy).unwrap();
    gate.expect(3, 1);
    assert!(is_pending(&mut light) && heavy.queued());
    drop(heavy);
    assert!(block_on(light).is_ok());
}

fn a_cancelled_waiter_lets_those_behind_it_in(gate: Scope) {
    let _held = now(gate.weight(1)).unwrap();
    let [heavy, a, b] = [3, 1, 1].map(|n| gate.queue(gate.weight(n)));
    drop(heavy);
    let _both = [a, b].map(|waiter| block_on(waiter).unwrap());
    let stats = gate.stats();
    assert_eq!((stats.in_use, stats.admitted, stats.queued, stats.cancelled), (3, 3, 3, 1));
}

fn a_grant_that_is_dropped_goes_to_the_next(gate: Scope) {
    let held = now(gate.weight(3)).unwrap();
    let (first, second) = (gate.queue(gate.weight(3)), gate.queue(gate.weight(3)));
    drop(held);
    gate.expect(3, 1);
    drop(first);
    assert!(block_on(second).is_ok());
    gate.expect(0, 0);
}

fn a_shrink_ends_nobody_and_admits_nobody_until_the_rest_fit(gate: Scope) {
    let (a, b) = (now(gate.weight(2)).unwrap(), now(gate.weight(1)).unwrap());
    let (light, heavy) = (gate.queue(gate.weight(1)), gate.queue(gate.weight(2)));
    gate.resize(1);
    assert_eq!(refused(block_on(heavy)), (Reason::TooLarge, true));
    drop(a);
    gate.expect(1, 1);
    drop(b);
    assert!(block_on(light).is_ok());
}

fn zero_is_a_pause_and_growth_admits_all_who_fit(gate: Scope) {
    gate.resize(0);
    assert_eq!(refused(now(gate.weight(9))), (Reason::Full, false));
    let waiters = [5, 4, 1].map(|n| gate.queue(gate.weight(n)));
    gate.resize(9);
    gate.expect(9, 1);
    gate.resize(UNLIMITED);
    assert_eq!(gate.stats().limit, UNLIMITED);
    assert!(waiters.into_iter().all(|waiter| block_on(waiter).is_ok()));
}

fn a_key_at_its_cap_holds_up_that_key_alone(gate: Scope) {
    let held = now(gate.key("a", 1)).unwrap();
    assert_eq!(refused(now(gate.key("a", 3))), (Reason::TooLarge, false));
    let capped = gate.queue(gate.key("a", 2));
    assert_eq!(refused(now(gate.key("a", 1))), (Reason::KeyFull, false));
    let timed_out = refusal(gate.key("a", 1).timeout(SHORT).blocking());
    assert!(timed_out.key_limited() && timed_out.reason() == Reason::TimedOut);
    let other = now(gate.key("b", 2)).unwrap();
    assert!(!refusal(now(gate.key("c", 1))).key_limited());
    assert_eq!(gate.stats().keys, 2);
    let passer = gate.queue(gate.key("c", 1));
    drop(other);
    drop((block_on(passer).unwrap(), held));
    assert!(block_on(capped).is_ok());
}

fn the_cap_is_live(gate: Scope) {
    gate.recap(0);
    let (light, heavy) = (gate.queue(gate.key("a", 1)), gate.queue(gate.key("a", 2)));
    assert!(now(gate.weight(3)).is_ok());
    gate.recap(1);
    assert!(refusal(block_on(heavy)).key_limited() && block_on(light).is_ok());
}

fn requests_with_no_time_to_wait_never_join_the_line(gate: Scope) {
    let late = gate.weight(3).deadline(Instant::now() + SHORT).min_remaining(LONG);
    assert_eq!(refused(now(late)), (Reason::NoTime, false));
    let _held = gate.weight(3).timeout(Duration::ZERO).blocking().unwrap();
    assert_eq!(
        refused(gate.weight(3).timeout(Duration::ZERO).blocking()),
        (Reason::TimedOut, false)
    );
    assert_eq!(refused(block_on(gate.weight(1).no_wait().into_future())), (Reason::Full, false));
    let stats = gate.stats();
    assert_eq!([Reason::NoTime, Reason::TimedOut, Reason::Full].map(|r| stats.refused(r)), [1; 3]);
    assert_eq!((stats.waiting, stats.queued, stats.cancelled), (0, 0, 0));
}

fn a_wait_ends_at_its_timeout_or_when_too_little_is_left_of_its_deadline(gate: Scope) {
    let _held = now(gate.weight(3)).unwrap();
    let ways: [&dyn Fn(Duration) -> _; 2] =
        [&|wait| block_on(gate.weight(1).timeout(wait).into_future()), &|wait| {
            gate.weight(1).deadline(Instant::now() + LONG + wait).min_remaining(LONG).blocking()
        }];
    let mut requests = 0;
    for way in ways {
        // On a busy machine a short wait can be over before the request has reached the gate.
        let in_line = (0..8).map(|doublings| SHORT * (1 << doublings)).find_map(|wait| {
            let (start, refusal) = (Instant::now(), refusal(way(wait)));
            requests += 1;
            assert!(start.elapsed() >= wait);
            refusal.queued().then_some(refusal.reason())
        });
        assert_eq!(in_line, Some(Reason::TimedOut));
    }
    let stats = gate.stats();
    assert_eq!(
        (stats.waiting, stats.queued, stats.cancelled, stats.refused_total()),
        (0, 2, 0, requests)
    );
}

fn any_label_is_accepted_and_only_a_cluster_has_tokens(gate: Scope) {
    let permit = gate.weight(2).label("é\n".repeat(500)).blocking().unwrap();
    let label = match &gate.source {
        Source::InProcess(gate) => gate.holders().remove(0).label,
        Source::Host(gate) => gate.holders().unwrap().remove(0).label,
        Source::Cluster(gate) => gate.holders().blocking().unwrap().remove(0).label,
    };
    assert_eq!(label.unwrap(), "é?".repeat(66) + "é");
    assert_eq!(permit.token().is_some(), matches!(gate.source, Source::Cluster(_)));
    assert_eq!((permit.weight(), permit.is_lost()), (2, false));
}

fn close_refuses_the_line_and_a_drain_waits_for_the_holders(gate: Scope) {
    assert!(gate.drain(Duration::ZERO).unwrap_err().contains("still open"));
    let held = now(gate.weight(3)).unwrap();
    let waiter = gate.queue(gate.weight(1));
    gate.close();
    gate.close();
    assert_eq!(refused(block_on(waiter)), (Reason::Closed, true));
    assert_eq!(refused(now(gate.weight(9))), (Reason::Closed, false));
    assert!(gate.drain(SHORT).unwrap_err().contains("3 units still held"));
    drop(held);
    assert_eq!((gate.drain(LONG), gate.stats().refused_total()), (Ok(()), 2));
}

/// Each scenario starts with limit 3 and a cap of 2 for each key.
macro_rules! scenarios {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn in_process() {
                let gate = Gate::builder(3).track_holders().per_key(2).build().unwrap();
                // In the other scopes, a request with no key has no cap.
                gate.set_key_limit(String::new(), Some(UNLIMITED));
                $name(Scope { any: gate.clone().into(), source: Source::InProcess(gate) });
            }

            #[test]
            fn on_a_host() {
                let dir = tempfile::tempdir().unwrap();
                let gate = HostGate::builder("g").limit(3).per_key(2).dir(dir.path()).build().unwrap();
                $name(Scope { any: gate.clone().into(), source: Source::Host(gate) });
            }

            #[test]
            fn in_a_cluster() {
                let server = admit_testkit::Server::start();
                // So long a lease that only a wake-up can move a waiter.
                let builder = ClusterGate::builder("g").limit(3).per_key(2).lease(LONG);
                let gate = builder.connect(server.url()).blocking().unwrap();
                $name(Scope { any: gate.clone().into(), source: Source::Cluster(gate) });
            }
        }
    )*};
}

scenarios!(
    weights_are_whole_and_nobody_passes_a_heavy_waiter,
    a_cancelled_waiter_lets_those_behind_it_in,
    a_grant_that_is_dropped_goes_to_the_next,
    a_shrink_ends_nobody_and_admits_nobody_until_the_rest_fit,
    zero_is_a_pause_and_growth_admits_all_who_fit,
    a_key_at_its_cap_holds_up_that_key_alone,
    the_cap_is_live,
    requests_with_no_time_to_wait_never_join_the_line,
    a_wait_ends_at_its_timeout_or_when_too_little_is_left_of_its_deadline,
    any_label_is_accepted_and_only_a_cluster_has_tokens,
    close_refuses_the_line_and_a_drain_waits_for_the_holders
);
