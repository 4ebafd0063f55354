//! Rates on an in-process gate, on paused time.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use admit::{AnyGate, Gate, Key, Rate, Reason, UNLIMITED};
use allocation_counter::measure;
use tokio::time::{Instant, advance, sleep};

use crate::support::{queue, reason};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn rate(text: &str) -> Rate {
    text.parse().unwrap()
}

fn plain(text: &str) -> Gate {
    Gate::builder(UNLIMITED).rate(rate(text)).build().unwrap()
}

fn keyed(text: &str) -> Gate<u32> {
    Gate::builder(UNLIMITED).per_key(UNLIMITED).rate(rate(text)).build().unwrap()
}

fn used<K>(gate: &Gate<K>) -> u64 {
    gate.rates()[0].used.unwrap()
}

/// Each caller, a key and a cost, asks again and again. Returns the time, key and cost of each
/// admission.
async fn flood<K: Key>(gate: &Gate<K>, callers: &[(K, u64)], millis: u64) -> Vec<(u64, K, u64)> {
    let (start, log) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    for (key, cost) in callers.iter().cloned() {
        let (gate, log) = (gate.clone(), Arc::clone(&log));
        tokio::spawn(async move {
            while let Ok(_permit) = gate.acquire_for(key.clone()).cost("tokens", cost).await {
                log.lock().unwrap().push((start.elapsed().as_millis() as u64, key.clone(), cost));
                sleep(ms(3)).await;
            }
        });
    }
    sleep(ms(millis)).await;
    gate.close();
    log.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn a_full_gate_uses_95_percent_of_the_amount_and_no_span_has_more_than_all() {
    let log = flood(&plain("tokens=1000/s"), &[((), 3), ((), 7), ((), 13)], 19_999).await;
    for (n, (start, ..)) in log.iter().enumerate() {
        let span = log[n..].iter().take_while(|(at, ..)| *at <= start + 1000);
        assert!(span.map(|(.., cost)| cost).sum::<u64>() <= 1000, "from {start} ms");
    }
    let total: u64 = log.iter().map(|(.., cost)| cost).sum();
    assert!(total >= 19_000, "{total}");
}

#[tokio::test(start_paused = true)]
async fn flooding_keys_get_tokens_by_their_shares_whatever_a_request_costs() {
    for share in [1, 3] {
        let gate = keyed("tokens=200/s");
        gate.set_key_share(0, share);
        // Each key has more waiting than one period could give it.
        let callers = [[(0, 1)].repeat(250), [(1, 10)].repeat(25)].concat();
        let log = flood(&gate, &callers, 20_000).await;
        let [cheap, costly] = [0, 1].map(|own| {
            let own = log.iter().filter(|&&(at, key, _)| key == own && at > 500);
            own.map(|(.., cost)| cost).sum::<u64>() as f64
        });
        assert!((cheap / costly / f64::from(share) - 1.0).abs() < 0.1, "{cheap} and {costly}");
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_passes_a_costly_waiter() {
    let (gate, start) = (plain("tokens=100/s"), Instant::now());
    drop(gate.acquire().cost("tokens", 10).now().unwrap());
    let costly = queue(gate.acquire().cost("tokens", 100));
    assert_eq!(reason(gate.acquire().cost("tokens", 1).now()), Reason::RateLimited);
    sleep(ms(1500)).await;
    drop(costly.finish().unwrap());
    drop(gate.acquire().cost("tokens", 1).await.unwrap());
    // The costly grant was charged when it was collected.
    assert_eq!(start.elapsed(), ms(1500 + 1010));
}

#[tokio::test(start_paused = true)]
async fn a_paced_rate_spaces_admissions_by_their_costs() {
    let (gate, start) = (plain("tokens=100/s paced"), Instant::now());
    for (cost, at) in [(10, 0), (30, 100), (1, 400), (1, 410)] {
        drop(gate.acquire().cost("tokens", cost).await.unwrap());
        assert_eq!(start.elapsed(), ms(at));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_says_when_the_rate_has_room_and_costs_nothing() {
    let gate = plain("2/s margin 50ms");
    drop(gate.try_acquire().unwrap());
    advance(ms(300)).await;
    drop(gate.try_acquire().unwrap());
    let now = gate.try_acquire().unwrap_err();
    assert_eq!((now.reason(), now.retry_after()), (Reason::RateLimited, Some(ms(750))));
    let late = gate.acquire().timeout(ms(200)).await.unwrap_err();
    assert_eq!((late.reason(), late.retry_after()), (Reason::TimedOut, Some(ms(550))));

    let (front, next) = (queue(gate.acquire()), queue(gate.acquire()));
    drop(front);
    sleep(ms(550)).await;
    assert!(next.is_woken());
    assert_eq!(used(&gate), 2);
    drop(next);
    assert_eq!(used(&gate), 1);
}

#[tokio::test(start_paused = true)]
async fn settling_gives_back_at_once_and_charges_an_excess_now() {
    let (gate, start) = (plain("tokens=100/s"), Instant::now());
    let mut whole = gate.acquire().weight(2).cost("Tokens", 90).now().unwrap().into_owned();
    let part = whole.split(1).unwrap();
    let waiter = queue(gate.acquire().cost("tokens", 50));
    whole.settle("tokens", 50);
    drop((whole, waiter.finish().unwrap()));
    advance(ms(500)).await;
    part.settle("TOKENS", 250);
    drop(part);
    assert_eq!(used(&gate), 300);
    drop(gate.acquire().cost("tokens", 1).await.unwrap());
    assert_eq!(start.elapsed(), ms(1510));
}

#[tokio::test(start_paused = true)]
async fn costs_are_judged_on_arrival_and_when_the_rates_change() {
    let gate = plain("tokens=100/s");
    assert_eq!(reason(gate.acquire().cost("tokens", 101).await), Reason::TooLarge);
    assert_eq!(reason(gate.acquire().cost("tokns", 1).await), Reason::CostMissing);
    gate.set_rates([rate("tokens=0/s")]).unwrap();
    drop(gate.acquire().cost("tokens", 0).cost("other", 7).now().unwrap());
    let large = queue(gate.acquire().cost("tokens", 60).cost("bytes", 1));
    let silent = queue(gate.acquire().cost("tokens", 1));
    let fitting = queue(gate.acquire().cost("tokens", 1).cost("bytes", 1));
    gate.set_rates([rate("tokens=50/s"), rate("bytes=9/s")]).unwrap();
    assert!(large.finish().unwrap_err().to_string().starts_with("a cost is above"));
    assert_eq!(reason(silent.finish()), Reason::CostMissing);
    assert!(fitting.finish().is_ok());
}

#[test]
fn a_bad_rate_is_an_error_and_changes_nothing() {
    let bad = Rate::new(1, Duration::ZERO);
    let error = Gate::builder(1).rate(bad.clone()).build().unwrap_err();
    assert!(error.to_string().contains("500/min"), "{error}");
    let gate = plain("5/h");
    let nine = Vec::from_iter((1..10).map(|n| Rate::new(1, ms(n))));
    for rates in [vec![rate("9/h"), bad], vec![rate("1/s"), rate("2/s")], nine] {
        assert!(gate.set_rates(rates).is_err());
        assert_eq!(Vec::from_iter(gate.rates().iter().map(|one| one.rate())), [rate("5/h")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_budget_is_spent_blocks_no_other() {
    let (gate, start) = (keyed("1/s per key"), Instant::now());
    drop(gate.acquire_for(1).now().unwrap());
    assert!(gate.acquire_for(1).now().unwrap_err().key_limited());
    let waiter = queue(gate.acquire_for(1));
    advance(ms(100)).await;
    drop(gate.acquire_for(2).now().unwrap());
    drop(gate.acquire_for(2).await.unwrap());
    assert_eq!((start.elapsed(), waiter.is_woken()), (ms(1110), true));

    let gate = plain("1/s per key");
    drop(gate.try_acquire().unwrap());
    assert_eq!(reason(gate.try_acquire()), Reason::RateLimited);
}

#[tokio::test(start_paused = true)]
async fn a_daily_rate_of_a_trillion_is_exact() {
    let (gate, start) = (plain("bytes=1T/day margin 0s"), Instant::now());
    drop(gate.acquire().cost("bytes", 999_999_999_999).now().unwrap());
    drop(gate.acquire().cost("bytes", 1).now().unwrap());
    drop(gate.acquire().cost("bytes", 1).await.unwrap());
    assert_eq!(start.elapsed(), Duration::from_secs(86_400));
}

#[tokio::test(start_paused = true)]
async fn a_key_past_the_first_100_000_waits_for_a_budget_to_empty() {
    let (gate, start) = (keyed("5/s per key"), Instant::now());
    for key in 0..100_000 {
        drop(gate.acquire_for(key).now().unwrap());
    }
    assert_eq!(reason(gate.acquire_for(100_000).now()), Reason::RateLimited);
    drop(gate.acquire_for(7).now().unwrap());
    drop(gate.acquire_for(100_000).await.unwrap());
    assert_eq!(start.elapsed(), ms(1010));
}

/// The most bytes that `work` has in use at once, on paused time.
fn peak_bytes(work: impl Future<Output = ()>) -> u64 {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    measure(|| runtime.block_on(work)).bytes_max
}

#[test]
fn a_million_keys_in_turn_take_the_memory_of_one_period() {
    let peak = peak_bytes(async {
        let gate = keyed("5/s per key");
        for key in 0..1_000_000 {
            drop(gate.acquire_for(key).now().unwrap());
            if key % 1000 == 0 {
                advance(ms(600)).await;
            }
        }
    });
    assert!(peak < 3_000_000, "{peak}");
}

#[test]
fn ten_thousand_waiters_behind_one_rate_start_in_order_with_little_memory() {
    let peak = peak_bytes(async {
        let (gate, start) = (plain("100/s"), Instant::now());
        drop([(); 100].map(|()| gate.try_acquire().unwrap()));
        let waiters = Vec::from_iter((0..10_000).map(|_| queue(gate.acquire())));
        for (n, waiter) in waiters.into_iter().enumerate() {
            if n % 100 == 0 {
                assert!(!waiter.is_woken());
                sleep(ms(1010)).await;
            }
            drop(waiter.finish().unwrap());
        }
        assert_eq!(start.elapsed(), ms(101_000));
    });
    assert!(peak < 3_000_000, "{peak}");
}

#[tokio::test(start_paused = true)]
async fn an_admission_within_a_rate_allocates_nothing() {
    let (plain, keyed) = (plain("1M/s"), keyed("1M/s per key"));
    let admit = || drop((plain.try_acquire().unwrap(), keyed.acquire_for(1).now().unwrap()));
    admit();
    assert_eq!(measure(admit).count_total, 0);
}

#[tokio::test(start_paused = true)]
async fn and_charges_both_gates_and_gives_back_the_costs_of_work_that_never_starts() {
    let (first, second) = (plain("tokens=100/s"), plain("tokens=50/s"));
    let gate = AnyGate::from(first.clone()).and(second.clone());
    let permit = gate.acquire().cost("tokens", 50).await.unwrap();
    permit.settle("tokens", 40);
    assert!(gate.acquire().cost("tokens", 20).no_wait().await.is_err());
    let waiter = queue(gate.acquire().cost("tokens", 30));
    assert_eq!((used(&first), used(&second)), (70, 40));
    drop(waiter);
    assert_eq!((used(&first), used(&second)), (40, 40));
}
