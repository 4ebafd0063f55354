//! Rates on a server: lost replies, lost data, and a clock that steps.

use std::time::{Duration, Instant};

use admit::Rate;
use admit_redis::{ClusterGate, Reason};

use crate::support::*;

fn with_rates(url: &str, rates: &[&str]) -> ClusterGate {
    let builder = ClusterGate::builder("g").lease(LONG);
    let builder = rates.iter().fold(builder, |builder, rate| builder.rate(rate.parse().unwrap()));
    builder.connect(url).blocking().unwrap()
}

fn used(gate: &ClusterGate) -> Vec<u64> {
    gate.rates().blocking().unwrap().iter().filter_map(|rate| rate.used).collect()
}

#[test]
fn a_reply_that_is_lost_charges_once_and_a_permit_that_nobody_took_costs_nothing() {
    let server = Server::start();
    let proxy = Proxy::new(&server);
    let (gate, mut seen) = (with_rates(&proxy.url(), &["9/day", "tokens=1T/day"]), [false; 2]);
    proxy.rule(move |toward, bytes| {
        let which =
            ["held", "done 1"].iter().position(|word| toward == Toward::Client && has(bytes, word));
        match which.is_some_and(|which| !std::mem::replace(&mut seen[which], true)) {
            true => Verdict::Cut,
            false => Verdict::Pass,
        }
    });
    let permit = gate.acquire().cost("tokens", 500).blocking().unwrap();
    permit.settle("Tokens", 999_999_999_999);
    drop(permit);
    assert_eq!(used(&gate), [1, 999_999_999_999]);

    let mut abandoned = gate.acquire().cost("tokens", 1).into_future();
    assert!(is_pending(&mut abandoned));
    assert_eq!(used(&gate), [2, 1_000_000_000_000]);
    drop(abandoned);
    assert_eq!(used(&gate), [1, 999_999_999_999]);
}

#[test]
fn handles_put_back_what_they_spent_after_a_loss_of_data() {
    let mut server = Server::start();
    let rates = ["tokens=100/h", "tokens=50/h per key"];
    drop(with_rates(&server.url(), &rates));
    let gates = [(); 2].map(|()| with_rates(&server.bare_url(), &rates));
    let first = gates[0].acquire_for("a").cost("tokens", 30).blocking().unwrap();
    first.settle("tokens", 45);
    let second = gates[1].acquire_for("b").cost("tokens", 40).blocking().unwrap();
    assert_eq!(used(&gates[0]), [85]);
    server.restart();

    let now = |key, cost| gates[1].acquire_for(key).cost("tokens", cost).now().blocking();
    assert_eq!([reason(now("c", 16)), reason(now("a", 6))], [Reason::RateLimited; 2]);
    // Nothing of a charge that was put back is given back, and nothing is charged twice.
    second.settle("tokens", 10);
    assert!(now("a", 5).is_ok());
    assert_eq!(used(&gates[1]), [90]);
}

#[test]
fn a_clock_that_steps_back_frees_nothing_and_blocks_for_no_longer_than_a_period() {
    let server = Server::start();
    let gate = with_rates(&server.url(), &["1/2s"]);
    let shift = |word: usize| {
        let state: String = server.ask("HGET admit:{g}:gate state");
        let mut words = Vec::from_iter(state.split(' ').map(String::from));
        words[word] = (words[word].parse::<u64>().unwrap() + 86_400_000_000).to_string();
        server.run(&format!("HSET|admit:{{g}}:gate|state|{}", words.join(" ")));
    };
    // This word is how far the rates' clock is ahead of the server's. The charge is made a day
    // ahead.
    shift(18);
    let start = Instant::now();
    drop(gate.try_acquire().blocking().unwrap());
    let state: String = server.ask("HGET admit:{g}:gate state");
    server.run(&format!("HSET|admit:{{g}}:gate|state|{}", state.replace(" 86400000000 ", " 0 ")));

    let refusal = gate.try_acquire().blocking().unwrap_err().refusal().unwrap();
    assert!(refusal.retry_after().is_some_and(|wait| SHORT < wait && wait < 3 * SHORT));
    assert!(gate.acquire().timeout(SOON).blocking().is_ok() && start.elapsed() > 2 * SHORT);
}

