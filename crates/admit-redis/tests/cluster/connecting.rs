//! Getting a connection and keeping it: far away, during a restart, and on servers that lack something.

use std::{
    io::{Read, Write},
    net::TcpListener,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use admit_redis::{ClusterGate, FailureKind::Unavailable};

use crate::support::*;

#[test]
fn the_handshake_takes_one_round_trip_and_a_server_400_ms_away_is_usable() {
    let server = Server::with("requirepass pw");
    let (proxy, turns) = (Proxy::new(&server), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&turns);
    proxy.rule(move |toward, _| {
        seen.lock().unwrap().push(toward);
        Verdict::Delay(Duration::from_millis(200))
    });
    let gate = connect(&format!("{}&db=3", proxy.url().replace("//", "//:pw@")), 1, 10 * SHORT);
    let mut turns = turns.lock().unwrap().clone();
    turns.dedup();
    // The second is the first call.
    assert_eq!(turns, [Toward::Server, Toward::Client].repeat(2));
    hands_off(&gate, &gate);
    let _permit = gate.try_acquire().blocking().unwrap();
    assert_eq!(
        reason(gate.acquire().timeout(SHORT / 10).blocking()),
        admit_redis::Reason::TimedOut
    );
    failure(
        gate.drained().timeout(Duration::ZERO).blocking(),
        admit_redis::FailureKind::NotDrained,
    );
}

#[test]
fn a_lease_of_two_seconds_survives_resets_at_100_ms() {
    let server = Server::start();
    let (proxy, resets) = (Proxy::new(&server), Arc::new(AtomicUsize::new(0)));
    let permit = connect(&proxy.url(), 1, 2 * SHORT).acquire().blocking().unwrap();
    let (counted, mut renewals) = (Arc::clone(&resets), 0);
    // The worst moment is when the reply to a renewal is on its way.
    proxy.rule(move |toward, bytes| {
        let is_renewal = toward == Toward::Client && has(bytes, "held");
        renewals += usize::from(is_renewal);
        if is_renewal && renewals % 3 == 0 {
            counted.fetch_add(1, SeqCst);
            return Verdict::Cut;
        }
        Verdict::Delay(Duration::from_millis(50))
    });
    until(|| resets.load(SeqCst) == 4 || permit.is_lost());
    assert!(permit.lost_cause().is_none());
}

#[test]
fn the_first_connection_waits_out_a_restart_but_not_a_wrong_password() {
    let mut server = Server::start();
    let url = server.url();
    server.kill();
    thread::scope(|scope| {
        let gate = scope.spawn(|| builder(1, LONG).response_timeout(SOON).connect(&url).blocking());
        let names = scope.spawn(|| ClusterGate::names(&url).timeout(SOON).blocking());
        assert!(!within(SHORT / 2, || gate.is_finished() || names.is_finished()));
        server.restart();
        assert!(gate.join().unwrap().is_ok() && names.join().unwrap().is_ok());
    });
    let wrong = builder(1, LONG).response_timeout(LONG).connect(url.replace("//", "//me:wrong@"));
    assert!(failure(wrong.timeout(SOON).blocking(), Unavailable).contains("WRONGPASS"));
    assert!(server.ask::<String>("INFO errorstats").contains("WRONGPASS:count=1\r"));
}

#[test]
fn waiters_poll_where_the_server_sends_no_news() {
    for config in [
        "rename-command SSUBSCRIBE \"\"",
        "rename-command SPUBLISH \"\"",
        "user default on nopass ~* &* +@all -ssubscribe",
    ] {
        let server = Server::with(config);
        let gate = connect(&server.url(), 1, LONG);
        assert!(gate.warning().unwrap().contains("ten times a second"), "{config}");
        let holding = connect(&server.url(), 1, LONG);
        hands_off(&holding, &gate);

        holding.set_limit(0).blocking().unwrap();
        let waiters = Vec::from_iter((0..200).map(|_| queue(&gate, ClusterGate::acquire)));
        holding.set_limit(200).blocking().unwrap();
        let start = Instant::now();
        let _permits = Vec::from_iter(waiters.into_iter().map(|waiter| waiter.blocking().unwrap()));
        assert!(start.elapsed() < SOON / 2);
    }
}

#[test]
fn a_handle_that_polls_subscribes_once_the_server_lets_it() {
    let server = Server::with("user default on nopass ~* &* +@all -ssubscribe");
    let gate = connect(&server.url(), 0, LONG);
    let _waiter = queue(&gate, ClusterGate::acquire);
    server.run("ACL SETUSER default +ssubscribe");
    until(|| server.ask::<Vec<String>>("PUBSUB SHARDCHANNELS").len() == 1);
    until(|| {
        let (calls, _) = server.script_calls();
        !within(SHORT, || server.script_calls().0 > calls)
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_connection_has_tcp_keepalive() {
    let server = Server::start();
    let _gate = connect(&server.url(), 1, LONG);
    let peer = format!("0100007F:{:04X}", server.port());
    until(|| {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let mut rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
        // Timer 2 of an established connection is the keepalive timer.
        rows.any(|row| row[2] == peer && row[3] == "01" && row[5].starts_with("02:"))
    });
}

#[test]
fn a_dead_holder_with_a_short_lease_that_passed_a_waiter_holds_it_up_for_that_lease_only() {
    let server = Server::start();
    let (proxy, gate, patient) =
        (Proxy::new(&server), connect(&server.url(), 3, LONG), connect(&server.url(), 3, LONG));
    gate.set_per_key(2).blocking().unwrap();
    let first = gate.acquire_for("a").blocking().unwrap();
    let waiter = queue(&patient, |gate| gate.acquire_for("a").weight(2));
    let _dead = connect(&proxy.url(), 3, SHORT).acquire().weight(2).blocking().unwrap();
    proxy.all(Verdict::Cut);
    drop(first);
    let start = Instant::now();
    assert!(waiter.blocking().is_ok() && start.elapsed() < SOON / 2);
}

#[test]
fn an_admission_that_the_replicas_do_not_acknowledge_leaves_no_holder() {
    let server = Server::start();
    for timeout in [SHORT / 10, SOON] {
        let gate = builder(1, LONG).replicas(1).connect(server.url()).blocking().unwrap();
        failure(gate.acquire().timeout(timeout).blocking(), Unavailable);
        // As a process that exits.
        drop(gate);
        assert!(is_empty(&server), "{timeout:?}");
    }
}

/// A server that gives these replies, whatever it is asked.
fn stand_in(replies: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        client.write_all(replies.as_bytes()).unwrap();
        let _ = client.read_to_end(&mut Vec::new());
    });
    url
}

#[test]
fn a_server_that_cannot_hold_a_gate_is_named_with_its_version() {
    for (fields, product) in [
        ("+version\r\n+6.2.6\r\n+proto\r\n:3", "it is Redis 6.2.6"),
        ("+version\r\n+7.4.0\r\n+dragonfly_version\r\n+df-v1.30.0", "it is Dragonfly df-v1.30.0"),
    ] {
        let url = stand_in(format!(
            "%3\r\n+server\r\n+redis\r\n{fields}\r\n-ERR Error compiling script\r\n"
        ));
        let error = builder(1, LONG).connect(url).blocking().unwrap_err();
        let text = error.to_string();
        assert!(
            !error.is_outage() && text.contains(product) && text.contains("7.0 or later"),
            "{text}"
        );
    }
}

#[test]
fn a_lost_lease_has_its_cause() {
    let lost_by = |fault: &dyn Fn(&Server, &ClusterGate)| {
        let server = Server::with("user me on >pw ~* &* +@all");
        let gate = connect(&server.url().replace("//", "//me:pw@"), 1, 2 * SHORT);
        let permit = gate.acquire().blocking().unwrap();
        assert!(permit.lost_cause().is_none());
        fault(&server, &gate);
        pollster::block_on(permit.lost());
        permit.lost_cause().unwrap().to_string()
    };
    assert!(lost_by(&|_, gate| _ = gate.evict(1).blocking()).contains("evicted"));
    let new_password = |server: &Server, _: &_| {
        ["ACL SETUSER me resetpass >new", "CLIENT KILL USER me"]
            .into_iter()
            .for_each(|command| server.run(command))
    };
    assert!(lost_by(&new_password).contains("WRONGPASS"));
    let broken_disk = |server: &Server, _: &_| {
        std::fs::create_dir(server.dir().join("dump.rdb")).unwrap();
        ["CONFIG|SET|save|3600 1", "BGSAVE"].into_iter().for_each(|command| server.run(command));
    };
    assert!(lost_by(&broken_disk).contains("MISCONF"));
}

#[test]
fn a_callback_supplies_the_login_for_each_connection() {
    let server = Server::with("user me on >token-2 ~* &* +@all");
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let token = move || {
        let call = counted.fetch_add(1, SeqCst);
        async move {
            tokio::task::yield_now().await;
            match call {
                0 => Err("the token service is down"),
                1 => panic!("a bug in the callback"),
                _ => Ok(("me".into(), format!("token-{call}"))),
            }
        }
    };
    let gate = builder(1, LONG)
        .response_timeout(SOON)
        .credentials(token)
        .connect(server.url())
        .blocking()
        .unwrap();
    let permit = gate.acquire().blocking().unwrap();
    server.run("ACL SETUSER me resetpass >token-3");
    assert_eq!(server.ask::<usize>("CLIENT KILL USER me"), 1);
    permit.release().blocking().unwrap();
    assert_eq!(calls.load(SeqCst), 4);

    let never =
        builder(1, LONG).response_timeout(SHORT).credentials(|| async { Err("no token today") });
    assert!(
        failure(never.connect(server.url()).blocking(), Unavailable).contains("no token today")
    );
}

#[test]
fn the_remedy_fits_the_fault() {
    let server = Server::with("user hasty on nopass ~* &* +@all -wait");
    let remedy = |url: String| {
        let error = builder(1, LONG)
            .replicas(1)
            .connect_lazy(url)
            .unwrap()
            .acquire()
            .blocking()
            .unwrap_err();
        assert!(!error.is_outage(), "{error}");
        error.to_string()
    };
    assert!(
        remedy(server.url().replace("//", "//hasty:@")).contains("`+wait`, or ask for no replicas")
    );
    assert!(remedy(server.bare_url() + "/99").contains("another database than 99"));
    assert!(
        remedy(format!("redis+sentinel://127.0.0.1:{}/main", server.port()))
            .contains("it is no sentinel")
    );
    let sentinel = server.sentinel();
    assert!(remedy(sentinel.url()).contains("it is a sentinel"));
    sentinel.run("ACL SETUSER default resetpass >pw");
    let url = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port());
    assert!(remedy(url.clone()).contains("sentinel_password"));
    connect(&(url + "?sentinel_password=pw"), 1, LONG);
}

#[test]
fn gates_are_found_on_nodes_whose_endpoint_is_unknown() {
    let nodes = Server::cluster();
    for name in ["a", "b", "c"] {
        ClusterGate::builder(name).limit(1).connect(nodes[0].url()).blocking().unwrap();
    }
    // No node has a host name, so the second makes each "?".
    for kind in ["unknown-endpoint", "hostname"] {
        nodes[0].run(&format!("CONFIG SET cluster-preferred-endpoint-type {kind}"));
        assert_eq!(
            ClusterGate::names(nodes[0].url()).blocking().unwrap(),
            ["a", "b", "c"],
            "{kind}"
        );
        let gate = ClusterGate::builder("a").connect(nodes[0].url()).blocking();
        assert!(
            gate.is_ok()
                || kind == "hostname"
                    && failure(gate, Unavailable).contains("cluster-announce-hostname")
        );
    }
    nodes[0].run("ACL SETUSER default -cluster");
    assert!(
        failure(ClusterGate::names(nodes[0].url()).blocking(), Unavailable)
            .contains("+cluster|slots")
    );
}

#[test]
fn a_lease_that_is_shorter_than_the_round_trip_fails_its_request() {
    let server = Server::start();
    let far = Proxy::distant(&server, SHORT / 10);
    let gate = connect(&far.url(), 1, SHORT / 10);
    assert!(
        failure(gate.acquire().timeout(SOON).blocking(), Unavailable)
            .contains("use a longer lease")
    );
}

#[test]
fn a_new_connection_does_not_send_a_script_that_the_server_has() {
    let server = Server::start();
    drop(connect(&server.url(), 1, LONG));
    let (proxy, sent) = (Proxy::new(&server), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&sent);
    proxy.rule(move |toward, bytes| {
        counted.fetch_add(if toward == Toward::Server { bytes.len() } else { 0 }, SeqCst);
        Verdict::Pass
    });
    drop(connect(&proxy.url(), 1, LONG));
    assert!(sent.load(SeqCst) < 4000, "{sent:?}");
}
