//! A cluster gate behind `AnyGate`: joined to another gate, with a fallback, and connected lazily.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use admit::{AnyGate, Gate};
use admit_redis::{ClusterGate, FailureKind};

use crate::support::*;

#[test]
fn a_request_fails_if_its_first_lease_is_lost_while_it_waits_for_the_second_gate() {
    let server = Server::start();
    let (cluster, local) = (connect(&server.url(), 1, LONG), Gate::new(0));
    // An eviction is no outage, so the fallback must not admit the request.
    let gate = AnyGate::from(cluster.clone()).and(local.clone()).or_if_unavailable(Gate::new(1));
    std::thread::scope(|scope| {
        let request = scope.spawn(|| gate.acquire().timeout(SOON).blocking());
        until(|| local.stats().waiting == 1);
        cluster.evict(1).blocking().unwrap();
        assert!(failure(request.join().unwrap(), FailureKind::Evicted).contains("lease was lost"));
    });
    assert_eq!((stats(&cluster).in_use, local.stats().cancelled), (0, 1));

    local.set_limit(1);
    let permit = gate.acquire().blocking().unwrap();
    let lost = permit.lost();
    assert!(permit.token().is_some() && !permit.is_lost());
    cluster.evict(2).blocking().unwrap();
    pollster::block_on(lost);
    assert!(permit.is_lost());
}

#[test]
fn during_an_outage_requests_go_straight_to_the_fallback_and_afterwards_they_return() {
    let server = Server::start();
    let (proxy, local) = (Proxy::new(&server), Gate::new(1));
    let cluster =
        builder(5, LONG).response_timeout(SOON / 10).connect(proxy.url()).blocking().unwrap();
    let gate = AnyGate::from(cluster.clone()).or_if_unavailable(local.clone());
    assert!(gate.acquire().blocking().unwrap().token().is_some());

    proxy.all(Verdict::Drop);
    assert!(
        AnyGate::from(cluster).acquire().timeout(SHORT / 10).blocking().unwrap_err().is_outage()
    );
    assert_eq!(gate.acquire().timeout(SHORT / 10).blocking().unwrap().token(), None);
    // No request is held up by the retries, of which there are at least two in this time.
    let start = Instant::now();
    while start.elapsed() < 3 * SHORT {
        assert!(!is_pending(&mut gate.acquire().into_future()));
        std::thread::sleep(Duration::from_millis(5));
    }
    proxy.all(Verdict::Pass);
    until(|| gate.acquire().blocking().unwrap().token().is_some());
}

#[test]
fn a_refusal_a_wrong_password_and_a_bad_key_cause_no_fallback() {
    let (server, local) = (Server::start(), Gate::new(1));
    let tolerant = |url: String| {
        AnyGate::from(builder(0, LONG).connect_lazy(url).unwrap()).or_if_unavailable(local.clone())
    };
    let gate = tolerant(server.url());
    assert_eq!(reason(gate.acquire().no_wait().blocking()), admit::Reason::Full);
    failure(gate.acquire_for("a\nb").blocking(), FailureKind::Invalid);
    let wrong = tolerant(server.url().replace("//", "//nobody:wrong@"));
    assert!(failure(wrong.acquire().blocking(), FailureKind::Unavailable).contains("password"));
    assert_eq!(local.stats().admitted, 0);
}

#[test]
fn a_lazy_handle_checks_its_url_at_once_and_needs_no_server_until_it_is_used() {
    failure(builder(1, LONG).connect_lazy("http://cache"), FailureKind::Invalid);
    failure(ClusterGate::builder("a b").connect_lazy("redis://cache"), FailureKind::Invalid);

    let mut server = Server::start();
    server.kill();
    let gate = builder(7, LONG).connect_lazy(server.url()).unwrap();
    let error = gate.acquire().timeout(SHORT / 4).blocking().unwrap_err();
    assert!(error.is_outage() && error.source().is_some(), "{error}");
    server.restart();
    let _permit = gate.acquire().blocking().unwrap();
    assert_eq!((stats(&gate).limit, stats(&gate).in_use), (7, 1));
}

#[test]
fn a_builder_whose_settings_are_not_in_force_gets_a_warning() {
    let server = Server::start();
    let warning = |builder: admit_redis::Builder| {
        builder.connect(server.url()).blocking().unwrap().warning().map(String::from)
    };
    assert_eq!(
        [builder(4, LONG).per_key(2), builder(4, LONG), ClusterGate::builder("g")].map(warning),
        [None, None, None]
    );
    let gate = connect(&server.url(), 4, LONG);
    let _permit = gate.acquire().blocking().unwrap();
    let text = warning(builder(9, LONG)).unwrap();
    assert!(text.contains("limit is 4 and not the declared 9, until"), "{text}");
    gate.set_per_key(1).blocking().unwrap();
    let text = warning(builder(4, LONG).per_key(3)).unwrap();
    assert!(
        text.contains("per_key is 1 and not the declared 3") && text.contains("reset"),
        "{text}"
    );
}

#[test]
fn the_check_after_an_outage_lacks_no_cost_and_spends_none() {
    let server = Server::start();
    let proxy = Proxy::new(&server);
    let cluster = builder(5, LONG).rate("tokens=9/h".parse().unwrap());
    let cluster = cluster.response_timeout(SOON / 10).connect(proxy.url()).blocking().unwrap();
    let gate = AnyGate::from(cluster.clone()).or_if_unavailable(Gate::new(1));
    let token = |cost| gate.acquire().cost("tokens", cost).blocking().unwrap().token();
    // Nothing reaches the server, so it is charged only for what comes afterwards.
    proxy.all(Verdict::Drop);
    assert_eq!(token(4), None);
    proxy.all(Verdict::Pass);
    until(|| token(0).is_some());
    assert_eq!(cluster.stats().blocking().unwrap().refused(admit::Reason::CostMissing), 0);
    assert_eq!(cluster.rates().blocking().unwrap()[0].used, Some(0));
}
