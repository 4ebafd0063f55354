//! The script's indexes, beside a model that has none.

use std::{
    any::Any,
    pin::Pin,
    task::{Context, Waker},
};

use admit_redis::UNLIMITED;

use crate::support::*;

#[derive(Debug)]
struct Member {
    ticket: u64,
    weight: usize,
    key: Option<&'static str>,
    holds: bool,
    _owner: Box<dyn Any>,
}

/// Admits in order of arrival. A waiter at its key's cap holds up that key, and any other everyone.
fn settle(members: &mut Vec<Member>, limit: usize, cap: usize) {
    let above = |weight, bound| bound > 0 && weight > bound;
    members.retain(|m| {
        m.holds || !(above(m.weight, limit) || m.key.is_some() && above(m.weight, cap))
    });
    let mut blocked = Vec::new();
    for n in 0..members.len() {
        let Member { weight, key, holds, .. } = members[n];
        let used = |by: Option<&str>| -> usize {
            members
                .iter()
                .filter(|m| m.holds && (by.is_none() || m.key == by))
                .map(|m| m.weight)
                .sum()
        };
        if holds {
        } else if key.is_some() && (blocked.contains(&key) || used(key) + weight > cap) {
            blocked.push(key);
        } else if used(None) + weight > limit {
            break;
        } else {
            members[n].holds = true;
        }
    }
}

#[test]
fn random_arrivals_departures_and_resizes_admit_whom_the_model_admits() {
    for seed in 0..8 {
        let (server, mut rng) = (Server::start(), fastrand::Rng::with_seed(seed));
        let (gate, mut members) = (connect(&server.url(), 5, LONG), Vec::<Member>::new());
        let (mut limit, mut cap, mut last) = (5, UNLIMITED, 0);
        for step in 0..400 {
            match rng.u8(..20) {
                0 => gate
                    .set_limit({
                        limit = rng.usize(..9);
                        limit
                    })
                    .blocking()
                    .unwrap(),
                1 => gate
                    .set_per_key({
                        cap = rng.usize(..5);
                        cap
                    })
                    .blocking()
                    .unwrap(),
                2..10 if !members.is_empty() => drop(members.remove(rng.usize(..members.len()))),
                _ => {
                    let (weight, key) =
                        (rng.usize(1..4), [None, Some(""), Some("a"), Some("a b")][rng.usize(..4)]);
                    let request = key.map_or(gate.acquire(), |key| gate.acquire_for(key));
                    let mut future = request.weight(weight).into_future();
                    let first = Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()));
                    members.push(Member {
                        ticket: last + 1,
                        weight,
                        key,
                        holds: false,
                        _owner: Box::new((first, future)),
                    });
                }
            }
            settle(&mut members, limit, cap);
            last = members.last().map_or(last, |member| member.ticket.max(last));
            // Once grants are collected, a shrink withdraws none.
            stats(&gate);
            until(|| server.ask::<usize>("ZCARD admit:{g}:granted") == 0);
            let status = gate.status().blocking().unwrap();
            for (entries, holds) in [(&status.holders, true), (&status.waiters, false)] {
                let expected = members.iter().filter(|m| m.holds == holds).map(|m| m.ticket);
                assert!(
                    entries.iter().map(|e| e.ticket).eq(expected),
                    "seed {seed}, step {step}: {status:?}, not {members:?}"
                );
            }
            let keys =
                members.iter().filter_map(|m| m.key).collect::<std::collections::HashSet<_>>();
            let in_use = members.iter().filter(|m| m.holds).map(|m| m.weight).sum();
            assert_eq!((status.stats.in_use, status.stats.keys), (in_use, keys.len()));
        }
        drop(members);
        until(|| server.ask::<usize>("DBSIZE") == 1);
    }
}

#[test]
fn a_shrink_or_a_close_withdraws_a_grant_that_has_not_been_collected() {
    let server = Server::start();
    let (proxy, gate) = (Proxy::new(&server), connect(&server.url(), 0, LONG));
    let distant = connect(&proxy.url(), 0, LONG);
    let waiters = [(); 3].map(|()| queue(&distant, |gate| gate.acquire_for("a")));
    proxy.all(Verdict::Cut);
    let holders = || Vec::from_iter(gate.holders().blocking().unwrap().iter().map(|e| e.ticket));
    for (call, expected) in [
        (gate.set_limit(3), &[1, 2, 3][..]),
        (gate.set_limit(2), &[1, 2]),
        (gate.set_per_key(1), &[1]),
        (gate.close(), &[]),
    ] {
        call.blocking().unwrap();
        assert_eq!(holders(), expected);
    }
    proxy.all(Verdict::Pass);
    assert!(waiters.into_iter().all(|waiter| waiter.blocking().unwrap_err().refusal().is_some()));
    assert_eq!(stats(&gate).admitted, 0);
}

#[test]
fn a_cap_that_changes_who_is_ready_and_admits_nobody_is_not_taken_for_a_loss_of_data() {
    let server = Server::start();
    let gate = connect(&server.url(), 1, LONG);
    let _held = gate.try_acquire().blocking().unwrap();
    let _waiter = queue(&gate, |gate| gate.acquire_for("a"));
    for cap in [0, 1] {
        gate.set_per_key(cap).blocking().unwrap();
        assert_eq!((stats(&gate).in_use, stats(&gate).waiting), (1, 1));
    }
}
