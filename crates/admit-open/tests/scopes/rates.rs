//! In no span of one period do the admissions cost more than the amount, in any scope.

use std::{cell::RefCell, rc::Rc, time::Duration};

use admit::{
    AnyGate, Gate, Rate, Reason,
    scope::{Change, Pause},
};
use admit_testkit::{Server, history::LIMIT};
use fastrand::Rng;
use tokio::{
    task::LocalSet,
    time::{Instant, sleep, timeout},
};

use crate::create;

const PERIOD: Duration = Duration::from_millis(200);
/// The amounts are lowered at times, and never rise above these.
const TOKENS: u64 = 40;
const TOKENS_OF_KEY: u64 = 20;

/// It happened at some time from `asked` to `answered`.
struct Admission {
    asked: Instant,
    answered: Instant,
    key: u8,
    /// The least that it has counted for since.
    cost: u64,
}

#[derive(Default)]
struct Record {
    admissions: Vec<Admission>,
    rate_limited: usize,
}

fn rates(less: u64) -> Vec<Rate> {
    let tokens = |amount| Rate::new(amount - less, PERIOD).of("tokens");
    vec![tokens(TOKENS), tokens(TOKENS_OF_KEY).per_key()]
}

async fn ask_until(end: Instant, gate: AnyGate, mut rng: Rng, record: Rc<RefCell<Record>>) {
    while Instant::now() < end {
        let (key, estimate, asked) = (rng.u8(..3).min(rng.u8(..4)), rng.u64(1..8), Instant::now());
        let request = gate.acquire_for(key.to_string()).cost("tokens", estimate);
        // Short waits keep each bracket narrow. Those that end here are cancellations.
        let answer = match rng.bool() {
            true => Ok(request.no_wait().await),
            false => timeout(Duration::from_millis(rng.u64(1..30)), request.into_future()).await,
        };
        let answered = Instant::now();
        sleep(Duration::from_millis(rng.u64(1..5))).await;
        match answer {
            Ok(Ok(permit)) => {
                let real = if rng.u8(..3) == 0 { rng.u64(..estimate + 2) } else { estimate };
                permit.settle("tokens", real);
                let cost = real.min(estimate);
                record.borrow_mut().admissions.push(Admission { asked, answered, key, cost });
            }
            Ok(Err(error)) => {
                let reason = error.refusal().unwrap_or_else(|| panic!("{error}")).reason();
                record.borrow_mut().rate_limited += usize::from(reason == Reason::RateLimited);
            }
            Err(_) => {}
        }
    }
}

/// Set `ADMIT_TEST_SEED` for other histories.
async fn check(gate: AnyGate, periods: u32, change: impl AsyncFn(Change)) {
    let seed = std::env::var("ADMIT_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    change(Change { rates: Some(rates(0)), ..Change::default() }).await;
    let (mut rng, end) = (Rng::with_seed(seed), Instant::now() + PERIOD * periods);
    let (callers, record) = (LocalSet::new(), Rc::new(RefCell::new(Record::default())));
    let tasks = [(); 6].map(|()| {
        callers.spawn_local(ask_until(end, gate.clone(), rng.fork(), Rc::clone(&record)))
    });
    let operator = async {
        while Instant::now() < end {
            sleep(Duration::from_millis(rng.u64(20..150))).await;
            let next = match rng.u8(..3) {
                0 => Change { rates: Some(rates(rng.u64(..2) * 8)), ..Change::default() },
                1 => Change { limit: Some(rng.usize(1..8)), ..Change::default() },
                _ => Change::pause(None, Pause::For(Duration::from_millis(rng.u64(1..40)))),
            };
            change(next).await;
        }
        for task in tasks {
            task.await.unwrap();
        }
    };
    callers.run_until(operator).await;
    let Record { admissions, rate_limited } = record.take();
    for first in &admissions {
        let is_inside =
            |one: &&Admission| one.asked >= first.asked && one.answered <= first.asked + PERIOD;
        let inside = admissions.iter().filter(is_inside);
        let all: u64 = inside.clone().map(|one| one.cost).sum();
        let of_key: u64 = inside.filter(|one| one.key == first.key).map(|one| one.cost).sum();
        assert!(all <= TOKENS && of_key <= TOKENS_OF_KEY, "seed {seed}: {all} and {of_key}");
    }
    let total: u64 = admissions.iter().map(|one| one.cost).sum();
    assert!(rate_limited > 0 && total > TOKENS, "the rates did not bind: {rate_limited}, {total}");
}

#[tokio::test(start_paused = true)]
async fn no_span_passes_a_rate_in_a_process() {
    let gate: Gate<String> = Gate::builder(LIMIT).per_key(LIMIT).build().unwrap();
    let change = async |change: Change| match change {
        Change { rates: Some(rates), .. } => gate.set_rates(rates).unwrap(),
        Change { limit: Some(limit), .. } => _ = gate.set_limit(limit),
        Change { pause: Some(Pause::For(length)), .. } => gate.pause_for(length),
        _ => unreachable!("the test makes no other change"),
    };
    check(gate.clone().into(), 200, change).await;
}

async fn check_shared(address: &str) {
    let gate = create("g", address);
    check(gate.clone().into(), 15, async |change| gate.change(change).await.unwrap()).await;
}

#[tokio::test]
async fn no_span_passes_a_rate_on_a_host() {
    check_shared(tempfile::tempdir().unwrap().path().to_str().unwrap()).await;
}

#[tokio::test]
async fn no_span_passes_a_rate_on_redis() {
    check_shared(&Server::start().url()).await;
}
