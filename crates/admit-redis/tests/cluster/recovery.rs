//! A server that comes back with no data, under default settings.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Instant,
};

use admit_redis::{ClusterGate, FailureKind::Unavailable, Reason};

use crate::support::*;

fn find(url: &str) -> ClusterGate {
    ClusterGate::builder("g").lease(LONG).connect(url).blocking().unwrap()
}

#[test]
fn after_a_restart_nobody_runs_beside_a_holder_and_the_waiters_keep_their_order() {
    let mut server = Server::start();
    let operator = connect(&server.url(), 1, LONG);
    operator.set_max_waiting(500).blocking().unwrap();
    let (url, before) = (server.bare_url(), operator.status().blocking().unwrap().settings());
    drop(operator);
    let permit = find(&url).acquire().blocking().unwrap();
    // Each has a connection of its own, so they return in no set order.
    let waiters = Vec::from_iter((0..30).map(|_| queue(&find(&url), ClusterGate::acquire)));

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let arrivals = scope.spawn(|| {
            let mut refused = 0;
            while !is_over.load(SeqCst) {
                let gate = builder(9, LONG).connect_lazy(&url).unwrap();
                match gate.try_acquire().blocking() {
                    Ok(_) => return None,
                    Err(error) => refused += usize::from(error.refusal().is_some()),
                }
            }
            Some(refused)
        });
        server.restart();
        within(3 * SHORT, || arrivals.is_finished());
        is_over.store(true, SeqCst);
        assert!(arrivals.join().unwrap().expect("a job ran beside the holder") > 0);
    });

    let status = find(&url).status().blocking().unwrap();
    assert_eq!((status.settings(), status.holders[0].ticket), (before, permit.ticket()));
    assert!(!permit.is_lost());
    drop(permit);
    let served = waiters.into_iter().map(|waiter| waiter.blocking().unwrap().ticket());
    assert_eq!(Vec::from_iter(served), Vec::from_iter(2..32));
}

#[test]
fn a_restored_gate_waits_for_a_holder_that_returns_after_its_waiter() {
    let mut server = Server::start();
    drop(connect(&server.url(), 1, LONG));
    let slow = Proxy::distant(&server, SHORT / 5);
    let permit = find(&slow.url()).acquire().blocking().unwrap();
    let gate = find(&server.bare_url());
    let mut waiter = queue(&gate, ClusterGate::acquire);
    server.restart();
    assert_eq!(reason(gate.try_acquire().blocking()), Reason::Full);
    assert!(is_pending(&mut waiter) && !permit.is_lost() && stats(&gate).in_use == 1);
}

#[test]
fn a_waiter_of_a_restored_gate_starts_when_no_holder_has_returned() {
    let mut server = Server::start();
    let proxy = Proxy::new(&server);
    let cut_off = connect(&proxy.url(), 1, LONG).acquire().blocking().unwrap();
    let waiter = queue(&find(&server.bare_url()), ClusterGate::acquire);
    proxy.all(Verdict::Cut);
    let start = Instant::now();
    server.restart();
    assert!(waiter.blocking().is_ok() && (SHORT..SOON / 2).contains(&start.elapsed()));
    assert!(!cut_off.is_lost());
}

#[test]
fn no_gate_is_created_on_a_server_that_may_have_just_lost_it() {
    for (config, remedy) in
        [("", "try again"), ("user default on nopass ~* &* +@all -info", "+info")]
    {
        let (start, server) = (Instant::now(), Server::with(config));
        let hasty = builder(1, LONG).response_timeout(SHORT / 5).connect(server.bare_url());
        assert!(failure(hasty.blocking(), Unavailable).contains(remedy));
        builder(1, LONG).response_timeout(SOON).connect(server.bare_url()).blocking().unwrap();
        assert!(start.elapsed() > SHORT);
        // It exists now, so there is nothing to wait for.
        builder(1, LONG).response_timeout(SHORT).connect(server.bare_url()).blocking().unwrap();
    }
}

#[test]
fn a_stale_handle_leaves_the_settings_of_a_gate_that_was_removed_and_created_again() {
    let server = Server::start();
    let stale = connect(&server.url(), 9, LONG);
    stale.set_fair(true).blocking().unwrap();
    find(&server.url()).remove().blocking().unwrap();
    let fresh = connect(&server.url(), 2, LONG);
    for _ in 0..2 {
        drop(stale.try_acquire().blocking().unwrap());
        let status = fresh.status().blocking().unwrap();
        assert_eq!((status.stats.limit, status.fair), (2, false));
    }
}

#[test]
fn a_restart_from_an_old_snapshot_loses_no_holder_no_charge_and_no_setting() {
    let mut server = Server::start();
    let operator = builder(1, LONG).rate("9/h".parse().unwrap()).connect(server.url());
    let (operator, gate) = (operator.blocking().unwrap(), find(&server.bare_url()));
    operator.try_acquire().blocking().unwrap().release().blocking().unwrap();
    server.run("SAVE");
    operator.pause_key("a").blocking().unwrap();
    drop(operator);
    let slow = Proxy::distant(&server, SHORT / 5);
    let permit = find(&slow.url()).acquire().blocking().unwrap();
    drop(gate);
    server.restart();

    // A client that never saw the gate gets there first, and changes a setting.
    let new = find(&server.bare_url());
    new.set_per_key(3).blocking().unwrap();
    assert_eq!(reason(new.try_acquire().blocking()), Reason::Full);
    let status = new.status().blocking().unwrap();
    assert!(!permit.is_lost() && status.key_settings[0].paused);
    assert_eq!((status.per_key, status.rates[0].used), (3, Some(2)));
}
