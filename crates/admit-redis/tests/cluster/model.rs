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

/// A lone request or release takes the script's short path. Together with a reading, it takes the long one.
#[test]
fn the_short_path_stores_what_the_long_one_does() {
    let parts = ["header", "short", "store", "reading", "rates", "order", "queue", "operations"];
    let script: String = parts
        .map(|part| std::fs::read_to_string(format!("src/protocol/lua/{part}.lua")).unwrap())
        .concat();
    let server = Server::start();
    let mut redis = redis::Client::open(server.bare_url()).unwrap().get_connection().unwrap();
    // The clock stands still, so that both gates see the same times.
    let script = script.replace("call('TIME')", "{ '1800000000', '5' }");
    let settings = admit::scope::Settings { limit: 4, per_key: 2, ..Default::default() };
    let offer = format!("c\n0\n{}", settings.encode());
    let mut run = |name: &str, operations: &[&str]| {
        let keys = ["gate", "tickets", "leases", "usage", "index", "spent"]
            .map(|key| format!("{name}:{key}"));
        let reply: Vec<redis::Value> = redis::cmd("EVAL")
            .arg((&script, 6, &keys, 1000, 7, &offer, operations))
            .query(&mut redis)
            .unwrap();
        let state: Vec<Option<String>> = server.ask(&format!("HMGET {name}:gate state"));
        let tickets: BTreeMap<String, String> = server.ask(&format!("HGETALL {name}:tickets"));
        (
            reply[1].clone(),
            state,
            tickets,
            server.ask::<redis::Value>(&format!("ZRANGE {name}:leases 0 -1 WITHSCORES")),
        )
    };
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..400 {
        let (id, mode) = (rng.u8(..5), ["wait", "now", "last", "late"][rng.usize(..4)]);
        let operation = match rng.u8(..5) {
            0 | 1 => format!(
                "ask\tc:{id}\t0\t{mode}\t{}\t1\t{}\t\t1\thost\t\t=label",
                rng.u8(1..4),
                ["", "", "=a"][rng.usize(..3)]
            ),
            _ => {
                format!("leave\tc:{id}\t{}", ["released", "released", "cancelled"][rng.usize(..3)])
            }
        };
        assert_eq!(
            run("short", &[&operation]),
            run("long", &[&operation, "read\tcounts"]),
            "{operation:?}"
        );
    }
    assert!(server.ask::<String>("INFO commandstats").contains("cmdstat_hsetnx"));
}
