//! A server that is silent, gone, full, or back with less than it had.

use std::time::{Duration, Instant};

use admit_redis::{ClusterGate, FailureKind::Unavailable};

use crate::support::*;

#[test]
fn an_outage_is_an_error_of_its_own_and_no_call_outlasts_its_timeout() {
    for verdict in [Verdict::Drop, Verdict::Cut] {
        let server = Server::start();
        let proxy = Proxy::new(&server);
        // Were the timeouts below not kept, this would be.
        let patient =
            builder(1, LONG).response_timeout(LONG).connect(proxy.url()).blocking().unwrap();
        let hasty =
            builder(1, SHORT).response_timeout(SHORT / 2).connect(proxy.url()).blocking().unwrap();
        let permit = patient.acquire().blocking().unwrap();
        let mut timed = patient.acquire().timeout(SHORT).into_future();
        assert!(is_pending(&mut timed));
        let mut untimed = hasty.acquire().into_future();
        assert!(is_pending(&mut untimed));
        until(|| stats(&patient).waiting == 2);

        proxy.all(verdict);
        let (start, brief) = (Instant::now(), Duration::from_millis(50));
        assert!(failure(timed.blocking(), Unavailable).contains("check that it runs"));
        failure(untimed.blocking(), Unavailable);
        failure(patient.acquire().timeout(brief).blocking(), Unavailable);
        failure(patient.acquire().timeout(Duration::ZERO).blocking(), Unavailable);
        failure(patient.stats().timeout(brief).blocking(), Unavailable);
        failure(patient.drained().timeout(brief).blocking(), Unavailable);
        failure(permit.release().timeout(brief).blocking(), Unavailable);
        failure(hasty.try_acquire().blocking(), Unavailable);
        failure(hasty.acquire().blocking(), Unavailable);
        failure(builder(1, LONG).connect(proxy.url()).timeout(brief).blocking(), Unavailable);
        failure(ClusterGate::names(proxy.url()).timeout(brief).blocking(), Unavailable);
        assert!(start.elapsed() < SOON);

        if matches!(verdict, Verdict::Cut) {
            proxy.all(Verdict::Pass);
            until(|| patient.stats().blocking().is_ok_and(|s| (s.in_use, s.waiting) == (0, 0)));
        }
    }
}

#[test]
fn a_restart_that_keeps_its_data_costs_no_lease_and_no_place() {
    let mut server = Server::with("appendonly yes\nappendfsync always");
    let gate = connect(&server.url(), 1, LONG);
    let (permit, waiter) = (gate.acquire().blocking().unwrap(), queue(&gate, ClusterGate::acquire));
    server.restart();
    assert_eq!(stats(&gate).waiting, 1);
    assert!(!permit.is_lost());
    drop(permit);
    assert_eq!(waiter.blocking().unwrap().ticket(), 2);
}

#[test]
fn a_server_that_forgets_gets_the_settings_back_and_counts_old_holders_until_they_stop() {
    let ways: [fn(&mut Server); 4] = [
        Server::restart,
        |server| server.run("FLUSHALL"),
        |server| server.run("DEL admit:{g}:gate"),
        |server| server.run("DEL admit:{g}:leases"),
    ];
    for forget in ways {
        let mut server = Server::start();
        let gate = connect(&server.url(), 9, 4 * SHORT);
        gate.set_limit(1).blocking().unwrap();
        let (old, mut waiter) =
            (gate.acquire().blocking().unwrap(), queue(&gate, ClusterGate::acquire));
        forget(&mut server);
        pollster::block_on(old.lost());
        until(|| stats(&gate).waiting == 1);
        assert!(is_pending(&mut waiter) && stats(&gate).limit == 1);
        let token = old.token();
        drop(old);
        assert!(waiter.blocking().unwrap().token() > token);
    }
}

#[test]
fn the_newest_settings_that_any_handle_knows_win() {
    let mut server = Server::start();
    let (stale, informed) = (connect(&server.url(), 9, LONG), connect(&server.url(), 9, LONG));
    informed.set_limit(2).blocking().unwrap();
    server.restart();
    assert_eq!([&stale, &informed, &stale].map(|gate| stats(gate).limit), [9, 2, 2]);
}

#[test]
fn a_flushed_script_cache_and_a_full_memory_stop_nothing() {
    let server = Server::start();
    let gate = connect(&server.url(), 1, LONG);
    server.run("SCRIPT FLUSH");
    server.run("CONFIG SET maxmemory 1");
    hands_off(&gate, &connect(&server.url(), 1, LONG));
    assert_eq!(gate.warning(), None);
}

#[test]
fn a_server_that_may_evict_any_key_is_refused_unless_the_url_accepts_it() {
    let server = Server::with("maxmemory-policy allkeys-lru");
    let gate = connect(&server.url(), 1, LONG);
    let permit = gate.acquire().blocking().unwrap();
    assert_eq!(gate.warning(), None, "with no maxmemory, it evicts nothing");

    server.run("CONFIG SET maxmemory 100mb");
    let text = needs_person(&server.url());
    assert!(text.contains("allkeys-lru") && text.contains("allow_eviction=true"), "{text}");
    assert_eq!(connect(&(server.url() + "&allow_eviction=true"), 1, LONG).warning(), None);

    // Work that is running goes on.
    server.run("CLIENT KILL TYPE pubsub");
    until(|| gate.warning().is_some_and(|warning| warning.contains("allkeys-lru")));
    assert!(stats(&gate).in_use == 1 && !permit.is_lost());
}

#[test]
fn no_key_has_a_ttl() {
    let server = Server::start();
    let gate = connect(&server.url(), 1, LONG);
    let _both = (gate.acquire_for("a").blocking(), queue(&gate, ClusterGate::acquire));
    assert!(server.ask::<String>("INFO keyspace").contains("keys=6,expires=0"));
}

#[test]
fn a_lease_survives_a_lost_renewal_and_a_lost_attempt_to_reconnect() {
    let server = Server::start();
    let proxy = Proxy::new(&server);
    let gate =
        builder(1, 6 * SHORT).response_timeout(LONG).connect(proxy.url()).blocking().unwrap();
    let (permit, mut left) = (gate.acquire().blocking().unwrap(), 2);
    let (first, calls) = (Instant::now() + permit.remaining(), server.script_calls().0);
    proxy.rule(move |_, _| {
        left -= 1;
        if left >= 0 { Verdict::Drop } else { Verdict::Pass }
    });
    until(|| permit.is_lost() || Instant::now() + permit.remaining() > first + SHORT);
    assert!(!permit.is_lost() && server.script_calls().0 > calls);
}

#[test]
fn a_call_with_a_long_timeout_outlasts_the_usual_one() {
    let server = Server::start();
    let proxy = Proxy::new(&server);
    let gate = builder(1, LONG).response_timeout(SHORT).connect(proxy.url()).blocking().unwrap();
    let end = Instant::now() + 2 * SHORT;
    proxy.rule(move |_, _| if Instant::now() < end { Verdict::Cut } else { Verdict::Pass });
    assert_eq!(gate.limit().timeout(SOON).blocking().unwrap(), 1);
}
