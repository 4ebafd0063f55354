//! The largest settings, after a loss of data.

use admit::AnyGate;
use admit_redis::{ClusterGate, FailureKind, Priority};

use crate::support::*;

#[test]
fn a_handle_restores_every_setting_that_it_has_seen() {
    let server = Server::start();
    let (operator, worker) = (
        connect(&server.url(), 1, LONG),
        ClusterGate::builder("g").connect(server.url()).blocking().unwrap(),
    );
    for n in 0..1024 {
        operator.set_key_share(format!("{n:>100}"), 2 + n % 1500).blocking().unwrap();
    }
    assert!(
        failure(operator.set_key_limit("one more", Some(1)).blocking(), FailureKind::Invalid)
            .contains("1024")
    );
    operator.set_key_limit(format!("{:>100}", 7), Some(1)).blocking().unwrap();
    operator.set_slots((0..1024).map(|n| format!("{n:>64}"))).blocking().unwrap();
    operator.set_fair(true).blocking().unwrap();
    operator.set_max_waiting(77).blocking().unwrap();
    let before = operator.status().blocking().unwrap().settings();
    assert_eq!(
        (before.keys.len(), before.keys.values().map(|rule| rule.share).max()),
        (1024, Some(1000))
    );

    drop(worker.try_acquire().blocking().unwrap().release().blocking());
    server.run("FLUSHALL");
    let permit =
        AnyGate::from(worker).acquire().weight(1024).priority(Priority::High).blocking().unwrap();
    assert_eq!(permit.slots(), before.slots);
    assert_eq!(connect(&server.url(), 1, LONG).status().blocking().unwrap().settings(), before);
}

#[test]
fn a_forgotten_holder_keeps_its_slots_until_it_lets_go() {
    let server = Server::start();
    let gate = ClusterGate::builder("g")
        .slots(["a", "b", "c"])
        .lease(SHORT * 8)
        .connect(server.url())
        .blocking()
        .unwrap();
    let forgotten = gate.acquire().weight(2).blocking().unwrap();
    server.run("FLUSHALL");
    pollster::block_on(forgotten.lost());
    assert_eq!(gate.try_acquire().blocking().unwrap().slots(), ["c"]);
    drop(forgotten);
    assert_eq!(gate.try_acquire().blocking().unwrap().slots(), ["a"]);
}

#[test]
fn a_crowded_gate_that_becomes_fair_counts_the_holders_with_no_key() {
    let server = Server::start();
    let gate = connect(&server.url(), 6000, LONG);
    let _keyless = Vec::from_iter((0..3001).map(|_| gate.try_acquire().blocking().unwrap()));
    let _of_a = gate.acquire_for("a").weight(2999).blocking().unwrap();
    let waiters = [
        queue(&gate, ClusterGate::acquire),
        queue(&gate, |gate| gate.acquire_for("a")),
        queue(&gate, |gate| gate.acquire_for("a")),
    ];
    gate.set_fair(true).blocking().unwrap();
    gate.set_limit(6002).blocking().unwrap();
    let status = gate.status().blocking().unwrap();
    assert_eq!(Vec::from_iter(status.waiters.iter().map(|waiter| waiter.key.clone())), [None]);
    drop(waiters);
}

#[test]
fn a_lost_pause_and_key_come_back_beside_what_a_person_has_set_since() {
    let server = Server::start();
    let old = connect(&server.url(), 8, LONG);
    for call in
        [old.pause(), old.set_key_share("a", 3), old.set_key_share("b", 3), old.set_limit(5)]
    {
        call.blocking().unwrap();
    }
    server.run("FLUSHALL");
    let new = connect(&server.url(), 8, LONG);
    for call in [new.set_limit(1), new.set_key_share("b", 1)] {
        call.blocking().unwrap();
    }
    // Not even its first request slips through.
    assert_eq!(reason(old.try_acquire().blocking()), admit_redis::Reason::Paused);
    let status = new.status().blocking().unwrap();
    let keys = Vec::from_iter(status.key_settings.iter().map(|own| &*own.key));
    assert_eq!((status.stats.limit, status.paused, keys), (1, true, vec!["a"]));
}

#[test]
fn a_lazy_handle_declares_with_its_first_request() {
    let server = Server::start();
    let gate = connect(&server.url(), 8, LONG);
    let lazy = builder(4, LONG).connect_lazy(server.url()).unwrap();
    assert_eq!(stats(&gate).limit, 8);
    drop(lazy.try_acquire().blocking().unwrap());
    assert_eq!(stats(&gate).limit, 4);
    // It declares only once.
    connect(&server.url(), 2, LONG);
    drop(lazy.try_acquire().blocking().unwrap());
    assert_eq!(stats(&gate).limit, 2);
}

#[test]
fn the_latest_setting_of_a_key_comes_back_whichever_handle_returns_first() {
    let server = Server::start();
    let [first, second] = [5, 1].map(|cap| {
        let gate = connect(&server.url(), 8, LONG);
        gate.set_key_limit("k", Some(cap)).blocking().unwrap();
        gate
    });
    server.run("FLUSHALL");
    let new = connect(&server.url(), 8, LONG);
    for (old, cap) in [(first, 5), (second, 1)] {
        drop(old.try_acquire().blocking().unwrap());
        assert_eq!(new.key_settings().blocking().unwrap()[0].limit, Some(cap));
    }
}

/// A gate with many keys, and a second handle that has seen them.
fn with_many_keys(server: &Server) -> [ClusterGate; 2] {
    let operator = connect(&server.url(), 8, LONG);
    for n in 0..200 {
        operator.set_key_share(format!("key {n}"), 2).blocking().unwrap();
    }
    [operator, connect(&server.url(), 8, LONG)]
}

/// The handle brings back all that the operator last saw.
#[track_caller]
fn restores_all(server: &Server, [operator, worker]: [ClusterGate; 2]) {
    let before = operator.status().blocking().unwrap().settings();
    server.run("FLUSHALL");
    worker.acquire().blocking().unwrap().release().blocking().unwrap();
    assert_eq!(operator.status().blocking().unwrap().settings(), before);
}

#[test]
fn a_handle_is_sent_only_the_keys_that_changed_and_still_restores_them_all() {
    let server = Server::start();
    let [operator, worker] = with_many_keys(&server);
    for call in [
        operator.set_key_share("key 7", 1),
        operator.set_key_share("key 0", 5),
        operator.set_key_limit("new", Some(3)),
        operator.set_limit(5),
    ] {
        call.blocking().unwrap();
    }
    server.run("CONFIG RESETSTAT");
    worker.acquire().blocking().unwrap().release().blocking().unwrap();
    let info: String = server.ask("INFO stats");
    let sent = info.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:"));
    assert!(sent.unwrap().parse::<u32>().unwrap() < 1000, "{sent:?}");
    restores_all(&server, [operator, worker]);
}

#[test]
fn a_handle_reads_all_the_settings_if_a_key_has_gone_without_a_record() {
    let server = Server::start();
    let [operator, worker] = with_many_keys(&server);
    // The gate remembers only 64 of them.
    for n in 0..100 {
        operator.set_key_share(format!("key {n}"), 1).blocking().unwrap();
    }
    worker.acquire().blocking().unwrap().release().blocking().unwrap();
    restores_all(&server, [operator, worker]);
}
