//! The same tests on a gate of every scope, so that the scopes cannot drift apart.
#![cfg(all(target_os = "linux", feature = "host", feature = "redis"))]

mod decisions;
mod in_process;
#[path = "../../../admit/examples/memory_store/store.rs"]
mod memory;
mod rates;

use std::time::Duration;

use admit::{AnyGate, Gate, SharedGate, UNLIMITED, scope::conformance};
use admit_testkit::{Server, history::LIMIT};

use self::in_process::InProcess;

/// Its lease is so long that only a wake-up can move a waiter.
fn create(name: &str, address: &str) -> SharedGate {
    let builder = admit_open::builder(name).limit(LIMIT).lease(Duration::from_secs(600));
    builder.open(address).blocking().unwrap()
}

#[test]
fn an_in_process_gate_admits_as_a_store_must() {
    conformance::check_admission(|_| InProcess::new(LIMIT, UNLIMITED));
}

#[test]
fn the_host_store_conforms() {
    let dir = tempfile::tempdir().unwrap();
    conformance::check(|name| create(name, dir.path().to_str().unwrap()));
}

#[test]
fn the_redis_store_conforms() {
    let server = Server::start();
    conformance::check(|name| create(name, &server.url()));
}

#[test]
fn any_gate_accepts_any_label_and_only_a_cluster_has_tokens() {
    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    let check = |gate: AnyGate, has_token: bool, label: &dyn Fn() -> Option<String>| {
        let permit = gate.acquire().weight(2).label("é\n".repeat(500)).blocking().unwrap();
        assert_eq!(label().unwrap(), "é?".repeat(66) + "é");
        assert_eq!(permit.token().is_some(), has_token);
        assert_eq!((permit.weight(), permit.is_lost()), (2, false));
    };
    let gate: Gate = Gate::builder(LIMIT).track_holders().build().unwrap();
    check(gate.clone().into(), false, &|| gate.holders().remove(0).label);
    for (address, has_token) in [(dir.path().to_str().unwrap(), false), (&server.url(), true)] {
        let gate = create("g", address);
        check(gate.clone().into(), has_token, &|| {
            gate.holders().blocking().unwrap().remove(0).label
        });
    }
}
