//! What is in the keys: damage, large numbers and removal.

use std::time::Duration;

use admit_redis::{ClusterGate, FailureKind, Reason, UNLIMITED};

use crate::support::*;

#[test]
fn a_damaged_or_newer_gate_admits_nobody() {
    let server = Server::start();
    // These are the waiters, and the time before which no lease ends.
    let state = |waiting: u8, earliest: u64| {
        format!(
            "HSET|admit:{{g}}:gate|state|1 1 0 0 {waiting} 0 0 0 0 0 {earliest} 1 0 9 0 0 0 1 0 0 0 0\n"
        )
    };
    for damage in [
        &["HSET admit:{g}:gate state many"][..],
        &["HDEL admit:{g}:gate format"],
        &["HSET admit:{g}:gate format 2"],
        &["SET admit:{g}:gate text"],
        &["SET admit:{g}:leases text", &state(0, 0)],
        &["ZADD admit:{g}:leases 1 a:1", "HSET admit:{g}:tickets a:1 text", &state(0, 0)],
        &["ZADD admit:{g}:index 0 R1=a", &state(1, NEVER)],
        &["HDEL admit:{g}:gate settings"],
    ] {
        connect(&server.url(), 1, LONG);
        damage.iter().for_each(|command| server.run(command));
        let gate = connect(&server.url(), 1, LONG);
        let message = failure(gate.try_acquire().blocking(), FailureKind::Unreadable);
        assert!(message.contains("damaged") && !message.contains("script"), "{message}");
        gate.remove().blocking().unwrap();
        assert!(is_removed(&server));
    }
    server.run("HSET admit:{g}:gate format 4");
    let gate = connect(&server.url(), 1, LONG);
    assert!(failure(gate.try_acquire().blocking(), FailureKind::Unreadable).contains("newer"));
    failure(gate.remove().blocking(), FailureKind::Unreadable);
    assert_eq!(server.ask::<Vec<String>>("HKEYS admit:{g}:gate"), ["format"]);
}

#[test]
fn large_limits_are_exact_and_larger_ones_are_errors() {
    const LARGEST: usize = (1 << 53) - 2;
    let server = Server::start();
    let gate = connect(&server.url(), LARGEST, LONG);
    let now = |weight| gate.acquire_for("a").weight(weight).now().blocking();
    let reason = |weight| now(weight).unwrap_err().refusal().unwrap().reason();
    let _both = (now(LARGEST - 1).unwrap(), now(1).unwrap());
    assert_eq!(
        [1, LARGEST + 1, usize::MAX].map(reason),
        [Reason::Full, Reason::TooLarge, Reason::TooLarge]
    );
    assert_eq!((stats(&gate).in_use, stats(&gate).limit), (LARGEST, LARGEST));
    failure(gate.set_limit(LARGEST + 1).blocking(), FailureKind::Invalid);
    for lease in [Duration::ZERO, Duration::MAX] {
        failure(builder(UNLIMITED, lease).connect(server.url()).blocking(), FailureKind::Invalid);
    }
    assert!(gate.stats().timeout(Duration::MAX).blocking().is_ok());
    assert_eq!(ClusterGate::names(server.url()).timeout(Duration::MAX).blocking().unwrap(), ["g"]);
}

#[test]
fn a_removed_gate_comes_back_for_a_request_and_not_for_a_look() {
    let server = Server::start();
    let find = || ClusterGate::builder("g").connect(server.url()).blocking();
    failure(find(), FailureKind::NotFound);
    let (gate, other) = (connect(&server.url(), 3, LONG), find().unwrap());
    let permit = gate.acquire().blocking().unwrap();
    failure(gate.remove().blocking(), FailureKind::InUse);
    drop(permit);
    gate.remove().blocking().unwrap();
    failure(gate.try_acquire().blocking(), FailureKind::NotFound);
    failure(other.stats().blocking(), FailureKind::NotFound);
    assert!(other.try_acquire().blocking().is_ok() && stats(&other).limit == 3);
}
