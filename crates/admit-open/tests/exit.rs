//! The end of a process. `release_all` acts on every handle, so this program has only one test.

#![cfg(feature = "redis")]

use std::{
    thread,
    time::{Duration, Instant},
};

use admit::scope::Error;
use admit_testkit::{Proxy, Server, Verdict, until};

#[test]
fn release_all_ends_permits_and_places_and_waits_for_dropped_handles() {
    let server = Server::start();
    let builder = admit_open::builder("g").limit(2).wait_on_drop(false);
    let open = |url: String| builder.clone().open_lazy(url.parse().unwrap()).unwrap();
    let counts = || {
        let stats = open(server.url()).stats().blocking().unwrap();
        (stats.in_use, stats.waiting)
    };

    let (gate, proxy) = (open(server.url()), Proxy::new(&server));
    let (held, far) = (gate.acquire().blocking().unwrap(), open(proxy.url()));
    let dropped = far.acquire().blocking().unwrap();
    let request = gate.clone();
    let waiter = thread::spawn(move || request.acquire().weight(2).blocking().map(drop));
    until(|| counts() == (2, 1));
    proxy.all(Verdict::Delay(Duration::from_millis(50)));
    drop((dropped, far));
    admit_open::release_all();

    assert_eq!(counts(), (0, 0));
    assert!(held.is_lost());
    let says_why = |error: Error| !error.is_outage() && error.to_string().contains("release_all");
    assert!(waiter.join().unwrap().is_err_and(says_why));
    assert!(gate.acquire().blocking().is_err_and(says_why));

    // With a server that is too slow, a drop does not wait, and `release_all` waits once for all.
    proxy.all(Verdict::Delay(Duration::ZERO));
    let permits = [(); 2].map(|()| open(proxy.url()).acquire().blocking().unwrap());
    proxy.all(Verdict::Delay(Duration::from_secs(5)));
    let start = Instant::now();
    drop(permits);
    assert!(start.elapsed() < Duration::from_millis(250));
    admit_open::release_all();
    assert!((250..1000).contains(&start.elapsed().as_millis()));
}
