//! A gate whose slot moves to another shard of a Redis Cluster.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Instant,
};

use admit_redis::{ClusterGate, FailureKind::Unavailable};

use crate::support::*;

/// Its slot is 3300, which the first node has.
fn open(node: &Server) -> ClusterGate {
    ClusterGate::builder("b").limit(1).lease(LONG).connect(node.url()).blocking().unwrap()
}

#[test]
fn calls_fail_only_while_the_keys_are_on_two_shards() {
    let nodes = Server::cluster();
    let (holding, waiting) = (open(&nodes[1]), open(&nodes[1]));
    let [from, to] = [0, 2].map(|n| nodes[n].ask::<String>("CLUSTER MYID"));
    nodes[2].run(&format!("CLUSTER SETSLOT 3300 IMPORTING {from}"));
    nodes[0].run(&format!("CLUSTER SETSLOT 3300 MIGRATING {to}"));
    hands_off(&holding, &open(&nodes[1]));

    let permit = holding.acquire().blocking().unwrap();
    let waiter = queue(&waiting, ClusterGate::acquire);
    for (n, key) in nodes[0].ask::<Vec<String>>("CLUSTER GETKEYSINSLOT 3300 99").iter().enumerate()
    {
        if n > 0 {
            failure(holding.stats().timeout(SHORT / 20).blocking(), Unavailable);
        }
        nodes[0].run(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", nodes[2].port()));
    }
    // All the keys have moved, and the slot has not.
    assert_eq!((stats(&holding).in_use, stats(&open(&nodes[1])).waiting), (1, 1));
    open(&nodes[2]).set_per_key(7).blocking().unwrap();

    for node in nodes.iter().rev() {
        node.run(&format!("CLUSTER SETSLOT 3300 NODE {to}"));
    }
    assert!(!permit.is_lost());
    drop(permit);
    let start = Instant::now();
    assert!(waiter.blocking().unwrap().ticket() == 4 && start.elapsed() < SOON / 2);
    hands_off(&holding, &waiting);
}

#[test]
fn no_request_fails_and_no_lease_is_lost_while_redis_cli_reshards() {
    let nodes = Server::cluster();
    let is_moved = |name: &String| nodes[0].ask::<u16>(&format!("CLUSTER KEYSLOT {name}")) < 100;
    let name = (0..).map(|n| format!("g{n}")).find(is_moved);
    let builder = ClusterGate::builder(name.unwrap()).limit(2).lease(4 * SHORT);
    let [holding, busy] =
        [0, 1].map(|n| builder.clone().connect(nodes[n].url()).blocking().unwrap());
    let (permit, is_over) = (holding.acquire().blocking().unwrap(), AtomicBool::new(false));
    let [from, to] = [0, 2].map(|n| nodes[n].ask::<String>("CLUSTER MYID"));
    let words = format!(
        "--cluster reshard 127.0.0.1:{} --cluster-from {from} --cluster-to {to} --cluster-slots 100 \
         --cluster-pipeline 1 --cluster-yes",
        nodes[0].port()
    );
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    let _permit = busy.acquire().timeout(SOON).blocking().unwrap();
                    assert_eq!(stats(&busy).in_use, 2);
                }
            });
        }
        // It refuses to start until the nodes agree on all the slots.
        let is_done = within(SOON, || {
            let output = Command::new("redis-cli").args(words.split_whitespace()).output();
            output.expect("redis-cli is missing; scripts/test fetches it").status.success()
        });
        is_over.store(true, SeqCst);
        assert!(is_done);
    });
    assert_eq!(nodes.each_ref().map(|node| node.ask::<usize>("DBSIZE")), [0, 0, 6]);
    assert!(!within(4 * SHORT, || permit.is_lost()));
}
