use std::{
    pin::Pin,
    task::{Context, Waker},
    time::Duration,
};

use admit_redis::{Acquire, Builder, ClusterGate, Error, FailureKind, Reason, Request, Stats};
pub(crate) use admit_testkit::{Proxy, SKIP_WAIT, Server, Toward, Verdict, until, within};

pub(crate) const SHORT: Duration = Duration::from_secs(1);
/// So long a lease that no renewal or expiry takes part in a test.
pub(crate) const LONG: Duration = Duration::from_secs(600);
/// Far longer than anything should take, and far shorter than a renewal of [`LONG`].
pub(crate) const SOON: Duration = Duration::from_secs(20);

pub(crate) fn builder(limit: usize, lease: Duration) -> Builder {
    ClusterGate::builder("g").limit(limit).lease(lease)
}

#[track_caller]
pub(crate) fn connect(url: &str, limit: usize, lease: Duration) -> ClusterGate {
    builder(limit, lease).connect(url).blocking().unwrap()
}

#[track_caller]
pub(crate) fn stats(gate: &ClusterGate) -> Stats {
    gate.stats().blocking().unwrap()
}

pub(crate) fn is_pending(future: &mut (impl Future + Unpin)) -> bool {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// Returns once the request is in the queue.
#[track_caller]
pub(crate) fn queue(gate: &ClusterGate, request: impl FnOnce(&ClusterGate) -> Request) -> Acquire {
    let (before, mut waiter) = (stats(gate).queued, request(gate).timeout(SOON).into_future());
    assert!(is_pending(&mut waiter));
    assert_eq!(stats(gate).queued, before + 1);
    waiter
}

#[track_caller]
pub(crate) fn failure<T>(result: Result<T, impl Into<Error>>, kind: FailureKind) -> String {
    match result.map(drop).map_err(Into::into) {
        Err(Error::Failed(failure)) if failure.kind() == kind => failure.to_string(),
        other => panic!("expected {kind:?}, got {other:?}"),
    }
}

/// The message of a failure to connect that no fallback may hide.
#[track_caller]
pub(crate) fn needs_person(url: &str) -> String {
    let failure = builder(1, LONG).response_timeout(2 * SHORT).connect(url).blocking().unwrap_err();
    assert!(!failure.is_outage(), "{failure}");
    failure.to_string()
}

#[track_caller]
pub(crate) fn reason<T>(result: Result<T, Error>) -> Reason {
    match result.map(drop) {
        Err(Error::Refused(refusal)) => refusal.reason(),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

pub(crate) fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// The limit holds, a waiter is woken, and everything is given back.
#[track_caller]
pub(crate) fn hands_off(holding: &ClusterGate, waiting: &ClusterGate) {
    let held = holding.acquire().timeout(SOON).blocking().unwrap();
    let (token, waiter) = (held.token(), queue(waiting, ClusterGate::acquire));
    drop(held);
    let start = std::time::Instant::now();
    let next = waiter.blocking().unwrap();
    assert!(next.token() > token && start.elapsed() < SOON / 2);
    next.release().blocking().unwrap();
    assert_eq!(stats(holding).in_use, 0);
}

/// The score of the empty member of `leases`.
pub(crate) const NEVER: u64 = 1 << 52;

/// Whether the gate `g` has its six keys, and they have nothing but their empty members.
pub(crate) fn is_empty(server: &Server) -> bool {
    has_only_budgets(server, 0)
}

/// The same, apart from the budgets of so many keys, each of which is listed in the index.
pub(crate) fn has_only_budgets(server: &Server, budgets: usize) -> bool {
    let size = |(command, key)| server.ask::<usize>(&format!("{command} admit:{{g}}:{key}"));
    let keys = [
        ("HLEN", "tickets"),
        ("HLEN", "usage"),
        ("HLEN", "spent"),
        ("ZCARD", "leases"),
        ("ZCARD", "index"),
    ];
    keys.map(size) == [1, 1, 1 + budgets, 1, 1 + budgets] && server.ask::<usize>("DBSIZE") == 6
}

/// Whether all that is left of the gate `g` is the mark of its removal, which will expire.
pub(crate) fn is_removed(server: &Server) -> bool {
    server.ask::<Vec<String>>("HKEYS admit:{g}:usage") == ["removed"]
        && server.ask::<String>("INFO keyspace").contains("keys=1,expires=1,")
}
