//! Cluster, Sentinel, replicas, logins and TLS.

use std::error::Error;

use admit_redis::{ClusterGate, FailureKind::Unavailable};

use crate::support::*;

#[test]
fn gates_on_every_shard_of_a_cluster_work_through_any_node() {
    let nodes = Server::cluster();
    let url =
        format!("redis://127.0.0.1:{},127.0.0.1:{}", admit_testkit::free_port(), nodes[0].port());
    let open = |name: &str, url: &str| {
        ClusterGate::builder(name).limit(1).lease(LONG).connect(url).blocking().unwrap()
    };
    // Their slots are 15495, 3300 and 7365.
    for name in ["a", "b", "c"] {
        hands_off(&open(name, &url), &open(name, &nodes[1].url()));
    }
    assert!(nodes.iter().all(|node| node.ask::<usize>("DBSIZE") == 6));
    assert_eq!(ClusterGate::names(&url).blocking().unwrap(), ["a", "b", "c"]);
}

#[test]
fn a_sentinel_failover_keeps_what_a_replica_acknowledged() {
    let mut primary = Server::start();
    let (replica, sentinel) = (primary.replica(), primary.sentinel());
    until(|| {
        format!("{:?}", sentinel.ask::<redis::Value>("SENTINEL REPLICAS main")).contains("\"ok\"")
    });
    let url = format!(
        "redis+sentinel://127.0.0.1:{},127.0.0.1:{}/main",
        admit_testkit::free_port(),
        sentinel.port()
    );
    let careful = builder(1, LONG).replicas(1).connect(&url).blocking().unwrap();
    let gate = connect(&url, 1, LONG);
    let mut waiter = gate.acquire().into_future();
    let permit = careful.acquire().blocking().unwrap();
    assert!(is_pending(&mut waiter));
    assert_eq!(ClusterGate::names(&url).blocking().unwrap(), ["g"]);
    until(|| stats(&gate).waiting == 1);

    primary.kill();
    until(|| gate.stats().blocking().is_ok_and(|stats| stats.waiting == 1));
    assert!(replica.ask::<String>("INFO replication").contains("role:master"));
    assert!(is_pending(&mut waiter) && !permit.is_lost());
    let token = permit.token();
    drop(permit);
    assert!(waiter.blocking().unwrap().token() > token);
    // The new primary has no replica.
    assert!(failure(careful.acquire().blocking(), Unavailable).contains("0 of 1 replicas"));
    until(|| stats(&gate).in_use == 0);

    let misnamed = builder(1, LONG).connect(url.replace("main", "other")).blocking();
    assert!(failure(misnamed, Unavailable).contains("no primary has the URL's name"));
}

#[test]
fn a_replicas_address_needs_a_person_unless_it_was_just_the_primarys() {
    let primary = Server::start();
    let replica = primary.replica();
    for is_read_only in ["yes", "no"] {
        replica.run(&format!("CONFIG SET replica-read-only {is_read_only}"));
        assert!(needs_person(&replica.url()).contains("it is a replica"));
    }
    let gate = builder(1, LONG).response_timeout(SHORT).connect(primary.url()).blocking().unwrap();
    primary.run(&format!("REPLICAOF 127.0.0.1 {}", admit_testkit::free_port()));
    let error = gate.try_acquire().blocking().unwrap_err();
    assert!(error.is_outage() && error.to_string().contains("it is a replica"), "{error}");
}

#[test]
fn hosts_that_are_not_one_cluster_are_refused() {
    let ([a, b], ours, theirs) =
        ([(); 2].map(|()| Server::start()), Server::cluster(), Server::cluster());
    let url = |first: &Server, host: &str, second: &Server| {
        format!("{},{host}:{}{SKIP_WAIT}", first.bare_url(), second.port())
    };
    for (first, second) in [(&a, &b), (&a, &ours[0]), (&ours[0], &a), (&ours[1], &theirs[1])] {
        let text = needs_person(&url(first, "127.0.0.1", second));
        assert!(text.contains("not the nodes of one Redis Cluster"), "{text}");
        assert!(text.contains(&second.port().to_string()), "{text}");
    }
    failure(ClusterGate::names(url(&a, "127.0.0.1", &b)).blocking(), Unavailable);
    assert!(ours.iter().chain(&theirs).chain([&a, &b]).all(|s| s.ask::<usize>("DBSIZE") == 0));
    // The Cluster does not know its node by this name.
    connect(&url(&ours[0], "localhost", &ours[1]), 1, LONG);
}

