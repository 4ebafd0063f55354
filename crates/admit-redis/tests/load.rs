//! Tens of thousands of tickets, on a server that is far away.

#[expect(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = "cluster/support.rs"]
mod support;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use admit_redis::{Acquire, ClusterGate, Permit, UNLIMITED};

use crate::support::*;

const LEASE: Duration = Duration::from_secs(10);

/// Each test fills the machine, so they take turns.
fn server() -> (Server, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    (Server::start(), turn)
}

fn ask(gate: &ClusterGate, count: usize) -> Vec<Acquire> {
    let mut requests = Vec::from_iter((0..count).map(|_| gate.acquire().into_future()));
    // A request that is answered within its first poll would be lost.
    assert!(requests.iter_mut().all(is_pending));
    requests
}

fn hold(gate: &ClusterGate, count: usize) -> Vec<Permit> {
    ask(gate, count).into_iter().map(|request| request.blocking().unwrap()).collect()
}

#[test]
fn a_holder_keeps_its_lease_while_twenty_thousand_dead_waiters_expire() {
    let (server, _turn) = server();
    let (far, doomed) = (Proxy::distant(&server, Duration::from_millis(20)), Proxy::new(&server));
    let gate = connect(&far.url(), 1, 2 * SHORT);
    let permit = gate.acquire().blocking().unwrap();
    let dying = connect(&doomed.url(), 1, 4 * SHORT);
    let _waiters = ask(&dying, 20_000);
    until(|| stats(&gate).waiting == 20_000);
    doomed.all(Verdict::Cut);
    // The holder's renewals are the only calls, so they meet all the expiries.
    until(|| server.ask::<usize>("ZCARD admit:{g}:leases") == 2 || permit.is_lost());
    assert!(!within(2 * SHORT, || permit.is_lost()), "{:?}", permit.lost_cause());
}

#[test]
fn twelve_thousand_requests_at_once_are_all_served_in_order() {
    let (server, _turn) = server();
    let far = Proxy::distant(&server, Duration::from_millis(20));
    // Less time than they take together.
    let gate =
        builder(UNLIMITED, LEASE).response_timeout(SHORT).connect(far.url()).blocking().unwrap();
    assert!(hold(&gate, 12_000).iter().map(Permit::ticket).eq(1..=12_000));
}

#[test]
fn thirty_thousand_leases_are_kept_at_fifty_milliseconds() {
    let (server, _turn) = server();
    let far = Proxy::distant(&server, Duration::from_millis(50));
    let gate = connect(&far.url(), 30_000, LEASE);
    let (permits, start) = (hold(&gate, 30_000), Instant::now());
    // A queue that keeps moving must not crowd out their renewals.
    while start.elapsed() < LEASE + SHORT {
        drop(ask(&gate, 2000));
        stats(&gate);
    }
    assert_eq!(permits.iter().filter(|permit| permit.is_lost()).count(), 0);
}

/// The commands that each script call has run, in a stretch of `work`, at most on average. This
/// counts work where a clock would depend on the machine.
fn commands_per_call(server: &Server, work: impl FnOnce()) -> u64 {
    let commands = || {
        let info: String = server.ask("INFO stats");
        info.lines()
            .find_map(|line| line.strip_prefix("total_commands_processed:")?.parse::<u64>().ok())
            .unwrap()
    };
    let before = (commands(), server.script_calls().0);
    work();
    (commands() - before.0) / (server.script_calls().0 - before.1)
}

#[test]
fn a_shrink_after_many_uncollected_grants_is_spread_over_short_calls() {
    const GRANTS: usize = 30_000;
    let (server, _turn) = server();
    let (proxy, gate) = (Proxy::new(&server), connect(&server.url(), 0, LONG));
    let absent = connect(&proxy.url(), 0, LONG);
    let mut waiters = ask(&absent, GRANTS);
    until(|| stats(&gate).waiting == GRANTS);
    proxy.all(Verdict::Cut);
    gate.set_limit(GRANTS).blocking().unwrap();
    assert_eq!(stats(&gate).in_use, GRANTS);

    let shrink = || {
        gate.set_limit(3).blocking().unwrap();
        assert_eq!((stats(&gate).in_use, stats(&gate).waiting), (3, GRANTS - 3));
    };
    assert!(commands_per_call(&server, shrink) < 1500);
    // The status comes in pages, and a drain reads no ticket until it gives up.
    server.run("CONFIG RESETSTAT");
    let status = gate.status().blocking().unwrap();
    assert!(
        status
            .holders
            .iter()
            .chain(&status.waiters)
            .map(|entry| entry.ticket)
            .eq(1..=GRANTS as u64)
    );
    let (pages, _) = server.script_calls();
    assert!(pages >= 25);
    server.run("CONFIG RESETSTAT");
    assert!(
        failure(gate.drained().timeout(SHORT).blocking(), admit_redis::FailureKind::NotDrained)
            .contains("ticket 3")
    );
    assert!(
        server
            .ask::<String>("INFO commandstats")
            .contains(&format!("cmdstat_hscan:calls={pages},"))
    );

    proxy.all(Verdict::Pass);
    let first = Vec::from_iter(waiters.drain(..3).map(|waiter| waiter.blocking().unwrap()));
    assert!(first.iter().map(Permit::ticket).eq(1..=3));
}

#[cfg(target_os = "linux")]
#[test]
fn five_hundred_gates_share_one_thread() {
    let (server, _turn) = server();
    let gates = (0..500)
        .map(|n| ClusterGate::builder(format!("g{n}")).limit(1).connect(server.url()).blocking());
    let _permits = Vec::from_iter(gates.map(|gate| gate.unwrap().acquire().blocking().unwrap()));
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
    assert_eq!(names.filter(|name| name.starts_with("admit")).count(), 1);
}

#[test]
fn ten_thousand_waiters_behind_one_rate_are_served_in_order_by_short_calls() {
    let (server, _turn) = server();
    let builder = builder(UNLIMITED, LONG).rate("2500/500ms".parse().unwrap());
    let gate = builder.connect(server.url()).blocking().unwrap();
    gate.pause().blocking().unwrap();
    let waiters = ask(&gate, 10_000);
    until(|| stats(&gate).waiting == 10_000);
    let serve = || {
        gate.resume().blocking().unwrap();
        let tokens = Vec::from_iter(waiters.into_iter().map(|w| w.blocking().unwrap().token()));
        assert!(
            tokens.is_sorted() && tokens.windows(2501).all(|all| all[2500] - all[0] >= 500_000)
        );
    };
    assert!(commands_per_call(&server, serve) < 1500);
}

#[test]
fn a_gate_keeps_budgets_for_a_hundred_thousand_keys_and_forgets_none_early() {
    let (server, _turn) = server();
    let builder = builder(UNLIMITED, LONG).rate("1/day per key".parse().unwrap());
    let gate = builder.connect(server.url()).blocking().unwrap();
    let now = |key: usize| gate.acquire_for(key.to_string()).now();
    for start in (0..100_000).step_by(5000) {
        let mut requests = Vec::from_iter((start..start + 5000).map(now));
        assert!(requests.iter_mut().all(is_pending));
        assert!(requests.into_iter().all(|request| request.blocking().is_ok()));
    }
    for key in [0, 99_999, 100_000] {
        let refusal = now(key).blocking().unwrap_err().refusal().unwrap();
        assert!(refusal.key_limited() && refusal.retry_after() > Some(100 * LONG), "{refusal:?}");
    }
    assert_eq!(server.ask::<usize>("HLEN admit:{g}:spent"), 100_001);
}
