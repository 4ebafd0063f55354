//! The cases in which more than the limit or the rate can run, as `docs/promises.md` lists them.

use admit::{AnyGate, Gate};
use admit_redis::{ClusterGate, FailureKind::Unavailable, Reason};

use crate::support::*;

#[test]
fn each_fallback_admits_beside_the_holders_although_the_gate_is_paused_and_closed() {
    let mut server = Server::start();
    let clusters = [(); 2].map(|()| connect(&server.url(), 1, LONG));
    let permit = clusters[0].acquire().blocking().unwrap();
    clusters[0].pause().blocking().unwrap();
    clusters[0].close().blocking().unwrap();
    let gates = clusters.map(|cluster| AnyGate::from(cluster).or_if_unavailable(Gate::new(1)));
    assert_eq!(reason(gates[1].acquire().blocking()), Reason::Closed);

    server.kill();
    let ask = |gate: &AnyGate| gate.acquire().timeout(SHORT / 10).blocking();
    let _beside = gates.each_ref().map(|gate| ask(gate).unwrap());
    assert_eq!(reason(ask(&gates[0])), Reason::TimedOut);
    assert!(!permit.is_lost());
}

#[test]
fn a_gate_whose_keys_are_deleted_admits_beside_a_holder_that_has_not_returned() {
    let server = Server::start();
    let old = connect(&server.url(), 1, LONG);
    let forgotten = old.acquire().blocking().unwrap();
    server.run("FLUSHALL");
    let new = builder(1, LONG).response_timeout(SOON).connect(server.bare_url());
    let _beside = new.blocking().unwrap().try_acquire().blocking().unwrap();
    assert!(!forgotten.is_lost());
}

#[test]
fn a_user_who_may_not_run_info_starts_no_recovery_after_a_restart_with_old_data() {
    for (rule, recovers) in [("+info", true), ("-info", false)] {
        let mut server = Server::with(&format!("user default on nopass ~* &* +@all {rule}"));
        let proxy = Proxy::new(&server);
        let old = connect(&proxy.url(), 1, LONG);
        server.run("SAVE");
        let forgotten = old.acquire().blocking().unwrap();
        proxy.all(Verdict::Cut);
        server.restart();
        let new = connect(&server.bare_url(), 1, LONG);
        assert_eq!(server.ask::<bool>("HEXISTS admit:{g}:gate recovering"), recovers);
        if !recovers {
            assert!(new.try_acquire().blocking().is_ok() && !forgotten.is_lost());
        }
    }
}

#[test]
fn a_loss_of_data_takes_what_exited_processes_spent_and_an_idle_handle_returns_its_part_late() {
    let mut server = Server::start();
    let open = |url| builder(9, LONG).rate("3/h".parse().unwrap()).connect(url).blocking().unwrap();
    let spend = |gate: &ClusterGate| gate.try_acquire().blocking().map(drop);
    let (exited, idle) = (open(server.url()), open(server.url()));
    for gate in [&exited, &exited, &idle] {
        gate.try_acquire().blocking().unwrap().release().blocking().unwrap();
    }
    drop(exited);
    assert_eq!(reason(spend(&idle)), Reason::RateLimited);
    idle.set_limit(1).blocking().unwrap();
    idle.pause().blocking().unwrap();
    server.restart();

    let new = open(server.url());
    let state = || {
        let status = new.status().blocking().unwrap();
        (status.rates[0].used, status.stats.limit, status.paused)
    };
    assert_eq!(state(), (Some(0), 9, false));
    assert!((0..3).all(|_| spend(&new).is_ok()));
    assert_eq!(reason(spend(&idle)), Reason::Paused);
    until(|| state() == (Some(4), 1, true));
}

#[test]
fn an_old_primary_is_a_second_gate_unless_its_clients_wait_for_a_replica() {
    let old = Server::start();
    let new = old.replica();
    let careful = builder(1, LONG).replicas(1).response_timeout(SHORT).connect(old.url());
    let (careful, stale) = (careful.blocking().unwrap(), connect(&old.url(), 1, LONG));
    until(|| new.ask::<usize>("DBSIZE") > 0);
    new.run("REPLICAOF NO ONE");
    let first = connect(&new.url(), 1, LONG).try_acquire().blocking().unwrap();

    let second = stale.try_acquire().blocking().unwrap();
    assert!(!first.is_lost() && !second.is_lost());
    second.release().blocking().unwrap();
    failure(careful.try_acquire().blocking(), Unavailable);
}