#[test]
fn passwords_and_acls_work_and_no_password_is_ever_shown() {
    const SECRET: &str = "s3cret/@?";
    let server = Server::start();
    let commands = "+eval +evalsha +ssubscribe +spublish +time +del +exists +@hash +@sortedset";
    for (user, rules) in [
        ("least", &*format!("~admit:* &admit:* {commands}")),
        ("deaf", &format!("~admit:* {commands}")),
        ("partial", &format!("~admit:* &admit:* {commands} -zrem")),
        ("timeless", &format!("~admit:* &admit:* {commands} -time")),
        ("mute", &format!("~admit:* &admit:* {commands} -spublish")),
        ("keyless", "&* +@all"),
    ] {
        server.run(&format!("ACL SETUSER {user} on >{SECRET} {rules}"));
    }
    let url = |login: &str| server.url().replace("//", &format!("//{login}@"));
    let refused = |login: &str| {
        let error = builder(1, LONG).connect(url(login)).blocking().unwrap_err();
        assert!(!format!("{error} {error:?} {:?}", error.source()).contains("s3cret"));
        assert!(!error.is_outage(), "{error}");
        error.to_string()
    };
    for user in ["deaf", "partial", "timeless", "mute", "keyless"] {
        assert!(refused(&format!("{user}:{SECRET}")).contains(commands));
    }
    assert_eq!(server.ask::<usize>("DBSIZE"), 0);
    server.run(&format!("CONFIG SET requirepass {SECRET}"));
    assert!(refused("least").contains("if it is a user, write USER:PASSWORD@"));
    for login in ["", ":s3cret", "least:s3cret"] {
        assert!(refused(login).contains("user and password"), "{}", refused(login));
    }
    let gate = connect(&url(&format!("least:{SECRET}")), 1, LONG);
    hands_off(&gate, &connect(&url(":s3cret%2F%40%3F"), 1, LONG));
    assert!(!format!("{gate:?} {:?}", gate.acquire()).contains("s3cret"));

    // It quotes the arguments of a command that it does not know.
    let old = Server::with("rename-command HELLO \"\"");
    let error = builder(1, LONG).connect(old.url().replace("//", "//:s3cret@")).blocking();
    assert!(error.as_ref().is_err_and(|error| !error.is_outage() && error.source().is_none()));
    let error = failure(error, Unavailable);
    assert!(error.contains("7.0 or later") && !error.contains("s3cret"), "{error}");
}

#[test]
fn databases_and_sockets() {
    let server = Server::with("unixsocket socket");
    let by_socket =
        connect(&format!("unix://{}/socket{SKIP_WAIT}&db=3", server.dir().display()), 1, LONG);
    hands_off(&by_socket, &connect(&(server.url() + "&db=3"), 1, LONG));
    assert_eq!(server.ask::<usize>("DBSIZE"), 0);
}

#[test]
fn a_primary_that_sentinel_has_replaced_is_left_although_it_still_answers() {
    let (old, new) = (Server::start(), Server::start());
    let sentinel = old.sentinel();
    let gate =
        connect(&format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port()), 1, 4 * SHORT);
    let permit = gate.acquire().blocking().unwrap();
    // Unlike a failover, this never tells the old primary.
    let renamed = format!("SENTINEL MONITOR main 127.0.0.1 {} 1", new.port());
    ["SENTINEL REMOVE main", &renamed].into_iter().for_each(|command| sentinel.run(command));
    until(|| new.ask::<usize>("DBSIZE") > 0);
    // It has restored the gate there, with its permit.
    assert!(stats(&connect(&new.url(), 1, LONG)).in_use == 1 && !permit.is_lost());
}

#[test]
fn a_refusal_needs_no_replica_and_is_counted_once_but_a_place_in_the_queue_needs_one() {
    let server = Server::start();
    let gate = builder(0, LONG).replicas(1).connect(server.url()).blocking().unwrap();
    assert_eq!(reason(gate.try_acquire().blocking()), admit_redis::Reason::Full);
    assert_eq!(stats(&gate).refused_total(), 1);
    failure(gate.acquire().timeout(SOON).blocking(), Unavailable);
}