#[test]
fn a_window_has_about_sixty_entries_and_a_keys_budget_goes_when_it_is_empty() {
    let server = Server::start();
    let gate = with_rates(&server.url(), &["1M/300ms", "1M/300ms per key"]);
    let start = Instant::now();
    for n in (0..).take_while(|_| start.elapsed() < SHORT) {
        drop(gate.acquire_for((n % 500).to_string()).blocking().unwrap());
    }
    let bytes: usize = server.ask("HSTRLEN|admit:{g}:spent|");
    assert!((10 * 24..67 * 24).contains(&bytes), "{bytes}");
    until(|| stats(&gate).in_use == 0 && is_empty(&server));
}

#[test]
fn waiters_behind_a_rate_do_not_poll_and_a_waiter_says_which_rate_it_waits_for() {
    let server = Server::start();
    let gate = with_rates(&server.url(), &["1/2s per key", "9/h"]);
    drop(gate.acquire_for("a").blocking().unwrap());
    let queue_one = |_| queue(&with_rates(&server.url(), &[]), |gate| gate.acquire_for("a"));
    let mut waiters = Vec::from_iter((0..20).map(queue_one));
    let status = gate.status().blocking().unwrap();
    let (rate, wait) = status.waiters[19].rate_wait.unwrap();
    assert_eq!(status.rates[rate].rate(), Rate::new(1, Duration::from_secs(2)).per_key());
    assert!(wait.is_some_and(|wait| wait < 3 * SHORT));
    let _first = waiters.remove(0).blocking().unwrap();
    let (calls, _) = server.script_calls();
    let _second = waiters.remove(0).blocking().unwrap();
    assert!(server.script_calls().0 < calls + 15);
}

#[test]
fn a_rate_that_is_removed_and_added_again_starts_anew_with_nothing_reserved() {
    let server = Server::start();
    let (proxy, gate) = (Proxy::new(&server), with_rates(&server.url(), &["2/h", "2/h per key"]));
    let rates = Vec::from_iter(gate.rates().blocking().unwrap().iter().map(|used| used.rate()));
    drop(gate.acquire_for("a").blocking().unwrap());
    gate.pause().blocking().unwrap();
    let waiter = queue(&with_rates(&proxy.url(), &[]), |gate| gate.acquire_for("a"));
    proxy.all(Verdict::Cut);
    gate.resume().blocking().unwrap();
    assert_eq!(used(&gate), [2]);
    gate.set_rates([]).blocking().unwrap();
    proxy.all(Verdict::Pass);
    drop(waiter.blocking().unwrap());
    gate.set_rates(rates).blocking().unwrap();
    assert_eq!(used(&gate), [0]);
    assert!((0..2).all(|_| gate.acquire_for("a").now().blocking().is_ok()));
}

#[test]
fn a_dead_waiters_grant_holds_up_a_paced_gate_for_one_space_only() {
    let server = Server::start();
    let (proxy, gate) = (Proxy::new(&server), with_rates(&server.url(), &["1000/s paced"]));
    gate.pause().blocking().unwrap();
    let _dead = queue(&with_rates(&proxy.url(), &[]), ClusterGate::acquire);
    let next = queue(&gate, ClusterGate::acquire);
    proxy.all(Verdict::Cut);
    let (calls, _) = server.script_calls();
    gate.resume().blocking().unwrap();
    assert!(next.blocking().is_ok() && server.script_calls().0 < calls + 15);
}

#[test]
fn an_excess_is_charged_although_the_lease_has_ended() {
    let server = Server::start();
    let (proxy, gate) = (Proxy::new(&server), with_rates(&server.url(), &["tokens=100/h"]));
    let brief = ClusterGate::builder("g").lease(SHORT).connect(proxy.url()).blocking().unwrap();
    let permit = brief.acquire().cost("tokens", 10).blocking().unwrap();
    proxy.all(Verdict::Cut);
    until(|| stats(&gate).in_use == 0);
    proxy.all(Verdict::Pass);
    permit.settle("tokens", 70);
    until(|| used(&gate) == [70]);
}
