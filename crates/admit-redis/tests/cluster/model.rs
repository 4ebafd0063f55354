//! The script's indexes, beside the reference policy, which has none.

use std::collections::{BTreeMap, HashMap};

use admit::scope::{Change, Store, Terms, block_on};
use admit_redis::{ClusterGate, Error, Failure, Permit, Reason, Refusal, Status};
use admit_testkit::history::{self, Subject};

use crate::support::*;

type Asked = std::pin::Pin<Box<dyn Future<Output = Result<Permit, Error>>>>;

struct Keys {
    gate: ClusterGate,
    asked: HashMap<String, Asked>,
    permits: HashMap<String, Permit>,
}

impl Subject for Keys {
    fn arrive(&mut self, mut terms: Terms) {
        let (gate, label) = (self.gate.clone(), terms.label.clone().unwrap());
        terms.timeout = Some(SOON * 3);
        let mut asked: Asked = Box::pin(async move { Store::acquire(&gate, terms).await });
        let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
        if let std::task::Poll::Ready(answer) = asked.as_mut().poll(context) {
            asked = Box::pin(std::future::ready(answer));
        }
        self.asked.insert(label, asked);
    }

    fn answer(&mut self, label: &str) -> Result<Vec<String>, Refusal> {
        let permit = block_on(self.asked.remove(label).unwrap())
            .map_err(|error| error.refusal().unwrap())?;
        Ok(self.permits.entry(label.into()).or_insert(permit).slots().to_vec())
    }

    fn leave(&mut self, label: &str) {
        drop((self.asked.remove(label), self.permits.remove(label)));
    }

    fn change(&mut self, change: Change) -> Result<(), Failure> {
        self.gate.change(change).blocking()
    }

    fn status(&self) -> Status {
        self.gate.status().blocking().unwrap()
    }
}

#[test]
fn random_histories_give_the_grants_and_refusals_of_the_reference_policy() {
    for seed in 0..16 {
        let server = Server::start();
        let (gate, asked, permits) =
            (connect(&server.url(), history::LIMIT, LONG), HashMap::new(), HashMap::new());
        history::check(
            &mut Keys { gate, asked, permits },
            seed,
            1000,
            if seed < 4 { 600 } else { 100 },
        );
        // What a key has spent outlives its requests. The history has three keys.
        until(|| (0..=3 * usize::from(seed % 2 == 1)).any(|keys| has_only_budgets(&server, keys)));
        assert_eq!(server.ask::<String>("HGET admit:{g}:gate out"), "");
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
    assert_eq!(waiters.map(|waiter| reason(waiter.blocking())), [Reason::Closed; 3]);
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

/// Two gates get the same calls, one from the script and one from the script without its short
/// path.
#[test]
fn the_short_path_stores_what_the_long_one_does() {
    let read = |part| std::fs::read_to_string(format!("src/protocol/lua/{part}.lua")).unwrap();
    let parts = ["header", "short", "store", "reading", "rates", "order", "queue", "operations"];
    // The test gives the time, so that both gates see the same.
    let script =
        parts.map(read).concat().replace("call('TIME')", "call('HMGET', 'now', 's', 'us')");
    let long = script.replacen("\nrepeat\n", "\nrepeat if true then break end\n", 1);
    let short = script.replacen("until true\n", "until true call('INCR', 'long')\n", 1);
    let server = Server::start();
    let mut redis = redis::Client::open(server.bare_url()).unwrap().get_connection().unwrap();
    let scripts = [("short", redis::Script::new(&short)), ("long", redis::Script::new(&long))];
    let contents = redis::Script::new(
        "local all = { redis.call('HMGET', KEYS[1], 'state', 'turns', 'queued', 'told', 'pinned') }
        for _, n in ipairs({ 2, 4 }) do
          local names = redis.call('HKEYS', KEYS[n])
          table.sort(names)
          all[#all + 1] = { names, redis.call('HMGET', KEYS[n], unpack(names)) }
        end
        for _, n in ipairs({ 3, 5 }) do
          all[#all + 1] = redis.call('ZRANGE', KEYS[n], 0, -1, 'WITHSCORES')
        end
        return all",
    );
    let (mut now, mut calls) = (1_800_000_000_000_000_u64, 0);
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let settings = admit::scope::Settings {
            limit: rng.usize(1..5),
            per_key: [1, 2, admit::UNLIMITED][seed as usize % 3],
            fair: seed % 2 == 1,
            max_waiting: if seed == 11 { 3 } else { admit::UNLIMITED },
            ..Default::default()
        };
        let offer = format!("c\n0\n{}", settings.encode());
        // Each ticket's terms, and the number that the gate gave it.
        let mut tickets = BTreeMap::<u8, (String, String)>::new();
        for _ in 0..600 {
            now += if rng.u8(..100) == 0 { 900_000 } else { rng.u64(..2000) };
            let clock = [("s", now / 1_000_000), ("us", now % 1_000_000)];
            redis::cmd("HSET").arg(("now", &clock)).exec(&mut redis).unwrap();
            let ids = Vec::from_iter((0..rng.usize(1..3)).map(|_| rng.u8(..8)));
            let mut operation = |id: &u8| {
                if tickets.contains_key(id) && rng.bool() {
                    tickets.remove(id);
                    let ending = if rng.u8(..8) == 0 { "cancelled" } else { "released" };
                    return format!("leave\tc:{id}\t{ending}");
                }
                let (terms, number) = tickets.entry(*id).or_insert_with(|| {
                    let weight = if rng.u8(..8) == 0 { 2 } else { 1 };
                    let key = ["", "", "=a", "=b", "=1"][rng.usize(..5)];
                    (format!("{weight}\t{}\t{key}", rng.u8(1..3)), "0".into())
                });
                let mode = ["now", "last", "late"].get(rng.usize(..20)).unwrap_or(&"wait");
                format!("ask\tc:{id}\t{number}\t{mode}\t{terms}\t\t1\thost\t\t=label")
            };
            let operations = Vec::from_iter(ids.iter().map(&mut operation));
            let lease = if rng.u8(..100) == 0 { 500 } else { 1000 };
            let [short, long] = scripts.each_ref().map(|(name, script)| {
                let keys = ["gate", "tickets", "leases", "usage", "index", "spent"]
                    .map(|key| format!("{name}{seed}:{key}"));
                let mut call = script.key(&keys);
                let reply: Vec<String> =
                    call.arg((lease, 7, &offer, &operations)).invoke(&mut redis).unwrap();
                let stored: redis::Value = contents.key(&keys).invoke(&mut redis).unwrap();
                (reply[1..].to_vec(), stored)
            });
            assert_eq!(short, long, "{seed} {operations:?}");
            for (id, answer) in ids.iter().zip(&short.0) {
                if let Some((_, number)) = tickets.get_mut(id) {
                    *number = answer.split(' ').nth(1).unwrap().into();
                }
            }
            calls += 1;
        }
    }
    assert!(server.ask::<usize>("GET long") < calls * 9 / 10);
}
