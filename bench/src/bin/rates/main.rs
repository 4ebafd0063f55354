//! Gates with rates that are never full: in a process beside governor with a semaphore, and on
//! Redis beside the same gate with no rate.

use std::{
    collections::HashMap,
    hint::black_box,
    num::NonZeroU32,
    sync::Mutex,
    time::{Duration, Instant},
};

use admit::{Gate, Rate, UNLIMITED};
use admit_bench::{
    Result, repeat,
    table::{Row, report},
    time_each,
};
use admit_redis::ClusterGate;
use admit_testkit::Server;
use governor::{Quota, RateLimiter};
use tokio::{runtime::Runtime, sync::Semaphore};

const OPS: usize = 500_000;
const KEYS: u64 = 100_000;
const PAIRS: usize = 1000;
const PLENTY: u32 = 1_000_000_000;
const PEER: &str = "governor and tokio";

/// Has the permit exist in memory, as it would across real work, and then drops it.
#[inline(always)]
fn hold<T, E>(permit: std::result::Result<T, E>) {
    assert!(black_box(&permit).is_ok());
}

fn plenty() -> Rate {
    Rate::new(PLENTY.into(), Duration::from_secs(60))
}

/// Visits all the keys, in an order that is not that of their first use.
fn scattered(mut each: impl FnMut(u64)) -> impl FnMut() -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    for key in 0..KEYS {
        each(key);
    }
    move || repeat(OPS, || each(random.u64(..KEYS)))
}

fn in_process() -> Result {
    let quota = Quota::per_minute(NonZeroU32::new(PLENTY).ok_or("a quota of 0")?);
    let (direct, keyed) = (RateLimiter::direct(quota), RateLimiter::keyed(quota));
    let (semaphore, charges) = (Semaphore::new(8), Mutex::new(HashMap::new()));
    let gate = Gate::builder(8).rate(plenty()).build()?;
    let tenants = Gate::builder(8).per_key(UNLIMITED).rate(plenty().per_key()).build()?;
    let rows = vec![
        Row::new("one rate", 21)
            .with("admit", || repeat(OPS, || hold(gate.try_acquire())))
            .with(PEER, || {
                repeat(OPS, || {
                    hold(direct.check());
                    hold(semaphore.try_acquire());
                })
            })
            .with("floor", || repeat(OPS, || _ = black_box(Instant::now()))),
        Row::new("a rate for each of 100,000 keys", 11)
            .with("admit", scattered(|key| hold(tenants.acquire_for(key).now())))
            .with(
                PEER,
                scattered(|key| {
                    hold(keyed.check_key(&key));
                    hold(semaphore.try_acquire());
                }),
            )
            .with(
                "floor",
                scattered(|key| {
                    let mut charges = charges.lock().expect("nothing panics");
                    let list: &mut Vec<_> = charges.entry(key).or_default();
                    list.clear();
                    list.push(Instant::now());
                }),
            ),
    ];
    report(rows, PEER, None)
}

fn pairs(runtime: &Runtime, gate: &ClusterGate) -> f64 {
    time_each(PAIRS, || {
        runtime.block_on(async {
            for n in 0..PAIRS {
                let request = gate.acquire_for(format!("tenant-{}", n % 10)).cost("tokens", 100);
                request.await.expect("a permit").release().await.expect("a release");
            }
        });
    })
}

fn on_redis() -> Result {
    let server = Server::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let builder = |name: &str| ClusterGate::builder(name).limit(8).per_key(4);
    let tokens = plenty().of("tokens");
    let rated = builder("rated").rate(plenty()).rate(tokens.clone()).rate(tokens.per_key());
    let rated = rated.connect(server.url()).blocking()?;
    let plain = builder("plain").connect(server.url()).blocking()?;
    let row = Row::new("on Redis, two rates and a rate for each key", 15)
        .with("with rates", || pairs(&runtime, &rated))
        .with("with none", || pairs(&runtime, &plain));
    report(vec![row], "with none", None)
}

fn main() -> Result {
    in_process()?;
    on_redis()
}
